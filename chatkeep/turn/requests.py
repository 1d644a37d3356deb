"""A turn's request: building it, adding a tool step to it, and falling back when it is refused."""

import hashlib
import json
import logging
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Self

from langchain_core.messages import AIMessage, BaseMessage, messages_from_dict

from chatkeep.errors import ModelError, RejectedError, RequestRefusedError, TooLongError
from chatkeep.messages import attachments
from chatkeep.request.builder import Materials, Recalled, Report, Request, build, extended
from chatkeep.request.prompt import Frame
from chatkeep.request.repair import tool_calls
from chatkeep.request.window import Presenter
from chatkeep.storage.records import encode
from chatkeep.turn.base import Base

logger = logging.getLogger(__name__)

_SHRINKS = 4  # After these comes one last try with no history at all.
NO_REPORT = Report(budget=0, parts={}, recent_messages=0, facts_sent=0, recalled=[], left_out={})


@dataclass(frozen=True)
class Fallback:
    """How far a request has been made smaller or plainer, so that no history blocks its thread."""

    budget: int | None = None
    shrinks: int = 0
    with_excerpts: bool = True
    with_notes: bool = True  # The summary and the facts.
    keeps_signatures: bool = True
    history_refused: bool = False


@dataclass(frozen=True)
class Prepared(Request):
    """A request, with what it was made from."""

    covered: int = 0  # In a tool loop: how many of the turn's messages it holds,
    digest: str = ""  # and what those were.
    conversation: list[BaseMessage] = field(default_factory=list)
    frame: Frame | None = None  # None if it was read back from a pause.
    recalled: Recalled = field(default_factory=Recalled)
    fallback: Fallback = field(default_factory=Fallback)

    @property
    def is_for_chain(self) -> bool:
        """It is then only the history, and the chain adds its prompt and its input."""
        return self.frame is not None and self.frame.chain_tokens is not None

    def dumps(self) -> str:
        """A paused turn may be resumed by another process, after the summary has moved on."""
        messages = list(map(encode, self.messages))
        return json.dumps([messages, self.report, self.covered, self.digest])

    @classmethod
    def loads(cls, text: str) -> Self:
        encoded, report, covered, digest = json.loads(text)
        records = ({"type": data["type"], "data": data} for data in map(json.loads, encoded))
        return cls(messages_from_dict(list(records)), report, covered, digest)


def prepare(
    base: Base,
    conversation: list[BaseMessage],
    frame: Frame,
    recalled: Recalled,
    previous: Prepared | None = None,
    fallback: Fallback | None = None,
) -> Prepared:
    """In a tool loop, the `previous` request with the new steps added, if nothing else changed."""
    if base.settings.whole_history:
        return Prepared(base.settings.visible(base.transcript()), NO_REPORT)
    past, current = base.split(conversation)
    fallback = fallback or (previous.fallback if previous else Fallback())
    repairer = replace(base.presenter.repairer, keeps_signatures=fallback.keeps_signatures)
    presenter = replace(base.presenter, repairer=repairer)
    request: Request
    if previous and previous.frame in (None, frame) and _only_adds_steps(previous, current):
        request, covered = previous, previous.covered
    else:
        covered = _steps_start(current) if frame.tools else len(current)
        sent = recalled if fallback.with_excerpts else replace(recalled, excerpts=[])
        materials = Materials(
            presenter,
            base.thread,
            frame,
            past,
            current[:covered],
            base.notes["summary"] if fallback.with_notes else "",
            sent if fallback.with_notes else Recalled(),
            base.window.times.get(past[-1].last) if past else None,
            base.branch.length - sum(message.id in base.window.positions for message in current),
            *base.instructions,
        )
        total = base.shares.total if fallback.budget is None else fallback.budget
        request = build(materials, replace(base.shares, total=total))
    request = _with_steps(request, current, covered, presenter)
    # A chain's input may be the results of tool calls that an earlier call has stored.
    begun = [m for m in current if m.id in base.window.positions and frame.chain_tokens is not None]
    digest = _digest(current) if frame.tools else ""
    return Prepared(
        [*request.messages, *begun],
        request.report,
        len(current),
        digest,
        conversation,
        frame,
        recalled,
        fallback,
    )


