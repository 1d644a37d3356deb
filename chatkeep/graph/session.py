"""One call's hold on a thread: wait for it, run on a draft, and save all of that or none."""

from collections.abc import Callable, Mapping
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.types import Command

from chatkeep.errors import UsageError
from chatkeep.graph import saving
from chatkeep.graph.calls import SAVER_KEY, Address, configured
from chatkeep.graph.draft import Draft
from chatkeep.graph.snapshots import locate
from chatkeep.memory import appending
from chatkeep.memory.forgetting import Eraser
from chatkeep.messages import identified
from chatkeep.nodes.agent import Agent
from chatkeep.nodes.turn import TURN_KEY, Outcome, Turn
from chatkeep.steps import Steps, blocking
from chatkeep.storage import archive, origins, threads
from chatkeep.storage.locks import Lease
from chatkeep.storage.records import Thread

_EMBEDDED_PER_TURN = 100


class Session:
    draft: Draft
    turn: Turn

    def __init__(
        self,
        agent: Agent,
        address: Address,
        stored_name: Callable[[str], str],
        on_first_use: Callable[[Thread], None] = lambda thread: None,
    ) -> None:
        self.agent, self.address = agent, address
        self._stored_name, self._on_first_use = stored_name, on_first_use
        self._lease: Lease | None = None
        self._start: dict[str, str | None] = {}

    @property
    def values(self) -> dict[str, Any]:
        """The state that the run starts from."""
        return self.draft.base.checkpoint["channel_values"] if self.draft.base else {}

    @property
    def mid_turn(self) -> bool:
        return _has_unfinished(self.values)

    @property
    def settled(self) -> bool:
        """Whether the run has reached its end or a pause, and only saving is left."""
        return self.turn.outcome is not None or self.turn.paused

    @property
    def config(self) -> RunnableConfig:
        return configured(
            self.address.config, {SAVER_KEY: self.draft, TURN_KEY: self.turn, **self._start}
        )

    def open(self, messages: list[BaseMessage] | None, command: Any = None) -> Steps[Any]:
        """Take the thread, and return the run's input. Call `release` afterwards in any case."""
        name = yield from blocking(self._stored_name, self.address.thread_id)
        self._lease = Lease(self.agent.memory.db.locks, name)
        yield from self._lease.acquire(self.agent.memory.lock_timeout)
        return (yield from blocking(self._begin, name, messages, command))

    def _begin(self, name: str, messages: list[BaseMessage] | None, command: Any) -> Any:
        thread = threads.for_user(self.agent.memory.db, name, self.address.user_id)
        thread = self._reconciled(thread)
        if not (thread.id or name) and self.agent.model:  # One may have been imported.
            raise UsageError("thread_id is empty, which would make strangers share one thread.")
        if not thread.id:
            self._on_first_use(thread)
        elif thread.unclaimed:  # Now, so that this very turn knows what the user's others know.
            with self.agent.memory.db.transaction():
                threads.claim(self.agent.memory.db, thread)
        self.load(thread, messages is not None)
        if messages is not None:
            return {"messages": self.admitted(messages)}
        if isinstance(command, Command) and command.resume is not None and not self.mid_turn:
            raise UsageError(f"Thread {name!r} has no paused turn to resume. Send a message.")
        return command

    def _reconciled(self, thread: Thread) -> Thread:
        """Follow what was done to the checkpointer without us."""
        memory = self.agent.memory
        if thread.id:
            expected = memory.borrowed and thread.checkpointed
            if expected and not any(memory.saver.list(locate(thread.name, None), limit=1)):
                Eraser(memory.db, memory.saver).erase(thread.name, None, None)
                return threads.for_user(memory.db, thread.name, self.address.user_id)
            return thread
        saved = memory.saver.get_tuple(locate(thread.name, None))
        values = saved.checkpoint["channel_values"] if saved else {}
        stock = saved and values.get("messages") and "positions" not in values
        if saved and stock and not origins.of(memory.db, "thread", thread.name).forgotten:
            thread.checkpoint = saved.checkpoint["id"]
            appending.append(memory.db, thread, convert_to_messages(values["messages"]))
        return thread

    def load(self, thread: Thread, new_turn: bool) -> None:
        """A new message abandons a paused turn; anything else continues it."""
        self.draft = Draft(self.agent, thread, self.address.thread_id)
        asked = self.address.config["configurable"].get("checkpoint_id")
        start = asked or thread.paused or thread.checkpoint
        if new_turn and start == thread.paused:
            start = thread.checkpoint
        self.draft.start_at(start)
        self._start = {"checkpoint_id": start} if asked else {}
        if start and self.draft.base is None:
            raise UsageError(
                f"Thread {thread.name!r} has no checkpoint {start}. Only the newest "
                f"{self.agent.keep_checkpoints} are kept; see keep_checkpoints."
            )
        if new_turn and self.draft.base:
            _drop_unfinished(self.draft.base)
        head = max(self.values.get("positions", {}).values(), default=self.values.get("before", 0))
        self.turn = Turn(self.agent, archive.branch_to(self.agent.memory.db, thread, head))

    def admitted(self, messages: list[BaseMessage]) -> list[BaseMessage]:
        """Clients may send stored messages again before the new one, some of them edited."""
        window = {message.id: message for message in self.values.get("messages", ())}
        earlier = messages[:-1] if self.agent.model else []  # A chain's input is stored as it is.
        outside = [m.id for m in earlier if m.id and m.id not in window]
        resent: set[str | None] = {m.id for m in earlier if m.id in window}
        if outside and (resent or not window):  # Only then, as this reads the whole thread.
            resent |= archive.known_ids(self.agent.memory.db, self.draft.thread, outside)
        edits = [m for m in earlier if m.id in window and m.content != window[m.id].content]
        # An unknown message among the known ones was edited out or forgotten, and stays so.
        known = max((index for index, m in enumerate(earlier) if m.id in resent), default=-1)
        fresh = [m for m in messages[: known + 1] if m.type == "system" and m.id not in resent]
        fresh += messages[known + 1 :]
        return [*edits, *identified(fresh, window)]

    def save(self, waiting: Callable[[], bool]) -> None:
        """`waiting` says whether the graph still has a node to run."""
        draft, outcome = self.draft, self.turn.outcome
        if not (draft.puts or draft.writes):
            return
        assert self._lease is not None
        self._lease.confirm()
        if outcome is None and (draft.final is None or waiting()):
            saving.save_pause(draft)
        else:
            assert draft.final is not None
            messages = draft.final.checkpoint["channel_values"].get("messages", [])
            saving.save_finished(draft, outcome or Outcome(messages), self._stored())

    def _stored(self) -> list[BaseMessage]:
        if not self.mid_turn:
            return list(self.values.get("messages", ()))
        # A paused turn's window may have been edited, so only the archive knows.
        thread, positions = self.draft.thread, self.values.get("positions", {})
        rows = archive.load(self.agent.memory.db, map(thread.address, positions.values()))
        return [rows[thread.address(seq)].message(id=uid) for uid, seq in positions.items()]

    def release(self) -> None:
        if self._lease:
            self._lease.release()

    def afterwards(self) -> Steps[None]:
        """Work that needs no hold on the thread."""
        if self.turn.outcome and (vectors := self.agent.memory.vectors):
            yield from vectors.catch_up(self.draft.thread, _EMBEDDED_PER_TURN)


def _has_unfinished(values: Mapping[str, Any]) -> bool:
    stored = values.get("positions", {})
    return any(message.id not in stored for message in values.get("messages", ()))


def _drop_unfinished(base: CheckpointTuple) -> None:
    values = base.checkpoint["channel_values"]
    if _has_unfinished(values):
        stored = values.get("positions", {})
        values["messages"] = [message for message in values["messages"] if message.id in stored]
        values.update(fields=None, learned=None, extracted=max(values.get("extracted", 0), 0))
    base.metadata.pop("run_id", None)  # LangGraph ignores the input of a run whose id it has seen.


class _Abandoned(BaseException):
    """Not an Exception, so that nothing between the model and LangGraph handles it."""


class StopWhenAbandoned(BaseCallbackHandler):
    """Ends a sync model call at its next token. LangGraph would wait for the whole reply."""

    raise_error = run_inline = ignore_chain = True

    def __init__(self, turn: Turn) -> None:
        self.turn = turn

    def on_llm_new_token(self, token: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if self.turn.abandoned:
            raise _Abandoned
