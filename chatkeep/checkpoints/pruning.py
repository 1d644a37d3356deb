"""Pruning a host's checkpoints. Each has its whole state, so all would be quadratic."""

from itertools import pairwise
from typing import Any, Final

from langgraph.checkpoint.base import CheckpointTuple

from chatkeep.checkpoints.saver import Saver
from chatkeep.checkpoints.snapshots import locate

DELTAS: Final = "counters_since_delta_snapshot"  # In a checkpoint's metadata, by channel.
_MERGED_TASK = "00000000-0000-0000-0000-000000000001"


def keep_newest(saver: Saver, thread_id: str, namespace: str, count: int) -> None:
    """Those of the subgraph runs that came before them go too. Call it inside a transaction."""
    newest = saver.database.rows(
        "SELECT checkpoint_id, parent_checkpoint_id FROM checkpoints WHERE thread_id = ? "
        "AND checkpoint_ns = ? ORDER BY checkpoint_id DESC LIMIT ?",
        *(thread_id, namespace, count + 1),
    )
    if len(newest) <= count:
        return
    oldest = saver.get_tuple(locate(thread_id, newest[count - 1][0], namespace))
    if oldest and oldest.metadata.get(DELTAS):
        # A fork may rest on other ancestors, so pruning waits until it is no longer among these.
        if all(parent == older for (_, parent), (older, _) in pairwise(newest)):
            _merge_ancestors(saver, oldest, thread_id, namespace)
    else:
        saver.delete_before(thread_id, namespace, newest[count - 1][0])


def _merge_ancestors(saver: Saver, oldest: CheckpointTuple, thread_id: str, namespace: str) -> None:
    """A delta channel is replayed from its last snapshot, so one parent takes all that it needs."""
    channels = list(oldest.metadata[DELTAS])
    history = saver.get_delta_channel_history(config=oldest.config, channels=channels)
    if not (parent := oldest.parent_config and saver.get_tuple(oldest.parent_config)):
        return
    values: dict[str, Any] = {
        name: value
        for name, value in parent.checkpoint["channel_values"].items()
        if name not in history
    }
    values |= {name: found["seed"] for name, found in history.items() if "seed" in found}
    known = parent.checkpoint["channel_versions"]
    versions = {name: saver.get_next_version(str(known.get(name, 0)), None) for name in values}
    merged = parent.checkpoint | {
        "channel_values": values,
        "channel_versions": {**known, **versions},
    }
    saver.delete_before(thread_id, namespace, oldest.checkpoint["id"])
    stored = saver.put(locate(thread_id, None, namespace), merged, parent.metadata, dict(versions))
    writes = [(name, value) for found in history.values() for _, name, value in found["writes"]]
    saver.put_writes(stored, writes, _MERGED_TASK)
