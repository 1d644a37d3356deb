"""llama.cpp in this process, behind an OpenAI API on loopback that only we have the key to."""

import atexit
import os
import secrets
import threading
from pathlib import Path
from typing import NamedTuple

import xllamacpp

from chatkeep.errors import ModelError
from chatkeep.models.weights import locate

_CONTEXT = 8192


class _Running(NamedTuple):
    server: object
    url: str
    key: str


_running: dict[Path, _Running] = {}
_starting = threading.Lock()
atexit.register(_running.clear)  # Its threads must stop before the interpreter does.


def serve(name: str) -> tuple[str, str]:
    """The base URL and key of a server for this model, which lives as long as the process."""
    with _starting:
        path = locate(name)
        if path not in _running:
            _running[path] = start(path, _CONTEXT)
        return _running[path].url, _running[path].key


def start(path: Path, context: int) -> _Running:
    key = secrets.token_urlsafe(32)
    params = xllamacpp.CommonParams()
    params.model.path = str(path)
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [key]
    params.cors_origins = "null.invalid"
    params.ui = params.endpoint_slots = False
    params.verbosity = -1
    params.n_ctx = context
    params.n_parallel = 1
    params.cache_ram_mib = 2048  # Keeps the chat's prompt while a summary is being written.
    params.warmup = False
    if (cores := os.cpu_count() or 1) <= 4:  # Its default, half of them, suits larger machines.
        params.cpuparams.n_threads = params.cpuparams_batch.n_threads = cores
    try:
        server = xllamacpp.Server(params)
    except RuntimeError as error:
        raise ModelError(
            f"llama.cpp could not load {path}. Check that it is a whole GGUF chat model, and that "
            "there is enough free memory."
        ) from error
    return _Running(server, f"{server.listening_address}/v1", key)
