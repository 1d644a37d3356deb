"""Other memories as peers for recall: their retrieval only, with no model writing memories.

Each gets every message, the local embedder, and as many tokens as chatkeep's excerpts may take.
"""

import os
import tempfile
from collections.abc import Callable
from functools import cache

from langchain_core.embeddings import Embeddings
from langgraph.store.memory import InMemoryStore

from benchmarks.data import Conversation
from benchmarks.evidence import beside_recent
from chatkeep.models.embedder import LocalEmbeddings

_DIMENSIONS, _FOUND = 384, 150


class Shared(Embeddings):
    """Embeds each message once for all peers, and each question every time."""

    def __init__(self) -> None:
        self._model = LocalEmbeddings()
        self.stored: dict[str, list[float]] = {}

    def store(self, texts: list[str]) -> None:
        new = [text for text in dict.fromkeys(texts) if text not in self.stored]
        self.stored.update(zip(new, self._model.embed_documents(new), strict=True))

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return list(map(self.embed_query, texts))

    def embed_query(self, text: str) -> list[float]:
        return self.stored.get(text) or self._model.embed_query(text)


@cache
def _embedder() -> Shared:
    return Shared()


def langgraph_store(conversation: Conversation) -> Callable[[str], str]:
    _embedder().store([message.text for message in conversation.messages])
    store = InMemoryStore(index={"embed": _embedder(), "dims": _DIMENSIONS, "fields": ["text"]})
    for number, message in enumerate(conversation.messages):
        store.put(("u",), str(number), {"text": message.text})

    def search(question: str) -> list[int]:
        return [int(item.key) for item in store.search(("u",), query=question, limit=_FOUND)]

    return beside_recent(conversation, search)


def mem0(conversation: Conversation) -> Callable[[str], str]:
    folder = tempfile.TemporaryDirectory()
    os.environ.update(MEM0_TELEMETRY="False", MEM0_DIR=folder.name)  # It reads them on import.
    from mem0 import Memory

    _embedder().store([message.text for message in conversation.messages])
    vectors = {"path": f"{folder.name}/vectors", "embedding_model_dims": _DIMENSIONS}
    memory = Memory.from_config(
        {
            "embedder": {"provider": "langchain", "config": {"model": _embedder()}},
            "llm": {"provider": "openai", "config": {"api_key": "never called"}},
            "vector_store": {"provider": "qdrant", "config": vectors},
            "history_db_path": ":memory:",
        }
    )
    for number, message in enumerate(conversation.messages):
        memory.add(message.text, user_id="u", metadata={"number": number}, infer=False)

    def search(question: str, kept_alive: object = folder) -> list[int]:
        found = memory.search(question, filters={"user_id": "u"}, top_k=_FOUND, threshold=0)
        return [item["metadata"]["number"] for item in found["results"]]

    return beside_recent(conversation, search)
