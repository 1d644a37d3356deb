"""One run of an agent, as a turn. It holds the thread only while it writes to it."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, NotRequired, TypedDict, TypeVar
from uuid import uuid4

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.runnables import ensure_config
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command

from chatkeep.adapters.agent import unfinished
from chatkeep.concurrency import in_own_thread
from chatkeep.errors import ModelError, StaleTurnError
from chatkeep.messages import added_by, has_own_id, last_turn, to_messages
from chatkeep.request.repair import tool_calls
from chatkeep.token_streams import ReplyEnd
from chatkeep.turn.current_turn import running_tools_of
from chatkeep.turn.inputs import Source, as_reminder, is_reminder
from chatkeep.turn.turn import Turn

T = TypeVar("T")


class Progress(TypedDict):
    """What the agent's state keeps of a run, so that another process can resume it. No text."""

    run: str
    inputs: list[str]  # The ids of this turn's input.
    seen: str | None  # The id of the last message that the run began with.
    erasures: str  # The fence, when it began.
    rewound_to: int | None  # The stored message that this turn follows, if that is not the last.
    delegated: bool  # It serves another agent's turn, so it reads memory and stores nothing.
    answered: bool
    finished: bool
    step: NotRequired[int]  # The graph's, when it began.
    guarded: NotRequired[bool]  # Other middleware runs between that and the model, and may redact.


