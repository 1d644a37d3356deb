"""What a user has ended or hidden, as it bears on quoting their earlier messages."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from chatkeep.facts.changes import follows, speaker_of
from chatkeep.search.terms import comparable, says
from chatkeep.storage.database import Database
from chatkeep.storage.records import THREAD_SPAN, Stored

_NEWEST_ENDINGS = 100  # Of older ones, only the messages that stated them are marked.
_MOST_NOTES = 2


class Ending(NamedTuple):
    id: int
    address: int
    turn: int | None  # The address of its turn's first message.
    key: str
    value: str
    speaker: str
    ended_by: int
    ended_at: str
    correction: str | None
    muted: int


class Note(NamedTuple):
    is_source: bool  # The passage stated the fact. Otherwise it only mentions the value.
    time: str
    words: str


@dataclass(frozen=True)
class Withdrawals:
    endings: tuple[Ending, ...]  # The newest first.

    @classmethod
    def read(cls, db: Database, scope: int, addresses: Iterable[int]) -> "Withdrawals":
        ended = "FROM chatkeep_facts WHERE scope = ? AND LIKELY(ended_by > 0)"
        rows = db.rows(
            f"SELECT f.id, f.address, f.address / {THREAD_SPAN} * {THREAD_SPAN} + m.turn, f.name, "
            "f.value, f.speaker, f.ended_by, f.ended_at, f.correction, f.muted FROM ("
            f"SELECT id {ended} AND muted = 1 UNION SELECT id {ended} AND address IN LIST(?) UNION "
            f"SELECT id FROM (SELECT id {ended} ORDER BY id DESC LIMIT {_NEWEST_ENDINGS}) newest"
            ") chosen JOIN chatkeep_facts f ON f.id = chosen.id "
            "LEFT JOIN chatkeep_messages m ON m.address = f.address ORDER BY f.id DESC",
            *(scope, scope, list(addresses), scope),
        )
        return cls(tuple(map(Ending._make, rows)))

    @cached_property
    def _hidden_turns(self) -> set[int | None]:
        return {ending.turn for ending in self.endings if ending.muted}

    @cached_property
    def _hidden_words(self) -> dict[tuple[str, str], Ending]:
        muted = (ending for ending in reversed(self.endings) if ending.muted and ending.value)
        return {(comparable(ending.value), ending.speaker): ending for ending in muted}

    @cached_property
    def _ended_values(self) -> list[tuple[str, Ending]]:
        return [(comparable(ending.value), ending) for ending in self.endings if not ending.muted]

    def hides(self, source: Stored, passage: str) -> bool:
        """A user who brings the words up again may be quoted on them."""
        if not self._hidden_turns:
            return False
        text = comparable(passage)
        return source.turn_address in self._hidden_turns or any(
            says(text, words) and (source.role != "user" or _overrules(ending, source))
            for (words, _), ending in self._hidden_words.items()
        )

    def notes(self, source: Stored, passage: str) -> list[Note]:
        found = dict.fromkeys(self._notes(source, comparable(passage)) if self.endings else ())
        stated = [note for note in found if note.is_source]
        return stated or list(found)[:_MOST_NOTES]

    def _notes(self, source: Stored, text: str) -> Iterator[Note]:
        mentioned = set[str]()
        for value, ending in self._ended_values:
            is_source = ending.address == source.address
            if is_source or (
                value not in mentioned and says(text, value) and _overrules(ending, source)
            ):
                mentioned.add(value)
                yield Note(is_source, ending.ended_at, self._words(ending))

    def _words(self, ending: Ending) -> str:
        said = comparable(ending.correction or "")
        if said and not any(says(said, words) for words, _ in self._hidden_words):
            return str(ending.correction)
        return f"{ending.key}: no longer {ending.value}"


def _overrules(ending: Ending, source: Stored) -> bool:
    is_others = source.role == "user" and ending.speaker not in (speaker_of(source), "")
    return not is_others and follows(ending.ended_by, ending.ended_at, source)
