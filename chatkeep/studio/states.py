"""A thread as LangGraph's chat clients expect it: a tree of states, made from the archive.

A client draws the messages of a branch's last state. To edit a message or to have it written again,
it runs from the parent of the oldest state that has it. So every message gets a state, and only
the last state of a branch needs the whole transcript.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from langchain_core.messages import BaseMessage
from langgraph.types import StateSnapshot

from chatkeep.checkpoints.contents import id_at
from chatkeep.checkpoints.snapshots import locate
from chatkeep.storage import archive, tree
from chatkeep.storage.database import Database
from chatkeep.storage.records import Stored, Thread

MOST_MESSAGES = 1000  # Of a transcript.
_MOST_IN_OTHER_BRANCHES = 20_000  # Each branch repeats the messages that it shares.


def transcript(db: Database, thread: Thread, seq: int, limit: int = MOST_MESSAGES) -> list[Stored]:
    return list(islice(tree.ancestors(db, thread, seq), limit))[::-1]


class States:
    def __init__(self, db: Database, thread: Thread, shown_id: str) -> None:
        self._db, self._thread, self._shown_id = db, thread, shown_id

    def at(self, seq: int) -> StateSnapshot:
        rows = transcript(self._db, self._thread, seq)
        return self._state(seq, rows[-1] if rows else None, [row.message() for row in rows])

    def history(self) -> Iterator[StateSnapshot]:
        """Each state comes before its parent, and the live branch before any beside it."""
        live = transcript(self._db, self._thread, self._thread.head)
        root = live[0].parent if live else 0
        rows = {row.seq: row for row in live}
        rows |= self._other_branches(rows, root)
        taken = {row.uid for row in live}
        messages, children = {}, defaultdict(list)
        for seq, row in sorted(rows.items(), key=lambda item: (-item[1].live, -item[0])):
            messages[seq] = row.message(
                id=row.uid if row.live or row.uid not in taken else row.exact_id
            )
            taken.add(row.uid)
            children[row.parent].append(seq)

        order, waiting = [], [root]
        while waiting:
            order.append(seq := waiting.pop())
            waiting += children[seq]
        for seq in reversed(order[1:]):
            shown, earlier = [messages[seq]], rows[seq].parent
            while earlier in rows and not children[seq]:
                shown.append(messages[earlier])
                earlier = rows[earlier].parent
            state = self._state(seq, rows[seq], shown[::-1])
            is_answered = children[seq] and rows[seq].role == "user"
            yield state._replace(next=("recall",) if is_answered else ())
        yield self._state(root, None, [])

    def _other_branches(self, live: dict[int, Stored], root: int) -> dict[int, Stored]:
        """The newest. A client would show one that goes on from the head in place of the head."""
        thread = self._thread
        clause = "WHERE live = 0 AND address > ? AND address <= ? ORDER BY address DESC LIMIT ?"
        found = archive.select(
            self._db, clause, thread.address(root), thread.span[1], MOST_MESSAGES
        )
        left = {row.seq: row for row in found}
        kept: dict[int, Stored] = {}
        room = _MOST_IN_OTHER_BRANCHES
        for seq in left:
            path = {}
            while seq in left and seq not in kept:
                path[seq], seq = left[seq], left[seq].parent
            is_joined = seq != thread.head and (seq in kept or seq in live or seq == root)
            if path and is_joined and room > 0:
                kept |= path
                room -= len(live) + len(path)
        return kept

    def _state(self, seq: int, row: Stored | None, messages: list[BaseMessage]) -> StateSnapshot:
        summary = self._thread.notes["summary"] if seq == self._thread.head else ""
        return StateSnapshot(
            values={"messages": messages, "summary": summary},
            next=(),
            config=locate(self._shown_id, id_at(seq)),
            metadata={"source": "loop", "step": seq, "parents": {}},
            created_at=row.created_at if row else self._thread.updated_at,
            parent_config=locate(self._shown_id, id_at(row.parent)) if row else None,
            tasks=(),
            interrupts=(),
        )
