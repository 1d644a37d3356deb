"""The checkpoints that this process wrote last. Decoding one is a tenth of a turn's time."""

from langgraph.checkpoint.base import CheckpointTuple

_THREADS = 64


class RecentCheckpoints:
    """A stored checkpoint never changes, so one found under its id cannot be stale."""

    def __init__(self) -> None:
        self._by_thread: dict[str, CheckpointTuple] = {}

    def put(self, thread_id: str, saved: CheckpointTuple) -> None:
        self._by_thread[thread_id] = saved
        for oldest in list(self._by_thread)[:-_THREADS]:
            self.drop(oldest)

    def take(self, thread_id: str, checkpoint_id: str | None) -> CheckpointTuple | None:
        """The caller may change what it gets, so each is handed out once."""
        saved = self.drop(thread_id)
        return saved if saved and saved.checkpoint["id"] == checkpoint_id else None

    def drop(self, thread_id: str) -> CheckpointTuple | None:
        return self._by_thread.pop(thread_id, None)