def answered(base: Base, request: Prepared, reply: BaseMessage) -> Prepared:
    """Learn how much the model takes, and add what it reported."""
    gauge, fallback = base.settings.gauge.of(base.thread.name), request.fallback
    if fallback.shrinks and request.history_tokens:
        gauge.lower(request.report["budget"])
    if fallback.history_refused:
        logger.warning("The provider refused this thread's history, so it was left out.")
    server = base.settings.model and base.settings.model.truncating
    if request.frame and not request.is_for_chain:
        if server and server.truncated(request.messages, reply, gauge):
            server.check_input(request.conversation, gauge)
        else:
            gauge.calibrate(request.messages, reply, request.frame.tools)
    report = request.report.copy()
    if isinstance(reply, AIMessage) and (usage := reply.usage_metadata):
        report["reported_tokens"] = usage["input_tokens"]
        if (cached := usage.get("input_token_details", {}).get("cache_read")) is not None:
            report["cached_tokens"] = cached
    return replace(request, report=report, fallback=replace(fallback, shrinks=0))


def fall_back(base: Base, refused: Prepared, error: ModelError) -> Fallback | None:
    """What may avoid the error, or None if nothing is left to try."""
    report = refused.report
    fallback = replace(refused.fallback, budget=report["budget"])
    if isinstance(error, TooLongError):
        gauge, shrinks = base.settings.gauge.of(base.thread.name), fallback.shrinks + 1
        smaller = gauge.after_refusal(refused.tokens, error.window)
        return replace(fallback, shrinks=shrinks, budget=smaller if shrinks <= _SHRINKS else 0)
    if isinstance(error, RejectedError):
        # Signed thinking is void once the request has had to be built anew.
        if "signature" in str(error) and fallback.keeps_signatures:
            return replace(fallback, keeps_signatures=False)
        return fallback if _hide_attachments(base, refused) else None
    if not isinstance(error, RequestRefusedError):
        return None
    # Imported history, or another provider's replies, can hold what this one refuses.
    if report["recalled"]:
        return replace(fallback, with_excerpts=False)
    if report["parts"]["facts"] or report["parts"]["summary"]:
        return replace(fallback, with_notes=False)
    if refused.history_tokens and report["budget"]:
        return replace(fallback, budget=0, history_refused=True)
    return None


def _hide_attachments(base: Base, request: Prepared) -> bool:
    """Providers word "no images" in too many ways to match, so any rejection counts as one."""
    refused = base.settings.refused_attachments
    sent = [(base.thread.name, m.id) for m in request.conversation if attachments(m)]
    new = [key for key in sent if key not in refused]
    if not (new and any(map(attachments, request.messages))):
        return False
    logger.warning("The model refuses attachments, so it gets placeholders.")
    refused.extend(new)
    return True


def _only_adds_steps(previous: Prepared, current: list[BaseMessage]) -> bool:
    added = current[previous.covered :]
    if _steps_start(added) or (added and added[0].type != "ai"):
        return False
    return bool(previous.digest) and _digest(current[: previous.covered]) == previous.digest


def _with_steps(
    request: Request, current: list[BaseMessage], covered: int, presenter: Presenter
) -> Request:
    starts = [index for index, message in enumerate(current) if message.type == "ai"]
    for done, (start, end) in enumerate(pairwise([*starts, len(current)])):
        if start >= covered:
            request = extended(request, current[start:end], presenter, done)
    return request


def _steps_start(current: list[BaseMessage]) -> int:
    """Where the turn's input ends, and its tool calls and their results begin."""
    start = len(current)
    while start and _is_step(current[start - 1]):
        start -= 1
    return start


def _is_step(message: BaseMessage) -> bool:
    return message.type == "tool" or bool(tool_calls(message))


def _digest(messages: list[BaseMessage]) -> str:
    parts = [(m.type, m.content, vars(m).get("tool_calls")) for m in messages]
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()
