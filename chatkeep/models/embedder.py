"""`embeddings="local"`: a multilingual sentence model, run by ONNX Runtime."""

import os
import threading
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from langchain_core.embeddings import Embeddings

from chatkeep.models import weights

REPOSITORY = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_MOST_TOKENS = 128  # As in its training.
_loading = threading.Lock()


class LocalEmbeddings(Embeddings):
    """The model is fetched and loaded on first use, once for the process."""

    least_similarity = 0.2  # Unrelated texts seldom score more. One related word often barely does.

    def __init__(self) -> None:
        # It reads this once, as it loads, and would otherwise report to Microsoft.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import_module("onnxruntime")  # So that a missing extra is reported now.

    def embed_query(self, text: str) -> list[float]:
        with _loading:
            tokenizer, session = _load()
        ids = list(tokenizer.encode(text, padding=None, truncation=None).ids)
        ids = ids[:-1][: _MOST_TOKENS - 1] + ids[-1:]
        inputs = {"ids": np.array(ids, np.int64), "places": np.arange(len(ids), dtype=np.int64)}
        return list(session.run(None, inputs)[0].mean(axis=0).tolist())

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return [self.embed_query(text) for text in texts]


@cache
def _load() -> tuple[Any, Any]:
    from onnxruntime import InferenceSession, SessionOptions
    from tokenizers import Tokenizer

    from chatkeep.models.bert import pack

    model = weights.converted(REPOSITORY, ("config.json", "model.safetensors"), "int8.onnx", pack)
    tokenizer = Tokenizer.from_file(str(weights.download(REPOSITORY, "tokenizer.json"))).compile()
    options = SessionOptions()
    options.intra_op_num_threads = 1  # Upkeep must leave the other cores to replies.
    return tokenizer, InferenceSession(model, options, ["CPUExecutionProvider"])
