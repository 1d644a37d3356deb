"""`memory.turn`: a turn whose caller asks the model."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, Self

from langchain_core.messages import BaseMessage, SystemMessage

from chatkeep.concurrency import in_thread
from chatkeep.errors import UsageError
from chatkeep.memory.explain import Explanation, from_report
from chatkeep.messages import identified, to_messages
from chatkeep.request.prompt import Frame, tool_schemas
from chatkeep.turn import current_turn
from chatkeep.turn.inputs import Source
from chatkeep.turn.turn import Turn


class DirectTurn:
    """Use it as `with memory.turn(...) as turn`, then call `request` and `commit`."""

    def __init__(self, turn: Turn, is_preview: bool) -> None:
        self._turn, self._is_preview = turn, is_preview
        self._entered = False
        self._replying = ExitStack()
        self._given: list[BaseMessage] | None = None  # To the first `request`,
        self._accepted: list[BaseMessage] = []  # and which of those are new.

    def __enter__(self) -> Self:
        self._enter_once()
        current_turn.enter(self._turn.read() if self._is_preview else self._turn.open())
        return self

    async def __aenter__(self) -> Self:
        self._enter_once()
        turn = self._turn
        current_turn.enter(await (in_thread(turn.read) if self._is_preview else turn.aopen()))
        return self

    def __exit__(self, *exception: object) -> None:
        current_turn.leave(self._turn)
        self._replying.close()
        self._turn.release()

    async def __aexit__(self, *exception: object) -> None:
        current_turn.leave(self._turn)
        self._replying.close()
        await self._turn.arelease()

    def request(
        self, messages: Any, *, system: str | SystemMessage | None = None, tools: Sequence[Any] = ()
    ) -> list[BaseMessage]:
        """What to send to the model, given this turn's messages so far. It writes nothing."""
        turn, new = self._turn, self._new(messages, Source.CLIENT)
        prompt = SystemMessage(system) if system and isinstance(system, str) else system
        before: list[BaseMessage] = [prompt] if isinstance(prompt, SystemMessage) else []
        if not (turn.request or self._is_preview):
            self._replying.enter_context(turn.settings.replying())
        turn.use(turn.settings, has_tools=bool(tools))
        frame = Frame(before, tools=tool_schemas(tools))
        return list(turn.prepare(turn.conversation(new), frame).messages)

    async def arequest(
        self, messages: Any, *, system: str | SystemMessage | None = None, tools: Sequence[Any] = ()
    ) -> list[BaseMessage]:
        return await self._turn.off_loop(
            partial(self.request, messages, system=system, tools=tools)
        )

    def commit(self, messages: Any) -> None:
        """Store this turn's messages, from the input to the reply, and free the thread."""
        self._commit(messages)
        self._turn.run_upkeep()

    async def acommit(self, messages: Any) -> None:
        await in_thread(self._commit, messages)
        await self._turn.arun_upkeep()

    def explain(self) -> Explanation | None:
        """The last `request`, part by part."""
        if (request := self._turn.request) is None:
            return None
        base = self._turn.base
        summary = base.notes["summary"] if "summary" in request.report else ""
        return from_report(base.db, base.thread, request.report, summary)

    def _commit(self, messages: Any) -> None:
        if self._is_preview:
            raise UsageError("A preview stores nothing. Leave out preview=True.")
        if not (new := self._new(messages, Source.VERBATIM)):
            raise UsageError("There are no messages. Give the new reply.")
        self._turn.answered(new[-1])
        self._turn.commit(self._turn.conversation(new))
        self._replying.close()
        self._turn.release()

    def _new(self, given: Any, source: Source) -> list[BaseMessage]:
        """Later calls repeat what the first was given, and add the tool steps and the reply."""
        turn, first = self._turn, self._given
        if not (turn.is_open or (self._is_preview and self._entered)):
            raise UsageError(
                "This turn is not open. Use it inside `with memory.turn(...) as turn`, and commit "
                "it only once."
            )
        messages = [] if given is None else to_messages(given)
        if not (messages or turn.replacing):
            raise UsageError("There are no messages. Give this turn's, starting with the input.")
        if not first or messages[: len(first)] != first:
            self._given, self._accepted = messages, identified(turn.accept(messages, source), ())
        return [*self._accepted, *messages[len(self._given or ()) :]]

    def _enter_once(self) -> None:
        if self._entered:
            raise UsageError("A turn can be opened only once. Call memory.turn(...) for the next.")
        self._entered = True
