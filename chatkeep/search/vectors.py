"""Recall by meaning. It is an aid: when the embedder fails, turns go on and it catches up later."""

import logging
from collections.abc import Sequence
from functools import partial
from itertools import islice

import numpy as np
from langchain_core.embeddings import Embeddings
from numpy.typing import NDArray

from chatkeep.search.index import Place
from chatkeep.search.passages import spans
from chatkeep.steps import Steps, blocking, either
from chatkeep.storage import archive
from chatkeep.storage.database import Database
from chatkeep.storage.records import Thread

logger = logging.getLogger(__name__)

REACH = 20_000  # The newest passages that are compared, which bounds the time of a turn.
_NEAREST = 40
_BATCH = 10  # The most that DashScope's embedders take.
_PROBE = "Which embedder is this? 这是哪个模型？"


class Vectors:
    def __init__(self, db: Database, embeddings: Embeddings) -> None:
        self._db = db
        self._embeddings = embeddings
        self._embedder: int | None = None

    def nearest(self, thread: Thread, text: str) -> Steps[list[Place]]:
        try:
            embedder = yield from self._identify()
            query = yield from either(
                partial(self._embeddings.embed_query, text),
                partial(self._embeddings.aembed_query, text),
            )
            return (yield from blocking(self._compare, thread, embedder, _packed(query)))
        except Exception as error:
            logger.warning("Recalling by words alone, as the embedder failed: %s", type(error))
            return []

    def catch_up(self, thread: Thread, limit: int) -> Steps[None]:
        """Embed up to `limit` messages of the thread's scope that have no current vector."""
        try:
            embedder = yield from self._identify()
            for lagging, after in (yield from blocking(self._lagging, thread, embedder)):
                while limit > 0 and after < lagging.last_seq:
                    limit -= _BATCH
                    after = yield from self._embed_after(lagging, after, embedder)
        except Exception as error:
            logger.warning("Embedding failed, and will catch up later: %s", type(error))

    def _embed(self, texts: list[str]) -> Steps[list[bytes]]:
        vectors = []
        for start in range(0, len(texts), _BATCH):
            batch = texts[start : start + _BATCH]
            vectors += yield from either(
                partial(self._embeddings.embed_documents, batch),
                partial(self._embeddings.aembed_documents, batch),
            )
        return [_packed(vector) for vector in vectors]

    def _identify(self) -> Steps[int]:
        """An embedder is known by what it makes of one sentence; its class and name can mislead."""
        if self._embedder is None:
            (probe,) = yield from self._embed([_PROBE])
            self._embedder = yield from blocking(self._register, probe)
        return self._embedder

    def _register(self, probe: bytes) -> int:
        for number, known in self._db.rows("SELECT id, probe FROM chatkeep_embedders ORDER BY id"):
            if len(known) == len(probe) and _cosines([known], probe)[0] > 0.995:
                return int(number)
        sql = "INSERT INTO chatkeep_embedders (probe) VALUES (?) RETURNING id"
        return int(self._db.value(sql, probe))

    def _lagging(self, thread: Thread, embedder: int) -> list[tuple[Thread, int]]:
        rows = self._db.rows(
            "SELECT name, id, last_seq, CASE WHEN embedder = ? THEN embedded ELSE 0 END "
            "FROM chatkeep_threads WHERE scope = ? AND (embedder != ? OR embedded < last_seq) "
            "ORDER BY recency DESC",
            embedder,
            thread.scope,
            embedder,
        )
        return [
            (Thread(name, number, thread.scope, last_seq=last), max(done, last - REACH))
            for name, number, last, done in rows
        ]

    def _embed_after(self, thread: Thread, after: int, embedder: int) -> Steps[int]:
        rows = yield from blocking(
            list, islice(archive.every_branch(self._db, thread, after), _BATCH)
        )
        texts = {
            (row.address, part): row.text[start:end]
            for row in rows
            for part, (start, end) in enumerate(spans(row.text))
            if row.text[start:end].strip()
        }
        vectors = dict(zip(texts, (yield from self._embed(list(texts.values()))), strict=True))
        reached = rows[-1].seq if rows else thread.last_seq
        yield from blocking(self._store, thread, embedder, vectors, reached)
        return reached

    def _store(
        self, thread: Thread, embedder: int, vectors: dict[Place, bytes], reached: int
    ) -> None:
        db = self._db
        with db.transaction():
            # Forgetting locks this row too, so a message that is there now stays until the commit.
            db.rows("UPDATE chatkeep_scopes SET erasures = erasures WHERE id = ?", thread.scope)
            for (address, part), vector in vectors.items():
                db.rows(
                    "INSERT INTO chatkeep_vectors SELECT t.scope, m.address, ?, ?, ? "
                    "FROM chatkeep_messages m, chatkeep_threads t WHERE m.address = ? AND t.id = ? "
                    "ON CONFLICT (scope, address, part) "
                    "DO UPDATE SET embedder = excluded.embedder, vector = excluded.vector",
                    *(part, embedder, vector, address, thread.id),
                )
            db.rows(
                "UPDATE chatkeep_threads SET embedder = ?, embedded = ? WHERE id = ?",
                *(embedder, reached, thread.id),
            )

    def _compare(self, thread: Thread, embedder: int, query: bytes) -> list[Place]:
        rows = self._db.rows(
            "SELECT address, part, vector FROM chatkeep_vectors WHERE scope = ? AND embedder = ? "
            "ORDER BY address DESC LIMIT ?",
            *(thread.scope, embedder, REACH),
        )
        if not rows:
            return []
        cosines = _cosines([vector for _, _, vector in rows], query)
        # Each embedder has its own scale, so only what stands out from the rest counts as near.
        threshold = cosines.mean() + cosines.std()
        best = np.argsort(-cosines)[:_NEAREST]
        return [(rows[i][0], rows[i][1]) for i in best if cosines[i] >= threshold > 0]


def _packed(vector: Sequence[float]) -> bytes:
    """One byte a dimension: a quarter of the size, and the direction is all that matters."""
    array = np.asarray(vector, np.float32)
    return bytes(np.round(array * 127 / (np.abs(array).max() or 1)).astype(np.int8).tobytes())


def _cosines(vectors: list[bytes], query: bytes) -> NDArray[np.float32]:
    matrix = np.frombuffer(b"".join(vectors), np.int8).reshape(len(vectors), -1).astype(np.float32)
    target = np.frombuffer(query, np.int8).astype(np.float32)
    lengths = np.sqrt(np.einsum("ij,ij->i", matrix, matrix)) * np.linalg.norm(target)
    return np.asarray(matrix @ target / np.maximum(lengths, 1), np.float32)
