"""WordLlama's table of static word vectors as an embedder. It comes inside its package."""

from importlib.metadata import distribution

import numpy as np
from langchain_core.embeddings import Embeddings
from safetensors.numpy import load_file
from tokenizers import Tokenizer


class StaticVectors(Embeddings):
    def __init__(self) -> None:
        folder = distribution("wordllama").locate_file("wordllama")
        (self._table,) = load_file(f"{folder}/weights/l2_supercat_256.safetensors").values()
        vocabulary = f"{folder}/tokenizers/l2_supercat_tokenizer_config.json"
        self._tokenizer = Tokenizer.from_file(vocabulary).compile()

    def embed_query(self, text: str) -> list[float]:
        ids = self._tokenizer.encode(text, add_special_tokens=False).ids or [0]
        return list(self._table[ids].mean(axis=0, dtype=np.float32))

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return list(map(self.embed_query, texts))
