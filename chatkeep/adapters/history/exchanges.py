"""The history's side of one call of a chain: give the earlier messages, then take the new ones."""

import asyncio
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, Self

from langchain_core.messages import BaseMessage

from chatkeep.adapters.history.chain_call import ChainCall
from chatkeep.adapters.history.chat_history import ChatHistory
from chatkeep.concurrency import in_own_thread, in_thread
from chatkeep.errors import TooLongError, UsageError
from chatkeep.memory import branches
from chatkeep.messages import checked_id, identified, storable, to_messages
from chatkeep.models import failures
from chatkeep.models.providers import GENERIC
from chatkeep.request.prompt import Frame
from chatkeep.search import index
from chatkeep.storage import archive, threads, tree
from chatkeep.storage.records import Thread, Window
from chatkeep.turn import appending
from chatkeep.turn.current_turn import TURN_KEY
from chatkeep.turn.retries import Fallbacks
from chatkeep.turn.turn import Turn

_NO_BRANCHES = (
    "replacing needs a history that keeps branches. In your factory, return "
    "memory.chat_history(session_id, import_from=old_history)."
)


def question_in(history: Any, message_id: str) -> BaseMessage:
    if not isinstance(history, ChatHistory):
        raise UsageError(_NO_BRANCHES)
    db = history.memory.db
    thread = threads.for_user(db, history.session_id, history.user_id)
    seq = branches.starting_point(db, thread, checked_id(message_id, "replacing"), edits=False)
    return next(tree.ancestors(db, thread, seq)).as_given()


class Exchange:
    """With the app's own history object, as the old wrapper did it."""

    earlier: list[BaseMessage]

    def __init__(self, history: Any, call: ChainCall) -> None:
        self.history, self.call = history, call
        self.configurable = {"message_history": history}

    @property
    def fed(self) -> Any:
        return self.call.fed(self.earlier)

    def replace(self, message_id: str, answers_again: bool) -> None:
        """Make this call an edit of that message, or a new answer to it."""
        raise UsageError(_NO_BRANCHES)

    def open(self) -> None:
        self.earlier = list(self.history.messages)

    async def aopen(self) -> None:
        self.earlier = list(await self.history.aget_messages())

    def shrink(self, error: Exception) -> bool:
        """Whether `earlier` was made shorter, so that the chain is worth calling again."""
        return False

    def save(self, output: Any) -> None:
        self.history.add_messages([*self.call.inputs, *self.call.replies(output)])

    async def asave(self, output: Any) -> None:
        await self.history.aadd_messages([*self.call.inputs, *self.call.replies(output)])

    def grace(self) -> AbstractContextManager[None]:
        """Bounds how long the history is held after the caller has left."""
        return nullcontext()

    @property
    def is_open(self) -> bool:
        return True

    def close(self) -> None:
        """Call it in any case, even if `open` failed."""

    async def aclose(self) -> None:
        """The same, for async callers."""


class WindowlessTurn(Turn):
    """For a chain that gets the whole history, so that no window needs to be read."""

    def read(self, thread: Thread) -> Self:
        self.thread, self.branch, self.window = thread, archive.live(thread), Window()
        if self.rewound_to is not None:
            self.branch = archive.branch_to(self.memory.db, thread, self.rewound_to)
        return self


class ThreadExchange(Exchange):
    """With a chatkeep thread, which is held from the reading to the saving."""

    def __init__(self, history: ChatHistory, call: ChainCall, turn: Turn) -> None:
        super().__init__(history, call)
        self.turn = self.configurable[TURN_KEY] = turn
        self._inputs = to_messages(call.inputs)
        self._answers_again = False

    def replace(self, message_id: str, answers_again: bool) -> None:
        self.turn.replacing = checked_id(message_id, "replacing")
        if answers_again:  # The chain is given the question, and the thread has it already.
            self._inputs, self._answers_again = [], True

    def open(self) -> None:
        self.turn.open(self.history.old_store.bring_over)
        self._read()

    async def aopen(self) -> None:
        await self.turn.aopen(
            partial(self.history.old_store.bring_over, loop=asyncio.get_running_loop())
        )
        await (in_own_thread if self.turn.memory.vectors else in_thread)(self._read)

    def _read(self) -> None:
        self.turn.go_back_for(self._inputs)
        stored = [row.as_given() for row in archive.read(self.turn.memory.db, self.turn.branch)]
        self.earlier = self.turn.settings.visible(stored[:-1] if self._answers_again else stored)

    def save(self, output: Any) -> None:
        self._store([storable(reply) for reply in self.call.replies(output)])
        self.turn.release()
        self.turn.run_upkeep()

    async def asave(self, output: Any) -> None:
        await in_thread(self._store, [storable(reply) for reply in self.call.replies(output)])
        await self.turn.arelease()
        await self.turn.arun_upkeep()

    def _store(self, replies: list[BaseMessage]) -> None:
        turn = self.turn
        with turn.lease.confirmed(), turn.memory.db.transaction():
            if turn.rewound_to is not None:
                branches.make_live(turn.memory.db, turn.thread, turn.rewound_to)
            appending.append(turn.memory.db, turn.thread, [*self._inputs, *replies], True)
        turn.stored = True
        turn.release()
        if any(index.is_long(message.text) for message in (*self._inputs, *replies)):
            index.finish(turn.memory.db, turn.thread.scope)

    def grace(self) -> AbstractContextManager[None]:
        return self.turn.grace()

    @property
    def is_open(self) -> bool:
        return self.turn.is_open

    def close(self) -> None:
        self.turn.release()

    async def aclose(self) -> None:
        await self.turn.arelease()


class BudgetedExchange(ThreadExchange):
    """The chain's history is then the summary, the facts, recent turns and recalled excerpts."""

    def _read(self) -> None:
        turn = self.turn
        turn.shows_time = False  # The prompt and the input are the chain's own.
        turn.go_back_for(self._inputs)
        conversation = self._conversation([])
        frame = Frame(chain_tokens=self.call.prompt_tokens(turn.counter))
        recalled = turn.recall(conversation, frame)
        request = turn.fit(conversation, frame, recalled)
        self._fallbacks = Fallbacks(turn, conversation, frame, recalled, request)
        self._take_request()
        turn.begin_reply()

    def _conversation(self, replies: list[BaseMessage]) -> list[BaseMessage]:
        """As with the old wrapper, a message that is sent again is stored again."""
        window = self.turn.window
        return [*window.messages, *identified([*self._inputs, *replies], window.positions)]

    def _take_request(self) -> None:
        # The input may be the results of tool calls that an earlier call stored.
        current = self.turn.split(self._fallbacks.conversation)[1]
        begun = [message for message in current if message.id in self.turn.window.positions]
        begun = begun[:-1] if self._answers_again else begun
        self.earlier = [m.model_copy() for m in (*self._fallbacks.request.messages, *begun)]

    def shrink(self, error: Exception) -> bool:
        explained = failures.explain(error, GENERIC)
        if not (isinstance(explained, TooLongError) and self._fallbacks.fall_back(explained)):
            return False
        self._take_request()
        return True

    def _store(self, replies: list[BaseMessage]) -> None:
        self._fallbacks.succeeded()
        request = self._fallbacks.request
        report = (request.with_usage(replies[-1]) if replies else request).report
        self.turn.store(self._conversation(replies), report)
