"""A persistent conversational agent on LangGraph."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from chatkeep.adapters.history.with_history import with_history
    from chatkeep.errors import ChatkeepError, ModelError, StorageError, UsageError
    from chatkeep.graph.compiled import ChatGraph
    from chatkeep.graph.create import create_graph
    from chatkeep.memory.api import Memory
    from chatkeep.memory.tools import read_memory, search_memory
    from chatkeep.transfer.exporter import export_history
    from chatkeep.transfer.importer import import_history

__all__ = [
    "ChatGraph",
    "ChatkeepError",
    "Memory",
    "ModelError",
    "StorageError",
    "UsageError",
    "create_graph",
    "export_history",
    "import_history",
    "read_memory",
    "search_memory",
    "with_history",
]

# Loaded on first use: LangGraph takes a second to import, and `chatkeep --help` needs none of it.
_HOMES = {
    "ChatGraph": "graph.compiled",
    "ChatkeepError": "errors",
    "Memory": "memory.api",
    "ModelError": "errors",
    "StorageError": "errors",
    "UsageError": "errors",
    "create_graph": "graph.create",
    "export_history": "transfer.exporter",
    "import_history": "transfer.importer",
    "read_memory": "memory.tools",
    "search_memory": "memory.tools",
    "with_history": "adapters.history.with_history",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'chatkeep' has no attribute {name!r}")
    return getattr(import_module(f"chatkeep.{_HOMES[name]}"), name)
