"""`search_memory`: pages of what the request does not yet hold."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from langchain_core.messages import BaseMessage, ToolCall

from chatkeep.request import quoting
from chatkeep.request.repair import tool_calls
from chatkeep.search.excerpt import Excerpt
from chatkeep.search.lookup import Lookup
from chatkeep.search.periods import Period, between
from chatkeep.search.query import query_for
from chatkeep.turn import recall
from chatkeep.turn.base import Base
from chatkeep.turn.quotable import as_quoted

TOOL = "search_memory"

_PAGE = 12
_CANDIDATES = 600  # The same for every page, so that their order is too.


def page_of(
    base: Base,
    text: str,
    within: Period | None,
    page: int,
    sent: Sequence[BaseMessage],
    with_refs: bool,
) -> str:
    """`sent` is the last request. A page that it holds does not shift the next one."""
    earlier = {call["id"] for call in _searches(sent)}
    is_result = [vars(message).get("tool_call_id", "") in earlier for message in sent]
    held, searched = (
        "\n".join(m.text for m, is_one in zip(sent, is_result, strict=True) if is_one == wanted)
        for wanted in (False, True)
    )
    found = _found(base, text, within)
    new = [excerpt for excerpt in found if not _stands_in(held, excerpt)]
    left = [e for e in new[(max(page, 1) - 1) * _PAGE :] if not _stands_in(searched, e)]
    if not left:
        return "Nothing more was found than you have been shown." if found else "Nothing was found."
    more = f"Page {max(page, 1) + 1} has more." if left[_PAGE:] else "That is all that was found."
    return f"{quoting.quotation(quoting.in_order(left[:_PAGE]), with_refs)}\n{more}"


def addresses_shown(base: Base, ref: str, current: Sequence[BaseMessage]) -> Iterator[int]:
    """Those that were found by this turn's searches whose results have the reference."""
    showing = {vars(m).get("tool_call_id") for m in current if f"[{ref}]" in m.text}
    for call in _searches(current):
        if call["id"] in showing:
            given = call["args"]
            within = between(given.get("since"), given.get("until"))
            yield from (e.source.address for e in _found(base, given.get("query", ""), within))


def _searches(messages: Sequence[BaseMessage]) -> list[ToolCall]:
    return [call for message in messages for call in tool_calls(message) if call["name"] == TOOL]


def _stands_in(text: str, excerpt: Excerpt) -> bool:
    said = excerpt.text.strip()
    return said in text or quoting.inert(said) in text


def _found(base: Base, text: str, within: Period | None) -> list[Excerpt]:
    today = base.presenter.clock.today
    query = query_for(text, "", today, recall.speakers(base))
    if within and not query.terms:
        query = replace(query, periods=[within._replace(last=min(within.last, today))])
    last = base.window.messages[-1:] if base.is_rewound else []
    ahead = recall.ahead_of(base, [message for message in last if message.type == "human"])
    matches = Lookup(base.db, base.thread, skipped=ahead, within=within).find(query)
    ranker = recall.ranker(base, query, matches, ahead, recall.meaning_of(base, text, ahead))
    return as_quoted(base, replace(ranker, within=within).best(_CANDIDATES))
