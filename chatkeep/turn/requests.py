"""A turn's request: building it, keeping its thinking valid, and falling back if it is refused."""

import hashlib
import json
import logging
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Self

from langchain_core.messages import AIMessage, BaseMessage

from chatkeep.errors import ModelError, RejectedError, RequestRefusedError, TooLongError
from chatkeep.messages import attachments
from chatkeep.request.attachments import Carried, Recalled
from chatkeep.request.builder import Materials, Request, build
from chatkeep.request.caching import with_markers
from chatkeep.request.layout import NO_REPORT
from chatkeep.request.prompt import Frame
from chatkeep.request.repair import tool_calls
from chatkeep.request.window import Presenter, ShownTurn
from chatkeep.turn.base import Base

logger = logging.getLogger(__name__)

_SHRINKS = 4  # After these comes one last try with no history at all.
_KEPT_IN_PAUSE = ("report", "summary", "unsigned", "digest")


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

    summary: str = ""  # It stays the same for the whole turn.
    unsigned: int = 0  # The steps before this position have lost their thinking.
    digest: tuple[int, str] = (0, "")  # How many messages it has, and a hash of them.
    conversation: list[BaseMessage] = field(default_factory=list)
    frame: Frame | None = None  # None if it was read back from a pause.
    recalled: Recalled = field(default_factory=Recalled)
    fallback: Fallback = field(default_factory=Fallback)
    current: ShownTurn | None = None  # The turn in progress as it was measured,
    contents: list[Any] = field(default_factory=list)  # and what its messages said then.

    @property
    def is_for_chain(self) -> bool:
        """It is then only the history, and the chain adds its prompt and its input."""
        return self.frame is not None and self.frame.chain_tokens is not None

    def dumps(self) -> str:
        """A paused turn may be resumed by another process, after the summary has moved on."""
        return json.dumps({name: getattr(self, name) for name in _KEPT_IN_PAUSE})

    @classmethod
    def loads(cls, text: str) -> Self | None:
        """None for a pause of format 2, which kept the request's text and not its layout."""
        kept = json.loads(text)
        return cls([], **kept) if isinstance(kept, dict) else None


def prepare(
    base: Base,
    conversation: list[BaseMessage],
    frame: Frame,
    recalled: Recalled,
    previous: Prepared | None = None,
    fallback: Fallback | None = None,
) -> Prepared:
    """`previous` is this turn's last request, if it was for the same question."""
    if base.settings.whole_history:
        return Prepared(base.settings.visible(base.transcript()), NO_REPORT)
    past, given = base.split(conversation)
    fallback = fallback or (previous.fallback if previous else Fallback())
    repairer = replace(base.presenter.repairer, keeps_signatures=fallback.keeps_signatures)
    presenter = replace(base.presenter, repairer=repairer)
    contents = [message.content for message in given]
    known = (
        previous if previous and (previous.frame, previous.fallback) == (frame, fallback) else None
    )
    if known and known.current and _only_adds_steps(known, given, contents):
        current = presenter.continued(known.current, given[len(known.contents) :])
    else:
        after = past[-1].last if past else base.window.before
        current = presenter.current(given, frame.worded(given), after, base.window.times.get(after))
    if frame.tools and previous is None:
        _warn_if_crowded(base.db.name, presenter.counter.text(frame.tools), base.shares.total)
    summary = previous.summary if previous else base.notes["summary"]
    # Results that an earlier call has stored, of a turn that now goes on.
    begun = [message for message in given if message.id in base.window.positions]
    materials = Materials(
        presenter,
        base.thread,
        frame,
        _with_readings(base, presenter, past, recalled),
        current,
        summary if fallback.with_notes else "",
        base.notes["summarized"],
        _allowed(recalled, fallback),
        base.branch.length - len(begun),
        *base.instructions,
        is_first=previous is None,
        unsigned=previous.unsigned if previous else 0,
    )
    shares = base.shares if fallback.budget is None else replace(base.shares, total=fallback.budget)
    request, digest = build(materials, shares), (0, "")
    if presenter.repairer.provider.binds_thinking and frame.tools:
        if current.steps and (_voids_thinking(request, previous) or (begun and not previous)):
            materials = replace(materials, unsigned=current.steps[-1].position + 1)
            request = build(materials, shares)
        digest = len(request.messages), _digest(request.messages)
    messages = with_markers(request, presenter.repairer.provider, frame)
    return Prepared(
        [*messages, *(begun if frame.chain_tokens is not None else ())],
        request.report,
        summary,
        materials.unsigned,
        digest,
        conversation,
        frame,
        recalled,
        fallback,
        current,
        contents,
    )


@lru_cache(maxsize=100)  # Once is enough.
def _warn_if_crowded(database: str, tools: int, budget: int) -> None:
    if tools > budget * 0.9:
        logger.warning(
            "The tools take about %d tokens of a budget of %d, which leaves little or no room for "
            "memory. Raise the budget, or give some of them defer_loading.",
            *(tools, budget),
        )


def _only_adds_steps(previous: Prepared, given: list[BaseMessage], contents: list[Any]) -> bool:
    added = given[len(previous.contents) :]
    are_steps = all(message.type == "tool" or tool_calls(message) for message in added)
    follows = bool(added and added[0].type == "ai") and given[-len(added) - 1].type != "ai"
    same = previous.current is not None and given[: -len(added)] == previous.current.stored
    return are_steps and follows and same and contents[: -len(added)] == previous.contents


def _with_readings(
    base: Base, presenter: Presenter, past: list[ShownTurn], recalled: Recalled
) -> list[ShownTurn]:
    """What `read_memory` gave is stored as a reference, and has been read again."""
    if not (readings := recalled.readings):
        return past
    messages = [
        m.model_copy(update={"content": readings[m.id]}) if m.id in readings else m
        for turn in past
        for m in turn.stored
    ]
    return presenter.past(replace(base.window, messages=messages))


def _allowed(recalled: Recalled, fallback: Fallback) -> Recalled:
    if not fallback.with_notes:
        return Recalled()
    return recalled if fallback.with_excerpts else replace(recalled, excerpts=[], carried=Carried())


def _voids_thinking(request: Request, previous: Prepared | None) -> bool:
    """Claude signs its thinking with all that came before, and refuses it after an edit."""
    if previous is None or not previous.digest[0]:
        return request.report.get("compacted", False)
    count, digest = previous.digest
    return _digest(request.messages[:count]) != digest


def _digest(messages: list[BaseMessage]) -> str:
    parts = [(m.type, m.content, vars(m).get("tool_calls")) for m in messages]
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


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
        # Some servers pass on a vendor that binds thinking, and cannot be told from the others.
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
