"""What a model may be shown of stored messages.

Nothing that was hidden, no secret from another thread, and corrections beside the rest.
"""

from chatkeep import masking
from chatkeep.facts.withdrawals import Withdrawals
from chatkeep.request.attachments import Carried
from chatkeep.request.layout import Passage
from chatkeep.search.excerpt import Excerpt
from chatkeep.search.secrets import without_secrets
from chatkeep.storage import archive
from chatkeep.storage.records import THREAD_SPAN, Stored
from chatkeep.turn.base import Base


def as_quoted(base: Base, found: list[Excerpt]) -> list[Excerpt]:
    """Those that the model may see, each with its day and any correction."""
    addresses = {excerpt.source.address for excerpt in found}
    return _quoted(base, found, _withdrawals(base, addresses)) if found else []


def _withdrawals(base: Base, addresses: set[int]) -> Withdrawals:
    return Withdrawals.read(base.db, base.thread.scope, addresses)


def _quoted(base: Base, found: list[Excerpt], withdrawals: Withdrawals) -> list[Excerpt]:
    clock = base.presenter.clock

    def annotated(excerpt: Excerpt) -> Excerpt:
        source, notes = excerpt.source, ""
        for is_source, time, words in withdrawals.notes(source, excerpt.text):
            words = masking.masked(words, masking.secrets_in(words))
            notes += (
                f' [{"Outdated. On" if is_source else "Later, on"} {clock.day(time)}: "{words}"]'
            )
        elsewhere = source.address // THREAD_SPAN != base.thread.id
        day = clock.day(source.created_at)
        return Excerpt(source, excerpt.start, excerpt.end, day, notes, elsewhere)

    shown = [annotated(e) for e in found if not withdrawals.hides(e.source, e.text)]
    return without_secrets(base.db, base.thread.scope, shown)


def still_quotable(base: Base, passages: list[Passage], known: Carried) -> Carried:
    """`known` is the last answer. It holds if a glance shows that nothing under it has changed."""
    db, addresses = base.db, sorted({at for at, _, _ in passages})
    withdrawals, standing = _withdrawals(base, set(addresses)), None
    if not (base.is_rewound or base.settings.message_filter):
        live_now = archive.live_among(db, addresses)
        standing = passages, live_now, withdrawals, base.presenter.clock.zone
        if standing == known.standing:
            return known
    live = [r for r in archive.load(db, addresses).values() if base.branch.holds(r.address, r.live)]
    rows = {row.address: row for row in base.settings.visible_rows(live)}
    excerpts = [Excerpt(rows[at], start, end, "") for at, start, end in passages if at in rows]
    quoted = _quoted(base, excerpts, withdrawals)
    return Carried({(e.source.address, e.start, e.end): e for e in quoted}, standing)


def is_muted(base: Base, row: Stored) -> bool:
    return _withdrawals(base, set()).hides(row, row.described)
