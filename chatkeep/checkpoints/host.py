"""`memory.checkpointer`: a saver for an agent or graph of your own, which forgetting reaches."""

import builtins
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)

from chatkeep.checkpoints import pruning
from chatkeep.checkpoints.saver import AsyncSaver, Saver
from chatkeep.errors import StaleTurnError, UsageError
from chatkeep.messages import checked_id, user_of
from chatkeep.storage import threads, tombstones

PROGRESS_KEY = "chatkeep"  # The middleware's key in an agent's state.
AGENT_CHECKPOINTS = 4  # A new run adds two, and must still see how the last one ended.
_GRAPH_CHECKPOINTS = 10
_STEPS_BETWEEN_PRUNING = 8
_STEPS_BETWEEN_MERGING = 64


class HostSaver(AsyncSaver):
    """It files a thread under another name, as chatkeep's graph may run on that thread too."""

    def __init__(self, saver: Saver) -> None:
        super().__init__(serde=saver.serde)
        self._saver, self.database = saver, saver.database

    def get_next_version(self, current: str | None, channel: None) -> str:
        return self._saver.get_next_version(current, channel)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        name = _name_in(config)
        if user := user_of(config["configurable"].get("user_id")):
            self._check_owner(name, user)
        saved = self._saver.get_tuple(_filed(config))
        return saved and _shown(_with_renamed_nodes(saved), name)

    def list(
        self, config: RunnableConfig | None, *, limit: int | None = None, **options: Any
    ) -> Iterator[CheckpointTuple]:
        if config is None:
            every = ({"thread_id": name} for name in self.last_checkpoints())
            found = (self.list({"configurable": where}, limit=limit, **options) for where in every)
            return islice(chain.from_iterable(found), limit)
        stored = self._saver.list(_filed(config), limit=limit, **options)
        return (_shown(saved, _name_in(config)) for saved in stored)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        name = _name_in(config)
        with self.database.transaction():
            if self._register(config, checkpoint["id"]):
                stored = self._saver.put(_filed(config), checkpoint, metadata, new_versions)
                if count := _number_to_keep(checkpoint, metadata):
                    namespace = config["configurable"].get("checkpoint_ns", "")
                    pruning.keep_newest(self._saver, _filed_name(name), namespace, count)
                return _renamed(stored, name)
            if name not in self.last_checkpoints(name):  # The run's writes go with it.
                self._saver.delete_checkpoints(_filed_name(name))
        raise StaleTurnError(f"Thread {name!r} was forgotten while this run was on it.")

    def put_writes(self, config: RunnableConfig, *args: Any, **kwargs: Any) -> None:
        self._saver.put_writes(_filed(config), *args, **kwargs)

    def delete_thread(self, thread_id: str) -> None:
        """The archive's thread goes too."""
        self._saver.delete_thread(thread_id)

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        self._saver.delete_for_runs(run_ids)

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        source, target = str(source_thread_id), str(target_thread_id)
        with self.database.transaction():
            self._saver.copy_thread(source, target)
            self._saver.copy_thread(_filed_name(source), _filed_name(target))
            self.database.rows(
                "INSERT INTO chatkeep_hosted SELECT ?, user_id, first, last FROM chatkeep_hosted "
                "WHERE name = ? ON CONFLICT DO NOTHING",
                *(target, source),
            )

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        names: builtins.list[str] = [str(name) for name in thread_ids]
        filed = map(_filed_name, names) if strategy == "keep_latest" else names
        self._saver.prune([*filed], strategy=strategy)

    # What forgetting calls.

    def last_checkpoints(self, name: str | None = None, user: str | None = None) -> dict[str, str]:
        """By thread: of one, of a user's, or of all."""
        sql = "SELECT name, last FROM chatkeep_hosted"
        if name is not None:
            return dict(self.database.rows(f"{sql} WHERE name = ?", name))
        if user is None:
            return dict(self.database.rows(sql))
        return dict(self.database.rows(f"{sql} WHERE user_id = ?", user))

    def delete_checkpoints(self, name: str) -> bool:
        """Returns whether there were any."""
        sql = "DELETE FROM chatkeep_hosted WHERE name = ? RETURNING name"
        listed = self.database.rows(sql, name)
        return bool(listed) and self._saver.delete_checkpoints(_filed_name(name))

    def _check_owner(self, name: str, user: str) -> None:
        threads.for_user(self.database, name, user)
        owner = self.database.value("SELECT user_id FROM chatkeep_hosted WHERE name = ?", name)
        if owner not in (None, user):
            raise UsageError(f"Thread {name!r} belongs to another user_id. Use a new thread_id.")

    def _register(self, config: RunnableConfig, checkpoint_id: str) -> bool:
        """False if the checkpoint follows one that has been forgotten."""
        where = config["configurable"]
        name, user, parent = _name_in(config), where.get("user_id"), where.get("checkpoint_id")
        if parent is None:
            # A subgraph's first checkpoint can arrive before those of the graphs around it.
            oldest = min([checkpoint_id, *where.get("checkpoint_map", {}).values()])
            self.database.rows(
                "INSERT INTO chatkeep_hosted VALUES (?, NULL, ?, ?) ON CONFLICT (name) "
                "DO UPDATE SET first = excluded.first WHERE chatkeep_hosted.first > excluded.first",
                *(name, oldest, checkpoint_id),
            )
        first = self.database.value(
            "UPDATE chatkeep_hosted SET last = ?, user_id = coalesce(user_id, ?) WHERE name = ? "
            "RETURNING first",
            *(checkpoint_id, user_of(user), name),
        )
        in_subgraph = bool(where.get("checkpoint_ns"))
        return first is not None and (parent is None or in_subgraph or parent >= first)


def _number_to_keep(checkpoint: Checkpoint, metadata: CheckpointMetadata) -> int | None:
    """None if it is not yet time to prune."""
    progress = checkpoint["channel_values"].get(PROGRESS_KEY)
    if isinstance(progress, dict) and progress.get("finished") and metadata.get("source") == "loop":
        return 1  # The archive has the turn, and earlier steps may hold text that was redacted.
    interval = _STEPS_BETWEEN_MERGING if pruning.DELTAS in metadata else _STEPS_BETWEEN_PRUNING
    if metadata.get("step", 0) % interval:
        return None
    return AGENT_CHECKPOINTS if progress else _GRAPH_CHECKPOINTS


def _with_renamed_nodes(saved: CheckpointTuple) -> CheckpointTuple:
    """A turn that format 2 paused may be waiting for the middleware, under its name then."""
    checkpoint = saved.checkpoint
    values, versions = checkpoint["channel_values"], checkpoint["channel_versions"]
    for hook in ("before_agent", "after_agent"):
        old, new = (f"branch:to:{name}Middleware.{hook}" for name in ("Memory", "Chatkeep"))
        if old in values and new not in versions:
            values[new], versions[new] = values[old], versions[old]
            checkpoint["updated_channels"] = None
    return saved


def _name_in(config: RunnableConfig) -> str:
    return checked_id(config["configurable"]["thread_id"])


def _filed_name(name: str) -> str:
    return f"host:{tombstones.digest('thread', name)}"


def _filed(config: RunnableConfig) -> RunnableConfig:
    return _renamed(config, _filed_name(_name_in(config)))


def _renamed(config: RunnableConfig, name: str) -> RunnableConfig:
    return {**config, "configurable": {**config["configurable"], "thread_id": name}}


def _shown(saved: CheckpointTuple, name: str) -> CheckpointTuple:
    parent = saved.parent_config and _renamed(saved.parent_config, name)
    return saved._replace(config=_renamed(saved.config, name), parent_config=parent)
