"""Sends the request to the model. If the provider refuses it, a smaller or plainer one is tried."""

from functools import partial

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig

from chatkeep.concurrency import in_thread
from chatkeep.messages import identified
from chatkeep.models.gauge import reported_tokens
from chatkeep.nodes.run import Run, run_of
from chatkeep.nodes.state import State, Update
from chatkeep.request.repair import tool_calls
from chatkeep.turn.retries import Fallbacks, acall_with_fallbacks, call_with_fallbacks


def respond(state: State, config: RunnableConfig) -> Update:
    if run_of(config).handoff:  # A tool has passed the conversation on, so no reply is due.
        return {}
    run, fallbacks = _prepare(state, config)
    ask = partial(run.settings.model.ask, run.settings.chat, config=config)
    with run.replying():
        return _finish(run, fallbacks, call_with_fallbacks(ask, fallbacks))


async def arespond(state: State, config: RunnableConfig) -> Update:
    if run_of(config).handoff:
        return {}
    run, fallbacks = _prepare(state, config)
    ask = partial(run.settings.model.aask, run.settings.chat, config=config)
    with run.replying():
        reply = await acall_with_fallbacks(ask, fallbacks)
    if run.settings.model.truncating and reported_tokens(reply):  # It may ask the server.
        return await in_thread(_finish, run, fallbacks, reply)
    return _finish(run, fallbacks, reply)


def _prepare(state: State, config: RunnableConfig) -> tuple[Run, Fallbacks]:
    run = run_of(config)
    messages, frame, request = run.conversation(state), run.frame(state), state["request"]
    if messages[-1].type == "tool":
        request = run.turn.fit(messages, frame, state["recalled"])
    if server := run.settings.model.truncating:
        server.check_input(messages, run.turn.gauge)
    return run, Fallbacks(run.turn, messages, frame, state["recalled"], request)


def _finish(run: Run, fallbacks: Fallbacks, reply: BaseMessage) -> Update:
    request, messages = fallbacks.request, fallbacks.conversation
    server, gauge = run.settings.model.truncating, run.turn.gauge
    if server and server.truncated(request.messages, reply, gauge):
        server.check_input(messages, gauge)
    else:
        gauge.calibrate(request.messages, reply, fallbacks.frame.tools)
    run.replied = not (run.settings.tools and isinstance(reply, AIMessage) and tool_calls(reply))
    return {
        "messages": identified([reply], {message.id for message in messages}),
        "request": request.with_usage(reply),
        "recalled": fallbacks.recalled,
    }
