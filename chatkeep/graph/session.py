"""One call of the graph on one thread: open its turn, and give the run a state to start from."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from langchain_core.messages import BaseMessage, RemoveMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    CheckpointMetadata,
    CheckpointTuple,
    get_checkpoint_metadata,
)
from langgraph.types import Command, StateSnapshot

from chatkeep.calls import Call, configured
from chatkeep.checkpoints import contents
from chatkeep.checkpoints.draft import Draft
from chatkeep.checkpoints.snapshots import Snapshots
from chatkeep.errors import UsageError
from chatkeep.graph.inputs import EMPTY_INPUT, context_in, new_messages
from chatkeep.messages import identified, is_broken_off, well_formed
from chatkeep.nodes.run import RUN_KEY, GraphSettings, Run
from chatkeep.nodes.state import State, Update
from chatkeep.turn import adoption
from chatkeep.turn.inputs import Source
from chatkeep.turn.turn import Turn, unchanged


class Session(Run):
    """Call `read`, open the turn with `before`, call `begin`, run the graph, and call `end`."""

    saver: BaseCheckpointSaver[Any] | None = None  # None is the parent graph's.

    def __init__(self, settings: GraphSettings, turn: Turn, call: Call) -> None:
        super().__init__(settings, turn)
        self.call = call
        self.before = unchanged

    @property
    def config(self) -> RunnableConfig:
        return configured(self.call.config, {RUN_KEY: self})

    def options(self, given: dict[str, Any]) -> dict[str, Any]:
        return given

    def watched(self) -> AbstractContextManager[None]:
        """Around the whole call."""
        return nullcontext()

    @abstractmethod
    def read(self, input: Any) -> None:
        """Refuse bad input now, before waiting for the thread."""

    @abstractmethod
    def begin(self, input: Any) -> Any:
        """Returns the run's input."""

    @abstractmethod
    def end(self, state_at: Callable[[RunnableConfig], StateSnapshot]) -> None:
        """The run has stopped without an error."""


