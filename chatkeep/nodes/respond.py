"""Sends the request to the model. If the provider refuses it, a smaller or plainer one is tried."""

from functools import partial

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from chatkeep.concurrency import in_thread
from chatkeep.messages import identified
from chatkeep.models.gauge import reported_tokens
from chatkeep.models.wrappers import Chat
from chatkeep.nodes.run import Run, run_of
from chatkeep.nodes.state import State, Update
from chatkeep.nodes.tools import all_return_directly
from chatkeep.request.caching import call_options, with_cache_key
from chatkeep.request.repair import tool_calls


def respond(state: State, config: RunnableConfig) -> Update:
    if (run := run_of(config)).handoff:  # A tool has passed the conversation on.
        return {}
    if _is_outdated(state, run):
        run.turn.prepare(run.conversation(state), run.frame(state))
    while True:
        with run.turn.asking() as messages:
            reply = run.settings.model.ask(_chat(run), messages, run.for_model(config))
            break
    return _finish(state, run, reply)


async def arespond(state: State, config: RunnableConfig) -> Update:
    if (run := run_of(config)).handoff:
        return {}
    if _is_outdated(state, run):
        await run.turn.off_loop(
            partial(run.turn.prepare, run.conversation(state), run.frame(state))
        )
    while True:
        with run.turn.asking() as messages:
            reply = await run.settings.model.aask(_chat(run), messages, run.for_model(config))
            break
    if run.settings.model.truncating and reported_tokens(reply):  # It may ask the server.
        return await in_thread(_finish, state, run, reply)
    return _finish(state, run, reply)


def _chat(run: Run) -> Chat:
    request, provider = run.turn.request, run.turn.settings.provider
    chat = with_cache_key(run.settings.chat, provider, run.turn.thread_id)
    options = request and request.frame and call_options(request, provider, request.frame)
    return chat.bind(**options) if options else chat


def _is_outdated(state: State, run: Run) -> bool:
    """Tools have answered since `trim` built the request, or the run began after `trim`."""
    return run.resumed or len(state["request"].conversation) != len(run.conversation(state))


def _finish(state: State, run: Run, reply: BaseMessage) -> Update:
    run.turn.answered(reply)
    run.ending = not (run.settings.tools and tool_calls(reply))
    run.returns_direct = all_return_directly(reply, run)
    conversation = run.conversation(state)
    added = identified([reply], {message.id for message in conversation})
    if not run.ending:
        run.turn.reached([*run.turn.base.split(conversation)[1], *added])
    return {"messages": added, "request": run.turn.request}