class AgentRun(BaseCallbackHandler):
    """As a callback, it sees the model's errors that other middleware turns into a reply."""

    run_inline = ignore_chain = True
    progress: Progress

    def __init__(self, turn: Turn, source: Source, is_nested: bool) -> None:
        self.turn, self._source, self._is_nested = turn, source, is_nested
        self.reply_end = ReplyEnd()
        self.failed = False  # Its last call of the model.
        self._error: BaseException | None = None
        self._last_checked: tuple[list[BaseMessage], list[BaseMessage]] = [], []
        self._broke = False  # The model or a tool has failed, as opposed to a guard.

    def begin(self, state: list[BaseMessage], others: set[str]) -> None:
        """`others` are the ids of other runs' inputs, which the state may hold."""
        turn = self.turn
        with self.abandoning(last_turn(state)):
            turn.read()
            if left := [message for message in state[:-1] if message.id in others]:
                turn.abandon(left)
            inputs = state if turn.detached else turn.accept(state, self._source)
        self.progress = Progress(
            run=uuid4().hex,
            inputs=[str(message.id) for message in inputs],
            seen=state[-1].id if state else None,
            erasures=turn.base.fence,
            rewound_to=turn.rewound_to,
            delegated=turn.detached,
            answered=False,
            finished=False,
            step=_step(),
        )

    def own(self, state: Sequence[BaseMessage]) -> list[BaseMessage]:
        """This turn's messages, as the agent's state has them now."""
        inputs, seen = set(self.progress["inputs"]), self.progress["seen"]
        count = next((i for i in range(len(state), 0, -1) if state[i - 1].id == seen), 0)
        if seen and not count:
            return last_turn(state)  # Other middleware has rewritten the list.
        repeatable = (m for m in state[:count] if m.type == "system" or m.id == seen)
        begun = [*map(as_reminder, repeatable), *state[:count]]
        return [*(message for message in begun if message.id in inputs), *state[count:]]

    def conversation(self, state: list[BaseMessage], asked: list[BaseMessage]) -> list[BaseMessage]:
        """`asked` is the `state`, as other middleware may have changed it for one request."""
        own = self.own(state)
        if any(message.additional_kwargs.get("lc_source") == "summarization" for message in asked):
            # A deep agent has summarised its own copy, which may hold what was forgotten.
            changed = {message.id: message for message in asked}
            current = [changed.get(message.id, message) for message in own]
        else:
            earlier = {message.id for message in state} - {message.id for message in own}
            current = [*filter(is_reminder, own), *(m for m in asked if m.id not in earlier)]
        return self.turn.conversation(self._checked(current))

    def _checked(self, messages: list[BaseMessage]) -> list[BaseMessage]:
        """A long tool loop would otherwise read all its results again at each step."""
        known, checked = self._last_checked
        count = len(known) if messages[: len(known)] == known else 0
        self._last_checked = messages, [*checked[:count], *to_messages(messages[count:])]
        return self._last_checked[1]

    @contextmanager
    def abandoning(self, messages: Sequence[BaseMessage]) -> Iterator[None]:
        try:
            yield
        except GraphBubbleUp:
            raise
        except BaseException:
            self.turn.abandon(messages)
            raise

    @contextmanager
    def calling_model(self, state: Sequence[BaseMessage]) -> Iterator[None]:
        self.failed, self._broke, self._error = True, False, None
        if "guarded" not in self.progress:
            is_next = self.progress.get("step") == _step() - 1
            self.progress = self.progress | {"guarded": not is_next}
        self.turn.reached(self.own(state))
        token = var_child_runnable_config.set(self.reply_end.held_in(ensure_config(), self))
        try:
            with self.abandoning(self.own(state)):
                yield
        except BaseException as error:
            is_guard = isinstance(error, Exception) and not isinstance(error, ModelError)
            self._broke = self._error is not None or not is_guard
            raise
        finally:
            var_child_runnable_config.reset(token)

    @contextmanager
    def calling_tool(self, state: Sequence[BaseMessage]) -> Iterator[None]:
        self.turn.reached(own := self.own(state))
        try:
            with self.abandoning(own), running_tools_of(self.turn):
                yield
        except BaseException as error:
            self._broke |= not isinstance(error, GraphBubbleUp)
            raise

    def noting(self, result: T) -> T:
        given = added_by(result.update) if isinstance(result, Command) else [result]
        self.turn.tools_finished(self._storable([m for m in given if isinstance(m, ToolMessage)]))
        return result

    @contextmanager
    def keeping_work(self) -> Iterator[None]:
        """No hook runs after an error, so what the tools have done is stored at once."""
        try:
            yield
        finally:
            if self._broke:
                self.turn.break_off()

    @asynccontextmanager
    async def akeeping_work(self) -> AsyncIterator[None]:
        try:
            yield
        finally:
            if self._broke:
                await in_own_thread(self.turn.break_off)

    def keep_work_of(self, earlier: Progress, state: list[BaseMessage]) -> None:
        """For a run that was paused, left or killed. One that a guard stopped leaves no trace."""
        ids, self.progress = [message.id for message in state], earlier
        if earlier["delegated"] or earlier["seen"] not in ids:
            return
        count = ids.index(earlier["seen"]) + 1
        if steps := self._storable(unfinished.steps_of(state[count:])):
            with suppress(StaleTurnError):
                self.turn.read().resume(earlier["erasures"], earlier["rewound_to"])
                self.turn.reached([*self.own(state[:count]), *steps])
                self.turn.break_off()

    def _storable(self, messages: list[BaseMessage]) -> list[BaseMessage]:
        is_guarded = self.progress.get("guarded", True)
        return unfinished.without_unchecked(messages) if is_guarded else messages

    def on_llm_error(self, error: BaseException, **details: Any) -> None:
        self._error = error

    def takes(self, reply: BaseMessage, state: Sequence[BaseMessage]) -> bool:
        """False if the model is to be asked again."""
        error, self._error = self._error, None
        if isinstance(error, Exception) and not has_own_id(reply):  # No model wrote it.
            self._broke = not self.turn.retry(error)
            return self._broke
        if has_own_id(reply) and (model := self.turn.settings.model):
            model.checked(reply)
        self.turn.answered(reply)
        self.failed = False
        if tool_calls(reply):
            self.reply_end.release()
            if self._is_nested and not self.progress["answered"]:
                # It may pause now, and a parent's next turn would not be given our progress.
                self.turn.abandon(self.own(state))
        return True

    @property
    def is_due(self) -> bool:
        """A turn that ended before any model had answered was blocked by a guard."""
        answered = self.progress["answered"] and not self.failed
        return answered and not (self.turn.detached or self.turn.stored)

    def commit(self, state: Sequence[BaseMessage]) -> None:
        self.turn.commit(self.turn.conversation(to_messages(self.own(state))))
        self.reply_end.release()


def _step() -> int:
    return int(ensure_config()["metadata"]["langgraph_step"])
