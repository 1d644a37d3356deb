"""The history's side of one call of a chain: give the earlier messages, then take the new ones."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from chatkeep.adapters.history.chain_call import ChainCall
from chatkeep.adapters.history.chat_history import ChatHistory
from chatkeep.concurrency import in_thread
from chatkeep.messages import storable, to_messages
from chatkeep.request.prompt import Frame
from chatkeep.turn.current_turn import TURN_KEY
from chatkeep.turn.inputs import Source
from chatkeep.turn.turn import Turn


class Exchange:
    """With the app's own history object, as the old wrapper did it."""

    def __init__(self, history: Any, call: ChainCall) -> None:
        self.history, self.call = history, call
        self.configurable = {"message_history": history}

    def open(self) -> None:
        self._earlier = list(self.history.messages)

    async def aopen(self) -> None:
        self._earlier = list(await self.history.aget_messages())

    def attempt(self, may_retry: Callable[[], bool] = lambda: True) -> AbstractContextManager[Any]:
        """Gives the chain's input. If it swallows an error, call the chain again."""
        return nullcontext(self.call.fed(self._earlier))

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


class ThreadExchange(Exchange):
    """With a chatkeep thread, which is held from the reading to the saving."""

    history: ChatHistory

    def __init__(self, history: ChatHistory, call: ChainCall, turn: Turn, again: bool) -> None:
        """To answer `again`, the chain is given a question that the thread has already."""
        super().__init__(history, call)
        self.turn = self.configurable[TURN_KEY] = turn
        self._new = [] if again else to_messages(call.inputs)

    def open(self) -> None:
        self.turn.open(self.history.bringing_over())
        self._prepare()

    async def aopen(self) -> None:
        await self.turn.aopen(self.history.bringing_over(asyncio.get_running_loop()))
        await self.turn.off_loop(self._prepare)

    def _prepare(self) -> None:
        turn = self.turn
        self._new = turn.accept(self._new, Source.VERBATIM)
        frame = Frame(chain_tokens=self.call.prompt_tokens(turn.base.presenter.counter))
        turn.prepare(turn.conversation(self._new), frame)

    @contextmanager
    def attempt(self, may_retry: Callable[[], bool] = lambda: True) -> Iterator[Any]:
        with self.turn.asking(may_retry) as history:
            has_question = self.call.inputs and not self._new
            earlier = history[:-1] if has_question else history
            yield self.call.fed([message.model_copy() for message in earlier])

    def save(self, output: Any) -> None:
        self._commit(output)
        self.turn.run_upkeep()

    async def asave(self, output: Any) -> None:
        await in_thread(self._commit, output)
        await self.turn.arun_upkeep()

    def _commit(self, output: Any) -> None:
        turn, replies = self.turn, list(map(storable, self.call.replies(output)))
        if replies:
            turn.answered(replies[-1])
        turn.commit(turn.conversation([*self._new, *replies]))
        turn.release()

    def grace(self) -> AbstractContextManager[None]:
        return self.turn.grace()

    @property
    def is_open(self) -> bool:
        return self.turn.is_open

    def close(self) -> None:
        self.turn.release()

    async def aclose(self) -> None:
        await self.turn.arelease()
