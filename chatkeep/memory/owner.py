"""The base of the objects that users close: the graph and the drop-in."""

from typing import Self

from chatkeep.memory.api import Memory


class MemoryOwner:
    memory: Memory

    def close(self) -> None:
        self.memory.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
