"""Sends the request to the model. If the provider refuses it, a smaller or plainer one is tried."""

from functools import partial

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig

from chatkeep.errors import TooLongError
from chatkeep.memory.fallbacks import Fallbacks, acall_with_fallbacks, call_with_fallbacks
from chatkeep.messages import identified, last_input
from chatkeep.models.gauge import cut, reported_tokens
from chatkeep.nodes.context import Run, run_of
from chatkeep.nodes.state import State, Update
from chatkeep.request.repair import tool_calls


def respond(state: State, config: RunnableConfig) -> Update:
    run, fallbacks = _prepare(state, config)
    ask = partial(run.settings.model.ask, run.settings.chat, config=config)
    with run.replying():
        return _finish(run, fallbacks, call_with_fallbacks(ask, fallbacks))


async def arespond(state: State, config: RunnableConfig) -> Update:
    run, fallbacks = _prepare(state, config)
    ask = partial(run.settings.model.aask, run.settings.chat, config=config)
    with run.replying():
        return _finish(run, fallbacks, await acall_with_fallbacks(ask, fallbacks))


def _prepare(state: State, config: RunnableConfig) -> tuple[Run, Fallbacks]:
    run, messages = run_of(config), state["messages"]
    return run, Fallbacks(run.turn, messages, run.frame(state), state["recalled"], state["request"])


def _finish(run: Run, fallbacks: Fallbacks, reply: BaseMessage) -> Update:
    request, messages = fallbacks.request, fallbacks.conversation
    if run.turn.settings.gauge.truncated(request.messages, reply, fallbacks.frame.tools):
        reported = reported_tokens(reply) or 0
        if cut(last_input(messages).text, reported):
            raise TooLongError(
                f"This message is too long for the model: its server read only {reported:,} tokens "
                "of it. Shorten or split it."
            )
    run.replied = not (run.settings.tools and isinstance(reply, AIMessage) and tool_calls(reply))
    return {
        "messages": identified([reply], {message.id for message in messages}),
        "request": request.with_usage(reply),
        "recalled": fallbacks.recalled,
    }