class ThreadSession(Session):
    """The graph by itself. Its state is the window and this turn, and a draft keeps that."""

    saver: Draft

    def __init__(self, settings: GraphSettings, turn: Turn, call: Call) -> None:
        super().__init__(settings, turn, call)
        self.before = partial(adoption.from_checkpointer, turn.memory, turn.user_id)
        self.mid_turn = False  # The run starts inside a turn that is not stored yet.
        self._messages: list[BaseMessage] | None = None  # None if the input continues a run.
        self._start: dict[str, str | None] = {}

    @property
    def config(self) -> RunnableConfig:
        return configured(super().config, self._start)

    def options(self, given: dict[str, Any]) -> dict[str, Any]:
        """One checkpoint a turn, unless the caller wants one for each step, to travel back to.

        Those must have reached the draft by the time that `commit` stores it, so none is "async".
        """
        once = given.get("durability") in (None, "exit")
        return given | {"durability": "exit" if once else "sync"}

    def read(self, input: Any) -> None:
        messages = new_messages(input, self.settings.prompt.variables)
        self.context = context_in(input, self.settings.prompt.variables)
        if messages == [] and not (self.turn.replacing or self.context):
            raise UsageError(EMPTY_INPUT)
        self._messages = [] if input is None and self.turn.replacing else messages

    def begin(self, input: Any) -> Any:
        """A new turn abandons a paused one."""
        if self._messages is not None and self.turn.is_open and self.turn.base.thread.paused:
            self._break_off_pause()
        turn, saved = self.turn, self._load()
        if self._messages is None:
            if not self._asks_for_an_answer(input, saved):
                self.resumed = True
                self._begin_draft(saved)
                return input
            self._messages = []
        elif not (self._messages or turn.replacing or self._is_broken_off):
            raise UsageError(EMPTY_INPUT)
        new = turn.accept(self._messages, Source.CLIENT)
        if saved and turn.rewound_to is None:
            saved.checkpoint["channel_values"].update(
                messages=list(turn.base.window.messages), fields=None
            )
            saved.metadata.pop("run_id", None)  # LangGraph ignores input to a run that it has seen.
        self._begin_draft(saved if turn.rewound_to is None else None)
        return {"messages": identified(new, turn.base.window.positions)}

    @property
    def _is_broken_off(self) -> bool:
        return any(map(is_broken_off, self.turn.base.window.messages[-1:]))

    def _break_off_pause(self) -> None:
        """What the paused turn's tools have done is kept."""
        turn, base = self.turn, self.turn.base
        snapshots = Snapshots(turn.memory.saver, base.db, base.thread, turn.thread_id, base.window)
        if not (saved := snapshots.at(str(base.thread.paused))):
            return
        values = saved.checkpoint["channel_values"]
        window = contents.window_in(base.db, base.thread, values)
        turn.start_from(base.as_checkpointed(window, base.notes))
        turn.reached(self._own_messages(saved))
        turn.break_off()
        turn.read().reached([])

    def _own_messages(self, saved: CheckpointTuple) -> list[BaseMessage]:
        _, own = self.turn.base.split(saved.checkpoint["channel_values"].get("messages", []))
        return [*own, *contents.pending_results(saved)]

    def begin_edit(self, edits: Sequence[BaseMessage]) -> None:
        """The state is extended to the oldest edited message, which may have left the window."""
        turn, saved = self.turn, self._load()
        known = len(turn.base.window.messages)
        turn.start_from(turn.base.reaching([message.id for message in edits if message.id]))
        window = turn.base.window
        if saved and (older := window.messages[: len(window.messages) - known]):
            values = saved.checkpoint["channel_values"]
            values |= {"positions": window.positions, "before": window.before}
            values["messages"] = [*older, *values.get("messages", ())]
        self._begin_draft(saved)

    def _load(self) -> CheckpointTuple | None:
        """The stored checkpoint that the run starts from. None if the archive will do."""
        turn, base = self.turn, self.turn.base
        thread, asked = base.thread, self.call.checkpoint_id
        self.saver = Draft(turn.memory.saver, base.db, thread, self.call.thread_id, base.window)
        if (seq := contents.seq_in(asked)) is not None:
            turn.rewind(seq)
            return None
        is_latest = asked in (None, thread.paused, thread.checkpoint)
        start = asked or thread.paused or thread.checkpoint
        if not start or (is_latest and self._messages is not None):
            return None
        if not (saved := self.saver.at(start)):
            raise UsageError(
                f"Thread {thread.name!r} has no checkpoint {start}. Only the newest "
                f"{self.settings.keep_checkpoints} are kept; see keep_checkpoints."
            )
        values = saved.checkpoint["channel_values"]
        window = contents.window_in(base.db, thread, values)
        turn.start_from(base.as_checkpointed(window, contents.notes_in(values)))
        values["summary"] = turn.base.notes["summary"]
        self.mid_turn = self._messages is None and contents.has_unfinished_turn(values)
        if self.mid_turn:
            turn.reached(self._own_messages(saved))
        if self.mid_turn and thread.paused:
            self.context = turn.resume_pause(with_request=start == thread.paused)
        return saved

    def _begin_draft(self, saved: CheckpointTuple | None) -> None:
        base = self.turn.base
        if saved is None and base.thread.checkpoint:
            saved = self.saver.rebuilt(base.window, base.notes)
        if self.call.checkpoint_id:
            self._start = {"checkpoint_id": saved and saved.checkpoint["id"]}
        self.saver.begin(saved, base.window, base.notes, self.settings.keep_checkpoints)

    def _asks_for_an_answer(self, command: Any, saved: CheckpointTuple | None) -> bool:
        """A client asks for a new reply by running from the state just before the old one."""
        name, values = self.turn.thread_id, saved.checkpoint["channel_values"] if saved else {}
        if isinstance(command, Command) and command.resume is not None and not self.mid_turn:
            if self._is_broken_off:  # The last attempt got past the pause, and failed later.
                return True
            raise UsageError(f"Thread {name!r} has no paused turn to resume. Send a message.")
        for node, option in (("tools", "tools"), ("interpret", "request_fields")):
            if node in contents.waits_for(values) and not getattr(self.settings, option):
                raise UsageError(
                    f"The turn on thread {name!r} is paused at {node!r}. Resume it with a graph "
                    f"that has its {option}, or send a new message."
                )
        kinds = ("human",) if self.turn.rewound_to is None else ("human", "tool")
        is_open = any(message.type in kinds for message in self.turn.base.window.messages[-1:])
        is_open |= self._is_broken_off
        return is_open and command is None and not (self.mid_turn or contents.waits_for(values))

    def conversation(self, state: State) -> list[BaseMessage]:
        return state["messages"]

    def commit(self, state: State, config: RunnableConfig) -> Update:
        self._adopt_summary(state)
        metadata = CheckpointMetadata(source="loop", step=config["metadata"]["langgraph_step"])
        metadata = get_checkpoint_metadata(self.call.config, metadata | {"parents": {}})
        window = self.turn.commit(state["messages"], partial(self.saver.finish, metadata))
        self.saver.write_to_other_saver()
        # Old turns leave the state, and quotations are blanked.
        kept = {message.id: message for message in window.messages}
        changed = (m for m in state["messages"] if kept.get(m.id) is not m)
        edits = [kept.get(m.id) or RemoveMessage(str(m.id)) for m in changed]
        return {"summary": self.turn.base.notes["summary"]} | ({"messages": edits} if edits else {})

    def with_summary(self) -> Update:
        return {"summary": self.turn.base.latest_summary()}

    def end(self, state_at: Callable[[RunnableConfig], StateSnapshot]) -> None:
        """Store what a run that did not reach `commit` has left: a pause, or an edit."""
        turn, draft = self.turn, self.saver
        if turn.stored or not draft.changed:
            return
        values = draft.last.checkpoint["channel_values"] if draft.last else None
        messages, window = (values or {}).get("messages", []), turn.base.window.messages
        is_final_edit = not (self._messages is not None or self.resumed or self.mid_turn)
        state = state_at(configured(self.config, {"checkpoint_id": None}))
        if values is not None:
            self._adopt_summary(values)
        if values is None or ((state.next or state.interrupts) and not is_final_edit):
            edited = values is not None and messages[: len(window)] != window
            turn.pause(draft.pause, self.context, keeps_request=not edited)
        elif self._messages is None:
            turn.edit(messages, draft.finish_edit)
        draft.write_to_other_saver()

    def _adopt_summary(self, state: Any) -> None:
        """A caller may have set it through `update_state`."""
        summary = state.get("summary") or ""
        if not isinstance(summary, str):
            raise UsageError(f"summary must be text, not {summary!r:.60}.")
        if summary != self.turn.base.notes["summary"]:
            self.turn.start_from(
                self.turn.base.with_summary(well_formed(summary).replace("\0", ""))
            )
