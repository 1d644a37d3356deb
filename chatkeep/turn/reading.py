"""Opening a reference: to a message that was cut, to steps or turns left out, or to an excerpt.

Only what this thread's requests have pointed to can be opened. A message's reference cannot be made
without its text, a range stays in this thread, and an excerpt must be in one of its reports, or in
the result of one of this turn's searches.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, dropwhile, groupby, islice, takewhile

from langchain_core.messages import BaseMessage

from chatkeep.messages import readable, role_of
from chatkeep.request import quoting
from chatkeep.request.cuts import Cutter, message_ref
from chatkeep.request.layout import Report
from chatkeep.request.repair import as_text, tool_calls
from chatkeep.search.excerpt import Excerpt
from chatkeep.storage import archive, reports
from chatkeep.storage.records import THREAD_SPAN, Stored
from chatkeep.turn import searching
from chatkeep.turn.base import Base
from chatkeep.turn.quotable import as_quoted, is_muted

_REF = re.compile(
    r"(?P<kind>[ms])(?P<position>\d{1,9})-(?P<digest>[0-9a-f]{6})"
    r"|(?P<excerpt>e[0-9a-f]{5})|(?:[Mm]essages )?(?P<first>\d{1,9})-(?P<last>\d{1,9})"
)
_NEIGHBOURS = 4
_READ_AGAIN = 8
_TURNS_SEARCHED = 5  # Concurrent turns may have been stored ahead of the one that is meant.
_SMALLEST_PAGE = 500


def read(
    base: Base, ref: str, page: int, current: Sequence[BaseMessage], report: Report | None
) -> str | None:
    """One page. `current` are the messages that are not stored yet, and `report` their request."""
    if not (found := _REF.fullmatch(ref.strip("[]\"' "))):
        return None
    if found["kind"]:
        position = int(found["position"])
        if not (located := _locate(base, position, f"m{position}-{found['digest']}", current)):
            return None
        message, turn = located
        text = readable(message.content) if found["kind"] == "m" else _steps(base, position, turn)
        return _page(base, iter([text]), page)
    if found["excerpt"]:
        rows = _around(base, found["excerpt"], report, current)
    else:
        rows = _left_out(base, int(found["first"]), int(found["last"]), report)
    return _page(base, _quoted(base, rows), page) if rows is not None else None


def read_again(base: Base, conversation: list[BaseMessage]) -> dict[str | None, str]:
    """What `read_memory` gave in the last few turns, which is stored only as a reference."""
    results = (m for turn in base.split(conversation)[0] if turn.steps for m in turn.stored)
    asked = [(message.id, found) for message in results if (found := quoting.reading_in(message))]
    texts = {uid: read(base, *found, [], None) for uid, found in asked[-_READ_AGAIN:]}
    return {uid: text for uid, text in texts.items() if text}


def _locate(
    base: Base, position: int, ref: str, current: Sequence[BaseMessage]
) -> tuple[BaseMessage, list[BaseMessage]] | None:
    """The message that has this reference, and its turn."""
    for message in current:
        if message_ref(position, message) == ref:
            return message, list(current)
    stored = groupby(archive.read(base.db, base.branch, position - 1), lambda row: row.turn)
    for _, group in islice(stored, _TURNS_SEARCHED):
        rows = list(group)
        given = [row.message() for row in rows]
        visible = {message.id: message for message in base.settings.visible(given)}
        for row, message in zip(rows, given, strict=True):
            shown = visible.get(message.id)
            if shown and ref in (message_ref(position, message), message_ref(position, shown)):
                return None if is_muted(base, row) else (shown, [*visible.values()])
    return None


def _steps(base: Base, position: int, messages: list[BaseMessage]) -> str:
    """Each call whole, and each result as a stub that can be opened in turn."""
    cutter, lines = Cutter(base.presenter.counter, can_read=True), []
    for message in dropwhile(lambda m: not tool_calls(m), messages):
        if message.type == "tool":
            lines.append(f"result: {quoting.inert(cutter.stub(message, position).text)}")
        else:
            calls = map(as_text, tool_calls(message))
            said = " ".join(filter(None, (message.text, *calls)))
            lines.append(f"{role_of(message)}: {quoting.inert(said)}")
    return "\n".join(lines)


def _around(
    base: Base, ref: str, report: Report | None, current: Sequence[BaseMessage]
) -> Iterator[Stored] | None:
    sent = chain([report] if report else [], reports.recent(base.db, base.thread))
    addresses = (
        address
        for report in sent
        if report.get("erasures") == base.thread.erasures
        for address, _, _ in report["recalled"]
    )
    shown = chain(searching.addresses_shown(base, ref, current), addresses)
    if not (address := next((a for a in shown if quoting.excerpt_ref(a) == ref), None)):
        return None
    near = range(address - _NEIGHBOURS, address + _NEIGHBOURS + 1)
    rows = archive.load(base.db, [a for a in near if a // THREAD_SPAN == address // THREAD_SPAN])
    live = {at: row for at, row in sorted(rows.items()) if base.branch.holds(at, row.live)}
    return iter(live.values()) if address in live else None


def _left_out(base: Base, first: int, last: int, report: Report | None) -> Iterator[Stored] | None:
    """The summary's notes and the pointer after them cover all that precedes the recent turns."""
    count = report["recent_messages"] if report else 0
    recent = base.window.messages[-count:] if count else []
    end = base.window.positions[str(recent[0].id)] - 1 if recent else base.branch.head
    if not 0 < first <= last <= max(end, base.notes["summarized"]):
        return None
    return takewhile(lambda row: row.seq <= last, archive.read(base.db, base.branch, first - 1))


def _quoted(base: Base, rows: Iterator[Stored]) -> Iterator[str]:
    """As recall would quote them, a batch at a time."""
    while batch := list(islice(rows, 100)):
        whole = [Excerpt(r, 0, len(r.described), "") for r in base.settings.visible_rows(batch)]
        if excerpts := as_quoted(base, [excerpt for excerpt in whole if excerpt.end]):
            yield quoting.quoted_lines(excerpts) + "\n"


def _page(base: Base, parts: Iterator[str], page: int) -> str:
    """A page has as many bytes as the budget has tokens, so it takes about a quarter of it."""
    size, data = max(base.settings.budget, _SMALLEST_PAGE), b""
    page = max(page, 1)
    for part in parts:
        data += part.encode(errors="replace")
        if len(data) > page * size + 4:
            break
    start, end = (len(data[: n * size].decode(errors="ignore")) for n in (page - 1, page))
    whole = data.decode(errors="ignore")
    if start >= len(whole):
        return "There is nothing on this page."
    return whole[start:end] + f"\n[Page {page + 1} has more.]" * (end < len(whole))
