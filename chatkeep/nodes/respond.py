"""Calls the model, and makes the request smaller or plainer for as long as that could help."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig

from chatkeep.errors import RejectedError, RequestRefusedError, TooLongError
from chatkeep.messages import attachments, identified
from chatkeep.models.gauge import cut, reported_tokens
from chatkeep.nodes.recall import recall
from chatkeep.nodes.state import State, Update
from chatkeep.nodes.trim import fit
from chatkeep.nodes.turn import Turn
from chatkeep.request.builder import Recalled, Request
from chatkeep.steps import Steps

logger = logging.getLogger(__name__)

T = TypeVar("T")

_SHRINKS = 4  # After these comes one last try with no history at all.


def respond(state: State, turn: Turn, config: RunnableConfig) -> Steps[Update]:
    agent, model = turn.agent, turn.agent.model
    assert model is not None
    chat = agent.tools.chat if agent.tools else model.chat
    if "recalled" not in state:  # The turn was paused, and this is a later run.
        state["recalled"] = (yield from recall(state, turn, config))["recalled"]
    request, reply = yield from until_taken(
        state, turn, lambda request: model.ask(chat, request.messages, config)
    )
    if agent.gauge.truncated(request.messages, reply, agent.tools.schemas if agent.tools else ""):
        reported = reported_tokens(reply) or 0
        if cut(turn.said(state).text, reported):
            raise TooLongError(
                f"This message is too long for the model: its server read only {reported:,} tokens "
                "of it. Shorten or split it."
            )
    return {
        "messages": identified([reply], {message.id for message in state["messages"]}),
        "request": with_usage(request, reply),
        "recalled": state["recalled"],
    }


def until_taken(
    state: State, turn: Turn, send: Callable[[Request], Steps[T]]
) -> Steps[tuple[Request, T]]:
    """Nothing in a thread's history may keep it from answering."""
    agent = turn.agent
    budget = agent.shares.total
    request = state.get("request") or fit(state, turn, budget)
    shrinks = 0
    while True:
        try:
            reply = yield from send(request)
        except TooLongError as error:
            shrinks += 1
            smaller = agent.gauge.after_refusal(request.tokens, error.window)
            budget = smaller if shrinks <= _SHRINKS else 0
            refused, request = request, fit(state, turn, budget)
            if request.tokens >= refused.tokens:
                raise
            continue
        except RejectedError:
            if not _hide_attachments(state, turn, request):
                raise
        except RequestRefusedError:
            # Imported history, or another provider's replies, can hold what this one refuses.
            if request.report["recalled"]:
                state["recalled"] = replace(state["recalled"], excerpts=[])
            elif request.report["parts"]["facts"] or request.report["parts"]["summary"]:
                state["recalled"], state["summary"] = Recalled(), ""
            elif request.history_tokens and budget:
                budget, turn.history_refused = 0, True
            else:
                raise
        else:
            if shrinks and request.history_tokens:
                agent.gauge.lower(budget)
            if turn.history_refused:
                logger.warning("The provider refused this thread's history, so it was left out.")
            return request, reply
        request = fit(state, turn, budget)


def _hide_attachments(state: State, turn: Turn, request: Request) -> bool:
    """Providers word "no images" in too many ways to match, so any rejection counts as one."""
    refused = turn.agent.refused_attachments
    sent = [(turn.thread.name, m.id) for m in state["messages"] if attachments(m)]
    uids = [key for key in sent if key not in refused]
    if not (uids and any(map(attachments, request.messages))):
        return False
    logger.warning("The model refuses attachments, so it gets placeholders.")
    refused.extend(uids)
    turn.resize()
    return True


def with_usage(request: Request, reply: BaseMessage) -> Request:
    usage = reply.usage_metadata if isinstance(reply, AIMessage) else None
    if not usage:
        return request
    report = request.report.copy()
    report["reported_tokens"] = usage["input_tokens"]
    if (cached := usage.get("input_token_details", {}).get("cache_read")) is not None:
        report["cached_tokens"] = cached
    return replace(request, report=report)
