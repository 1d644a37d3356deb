"""One call of the graph on one thread: open its turn, and give the run a state to start from."""

from collections.abc import Callable, Sequence
from typing import Any, cast

from langchain_core.messages import BaseMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointMetadata, CheckpointTuple, get_checkpoint_metadata
from langgraph.graph import add_messages
from langgraph.types import Command

from chatkeep.calls import EMPTY_INPUT, Call, configured, context_in, new_messages
from chatkeep.checkpoints import contents
from chatkeep.checkpoints.draft import Draft
from chatkeep.checkpoints.snapshots import locate
from chatkeep.concurrency import in_own_thread, in_thread
from chatkeep.errors import UsageError
from chatkeep.forget.selection import delete_thread
from chatkeep.memory.api import Memory
from chatkeep.nodes.run import RUN_KEY, GraphSettings, Run
from chatkeep.nodes.state import State
from chatkeep.storage import threads, tombstones, tree
from chatkeep.storage.records import Thread, Window
from chatkeep.turn import appending, windows
from chatkeep.turn.current_turn import is_inside_turn
from chatkeep.turn.tool_loop import ToolLoop
from chatkeep.turn.turn import refuse_empty_id


class Session:
    """Release `turn` afterwards, whatever happens."""

    run: Run
    draft: Draft

    def __init__(self, memory: Memory, settings: GraphSettings, call: Call, name: str) -> None:
        self.memory, self.settings, self.call = memory, settings, call
        given = call.config["configurable"]
        self.turn = memory.turn(
            name, call.user_id, timezone=given.get("timezone"), replacing=given.get("replacing")
        )
        self.turn.shows_time = True
        self.turn.has_tools = settings.tools is not None
        self.mid_turn = False  # The run starts inside a turn that is not stored yet.
        self.context: dict[str, str] = {}
        self._new_turn = False
        self._current: Window | None = None  # That of the live branch.
        self._start: dict[str, str | None] = {}

    @property
    def config(self) -> RunnableConfig:
        return configured(self.call.config, {RUN_KEY: self.run, **self._start})

    @property
    def continues_thread(self) -> bool:
        """It is a new turn, and the caller has named no checkpoint to start from."""
        return self._new_turn and not self._start

    def read_input(self, input: Any) -> list[BaseMessage] | None:
        """Its messages, or None if it continues a run."""
        messages = new_messages(input, self.settings.prompt.variables)
        self.context = context_in(input, self.settings.prompt.variables)
        if messages == [] and not self.turn.replacing:
            raise UsageError(EMPTY_INPUT)
        return [] if input is None and self.turn.replacing else messages

    def refuse_callers_thread(self) -> None:
        if is_inside_turn(self.memory.db, self.turn.thread_id):
            raise UsageError(
                f"This call is inside a turn on thread {self.turn.thread_id!r}, and must not write "
                'into it. Give it a thread of its own: graph.invoke(..., thread_id="...").'
            )

    def open(self, input: Any) -> Any:
        """Wait for the thread, and return the run's input."""
        messages = self.read_input(input)
        self.turn.open(self.reconcile)
        return self._resume(input) if messages is None else self.start(messages)

    async def aopen(self, input: Any) -> Any:
        messages = self.read_input(input)
        await self.turn.aopen(self.reconcile)
        if messages is not None:
            return await in_thread(self.start, messages)
        return await in_own_thread(self._resume, input)  # Its recall may call an embedder.

    def reconcile(self, thread: Thread) -> Thread:
        """Follow what was done to the checkpointer without chatkeep."""
        memory, latest = self.memory, locate(thread.name, None)
        if not thread.id:
            self._adopt_stock_checkpoint(refuse_empty_id(thread), memory.saver.get_tuple(latest))
        elif memory.in_memory and thread.checkpointed and not any(memory.saver.list(latest)):
            delete_thread(memory.db, memory.saver, thread.name)  # As the saver has.
            return threads.for_user(memory.db, thread.name, self.call.user_id)
        return thread

    def _adopt_stock_checkpoint(self, thread: Thread, saved: CheckpointTuple | None) -> None:
        values = saved.checkpoint["channel_values"] if saved else {}
        stock = values.get("messages") and "positions" not in values
        if saved and stock and not tombstones.of(self.memory.db, "thread", thread.name).forgotten:
            thread.checkpoint = saved.checkpoint["id"]
            appending.append(self.memory.db, thread, convert_to_messages(values["messages"]))

    def start(self, messages: list[BaseMessage]) -> dict[str, list[BaseMessage]]:
        """The input of a new turn, which abandons a paused one."""
        self.load(new_turn=True, messages=messages)
        return {"messages": self.turn.new_messages(messages)}

    def load(self, new_turn: bool, messages: Sequence[BaseMessage] = ()) -> None:
        """`messages` are a new turn's, or those of an edit."""
        turn, thread, self._new_turn = self.turn, self.turn.thread, new_turn
        current = self._current = self._current or turn.window
        self.draft = draft = Draft(
            self.memory.saver, self.memory.db, thread, self.call.thread_id, lambda: current
        )
        asked = self.call.config["configurable"].get("checkpoint_id")
        if (seq := contents.seq_in(asked)) is not None:
            turn.rewind(seq)
        elif new_turn:
            turn.go_back_for(messages)
        if turn.rewound_to is not None:
            base = draft.rebuilt(turn.window, turn.notes) if thread.checkpoint else None
        elif new_turn and asked in (None, thread.paused, thread.checkpoint):
            base = draft.rebuilt() if thread.checkpoint else None  # Quicker than reading it.
        else:
            base = self._stored_base(draft, asked, new_turn)
        if base and not new_turn:
            self._reach_back(base.checkpoint["channel_values"], messages)
        self._start = {"checkpoint_id": base and base.checkpoint["id"]} if asked else {}
        draft.begin(base, turn.window, turn.notes, self.settings.keep_checkpoints)
        metadata = CheckpointMetadata(source="loop", parents={})
        metadata = get_checkpoint_metadata(self.call.config, metadata)
        self.run = Run(self.settings, turn, self.context, draft, metadata)

    def _reach_back(self, values: dict[str, Any], edits: Sequence[BaseMessage]) -> None:
        """Extend the state to the oldest edited message, which may have left the window."""
        turn, db, held = self.turn, self.memory.db, {m.id for m in values.get("messages", ())}
        found = (tree.find(db, turn.thread, m.id) for m in edits if m.id and m.id not in held)
        if older := [row.seq for row in found if row and turn.branch.holds(row.address, row.live)]:
            known, head = len(turn.window.messages), turn.window.head
            turn.window = windows.reaching(db, turn.thread, head, min(older))
            added = turn.window.messages[: len(turn.window.messages) - known]
            values |= {"positions": turn.window.positions, "before": turn.window.before}
            values["messages"] = [*added, *values.get("messages", ())]

    def _stored_base(
        self, draft: Draft, asked: str | None, new_turn: bool
    ) -> CheckpointTuple | None:
        turn, thread = self.turn, self.turn.thread
        start = asked or thread.paused or thread.checkpoint
        if not (base := draft.at(start)):
            if start:
                raise UsageError(
                    f"Thread {thread.name!r} has no checkpoint {start}. Only the newest "
                    f"{self.settings.keep_checkpoints} are kept; see keep_checkpoints."
                )
            return None
        values = base.checkpoint["channel_values"]
        turn.start_from(contents.window_in(draft.db, thread, values), contents.notes_in(values))
        values["summary"] = turn.notes["summary"]
        if new_turn:
            values.update(messages=list(turn.window.messages), fields=None)
            base.metadata.pop("run_id", None)  # LangGraph ignores input to a run that it has seen.
        self.mid_turn = contents.has_unfinished_turn(values)
        if self.mid_turn and thread.paused:
            self.context = threads.paused_values(draft.db, thread)
        if start == thread.paused and (sent := threads.paused_request(draft.db, thread)):
            turn.loop = ToolLoop.loads(sent)
        return base

    def _resume(self, command: Any) -> Any:
        """Recall and the request are never saved, so a run that starts after them repeats them."""
        self.load(new_turn=False)
        if isinstance(command, Command) and command.resume is not None and not self.mid_turn:
            name = self.turn.thread_id
            raise UsageError(f"Thread {name!r} has no paused turn to resume. Send a message.")
        if not (base := self.draft.base):
            return command
        values = base.checkpoint["channel_values"]
        self._refuse_without(contents.waits_for(values))
        is_idle = not (self.mid_turn or contents.has_next_node(values))
        if command is None and is_idle and self._awaits_answer():
            return self.start([])
        update = command.update if isinstance(command, Command) else None
        edits = update.get("messages", []) if isinstance(update, dict) else []
        messages = cast(list[BaseMessage], add_messages(values.get("messages", []), edits))
        if messages and (values.get("fields") is not None or not self.settings.request_fields):
            values |= self.run.restored(cast(State, values | {"messages": messages}), messages)
        return command

    def _refuse_without(self, nodes: set[str]) -> None:
        """The turn may have been paused by a graph with other settings."""
        for node, option in (("tools", "tools"), ("interpret", "request_fields")):
            if node in nodes and not getattr(self.settings, option):
                raise UsageError(
                    f"The turn on thread {self.turn.thread_id!r} is paused at {node!r}. Resume it "
                    f"with a graph that has its {option}, or send a new message."
                )

    def _awaits_answer(self) -> bool:
        """A client asks for a new reply by running from the state just before the old one."""
        kinds = ("human",) if self.turn.rewound_to is None else ("human", "tool")
        return any(message.type in kinds for message in self.turn.window.messages[-1:])

    def end(self, has_next_node: Callable[[], bool]) -> None:
        """Store what a run that did not reach `commit` has left: a pause, or an edit."""
        turn, draft = self.turn, self.draft
        if turn.stored or not draft.changed:
            return
        state = draft.last.checkpoint["channel_values"] if draft.last else None
        if state is not None:
            self.run.adopt_summary(state)
            if state.get("messages", [])[: len(turn.window.messages)] != turn.window.messages:
                turn.loop = None  # Its request holds what has been edited.
        if state is None or has_next_node():
            turn.store_pause(draft.pause, self.context)
        elif not self._new_turn:
            turn.store(state.get("messages", []), checkpoint=draft.finish_edit)
        draft.write_to_other_saver()
