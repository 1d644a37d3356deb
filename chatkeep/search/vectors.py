"""Recall by meaning. It is an aid: when the embedder fails, turns go on and it catches up later."""

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
from langchain_core.embeddings import Embeddings
from numpy.typing import NDArray

from chatkeep.errors import ModelError
from chatkeep.search.index import Place
from chatkeep.search.passages import passages_of
from chatkeep.search.terms import only_acknowledges
from chatkeep.storage import archive, threads
from chatkeep.storage.database import Database
from chatkeep.storage.records import Stored, Thread

logger = logging.getLogger(__name__)

REACH = 20_000  # The newest passages that are compared, which bounds the time of a turn.
_NEAREST = 80
_LONGEST_QUERY = 2000
_FEW = 20  # Among fewer passages than this, standing out says little.
_EPSILON = 1e-6
_BATCH = 10  # The most that DashScope's embedders take.
_PROBE = "Which embedder is this? 这是哪个模型？"

RowFilter = Callable[[list[Stored]], list[Stored]]


class Nearness(dict[Place, float]):
    """The passages that stand out, each with how far: from 0 to 1 for the nearest."""

    striking: frozenset[Place] = frozenset()  # Those nearer than the nearest would be by chance.


class Vectors:
    def __init__(self, db: Database, embeddings: Embeddings) -> None:
        self._db = db
        self._embeddings = embeddings
        self._embedder: int | None = None

    def nearest(
        self, thread: Thread | None, text: str, count: int = _NEAREST, skipped: range = range(0)
    ) -> Nearness:
        scopes = (thread.scope, thread.scope) if thread else (0, 1 << 62)
        sql = "SELECT 1 FROM chatkeep_vectors WHERE scope BETWEEN ? AND ? LIMIT 1"
        if not self._db.rows(sql, *scopes):
            return Nearness()
        try:
            embedder = self._identify()
            query = _packed(self._embeddings.embed_query(text[-_LONGEST_QUERY:]))
            return self._compare(scopes, embedder, query, count, skipped)
        except Exception as error:
            logger.warning("Recalling by words alone, as the embedder failed: %s", type(error))
            return Nearness()

    def warm_up(self) -> None:
        """Load the embedder now. If that fails, upkeep tries again and recall uses words."""
        with suppress(ModelError):
            self._identify()

    def embed_next(self, scope: int, allowed: RowFilter) -> bool:
        """Embed a batch of the scope's messages. Returns False if all had a current vector."""
        embedder = self._identify()
        lagging = self._db.rows(
            "SELECT name, id, last_seq, CASE WHEN embedder = ? THEN embedded ELSE 0 END "
            "FROM chatkeep_threads WHERE scope = ? AND (embedder != ? OR embedded < last_seq) "
            "ORDER BY recency DESC LIMIT 1",
            *(embedder, scope, embedder),
        )
        for name, number, last, done in lagging:
            thread = Thread(name, number, scope, last_seq=last)
            self._embed_after(thread, max(done, last - REACH), embedder, allowed)
        return bool(lagging)

    def _embed(self, texts: list[str]) -> list[bytes]:
        batches = (texts[start : start + _BATCH] for start in range(0, len(texts), _BATCH))
        return [_packed(v) for batch in batches for v in self._embeddings.embed_documents(batch)]

    def _identify(self) -> int:
        """An embedder is known by what it makes of one sentence; its class and name can mislead."""
        if self._embedder is None:
            self._embedder = self._register(*self._embed([_PROBE]))
        return self._embedder

    def _register(self, probe: bytes) -> int:
        for number, known in self._db.rows("SELECT id, probe FROM chatkeep_embedders ORDER BY id"):
            if len(known) == len(probe) and _cosines([known], probe)[0] > 0.995:
                return int(number)
        sql = "INSERT INTO chatkeep_embedders (probe) VALUES (?) RETURNING id"
        return int(self._db.value(sql, probe))

    def _embed_after(self, thread: Thread, after: int, embedder: int, allowed: RowFilter) -> None:
        rows = list(islice(archive.every_branch(self._db, thread, after), _BATCH))
        # A bare "OK" lies near every short query, so it gets no vector.
        texts = {
            (row.address, part): row.described[start:end]
            for row in allowed(rows)
            for part, (start, end) in enumerate(passages_of(row))
            if not only_acknowledges(row.described[start:end])
        }
        times = {row.address: row.timestamp for row in rows}
        reached = rows[-1].seq if rows else thread.last_seq
        self._store(thread, embedder, self._embed_most(texts), times, reached)

    def _embed_most(self, texts: dict[Place, str]) -> dict[Place, bytes]:
        """A passage that the embedder rejects must not hold up all that follow it."""
        try:
            return dict(zip(texts, self._embed(list(texts.values())), strict=True))
        except Exception:
            self._embed([_PROBE])  # If this fails too, the fault is the embedder's own.
        vectors = {}
        for place, text in texts.items():
            try:
                (vectors[place],) = self._embed([text])
            except Exception as error:
                self._embed([_PROBE])
                logger.warning("The embedder rejects a passage; words find it: %s", type(error))
        return vectors

    def _store(
        self,
        thread: Thread,
        embedder: int,
        vectors: dict[Place, bytes],
        times: dict[int, float],
        reached: int,
    ) -> None:
        db = self._db
        with db.transaction():
            # Forgetting locks this row too, so a message that is there now stays until the commit.
            threads.hold_scope(db, thread.scope)
            for (address, part), vector in vectors.items():
                db.rows(
                    "INSERT INTO chatkeep_vectors SELECT t.scope, m.address, ?, ?, ?, ? "
                    "FROM chatkeep_messages m, chatkeep_threads t WHERE m.address = ? AND t.id = ? "
                    "ON CONFLICT (scope, address, part) "
                    "DO UPDATE SET embedder = excluded.embedder, vector = excluded.vector",
                    *(part, embedder, vector, times[address], address, thread.id),
                )
            db.rows(
                "UPDATE chatkeep_threads SET embedder = ?, embedded = ? WHERE id = ?",
                *(embedder, reached, thread.id),
            )

    def _compare(
        self, scopes: tuple[int, int], embedder: int, query: bytes, count: int, skipped: range
    ) -> Nearness:
        rows = self._db.rows(
            "SELECT address, part, vector FROM chatkeep_vectors WHERE scope BETWEEN ? AND ? "
            "AND embedder = ? ORDER BY scope DESC, said_at DESC, address DESC LIMIT ?",
            *(*scopes, embedder, REACH),
        )
        rows = [row for row in rows if row[0] not in skipped] if skipped else rows
        if not rows:
            return Nearness()
        cosines = _cosines([vector for _, _, vector in rows], query)
        # Each embedder has its own scale, so only what stands out from the rest counts as near.
        least: Any = getattr(self._embeddings, "least_similarity", None)
        few = least is not None and len(rows) < _FEW
        floor = least if few else max(float(cosines.mean() + cosines.std()), least or 0)
        best = [i for i in np.argsort(-cosines)[:count] if cosines[i] >= floor > 0]
        height = float(cosines.max()) - floor + _EPSILON
        found = Nearness(
            {rows[i][:2]: (float(cosines[i]) - floor + _EPSILON) / height for i in best}
        )
        # The largest of n normal values lies about this many deviations above their mean.
        by_chance = cosines.mean() + cosines.std() * math.sqrt(2 * math.log(len(rows)))
        found.striking = frozenset(rows[i][:2] for i in best if cosines[i] > by_chance + _EPSILON)
        return found


def _packed(vector: Sequence[float]) -> bytes:
    """One byte a dimension: a quarter of the size, and the direction is all that matters."""
    array = np.asarray(vector, np.float32)
    return bytes(np.round(array * 127 / (np.abs(array).max() or 1)).astype(np.int8).tobytes())


def _cosines(vectors: list[bytes], query: bytes) -> NDArray[np.float32]:
    matrix = np.frombuffer(b"".join(vectors), np.int8).reshape(len(vectors), -1).astype(np.float32)
    target = np.frombuffer(query, np.int8).astype(np.float32)
    lengths = np.sqrt(np.einsum("ij,ij->i", matrix, matrix)) * np.linalg.norm(target)
    return np.asarray(matrix @ target / np.maximum(lengths, 1), np.float32)
