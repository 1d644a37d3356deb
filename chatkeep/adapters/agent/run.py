"""One run of a `create_agent` agent. It holds the thread only while it writes to it."""

from collections.abc import Sequence
from typing import Any, TypedDict
from uuid import uuid4

from langchain_core.messages import BaseMessage

from chatkeep.memory.settings import Settings
from chatkeep.messages import identified, last_input, to_messages
from chatkeep.request.builder import Recalled
from chatkeep.request.prompt import Frame
from chatkeep.storage import threads
from chatkeep.storage.records import Thread
from chatkeep.turn import hosts
from chatkeep.turn.inputs import as_reminder, is_reminder
from chatkeep.turn.retries import Fallbacks
from chatkeep.turn.turn import Turn


class Progress(TypedDict):
    """What the agent's state keeps of a run, so that another process can resume it. No text."""

    run: str
    inputs: list[str]  # The ids of this turn's input.
    seen: str | None  # The id of the last message that the run began or, later, ended with.
    erasures: str
    rewound_to: int | None  # The stored message that this turn follows, if that is not the last.
    delegated: bool  # It serves another agent's turn, so it reads memory and stores nothing.
    answered: bool
    finished: bool


def known_count(messages: Sequence[BaseMessage], previous: Progress | None) -> int | None:
    """How many of the agent's messages belong to earlier runs, if its state can tell."""
    count = _position_after(messages, previous["seen"]) if previous else None
    if previous and count is not None and not previous["finished"]:  # Pass over its tool steps.
        while count < len(messages) and messages[count].type in ("ai", "tool"):
            count += 1
    return count


def _position_after(messages: Sequence[BaseMessage], uid: str | None) -> int | None:
    return next((i for i in range(len(messages), 0, -1) if messages[i - 1].id == uid), None)


class AgentTurn:
    progress: Progress

    def __init__(self, turn: Turn) -> None:
        self.turn, self.db = turn, turn.memory.db
        self.fallbacks: Fallbacks | None = None  # Those of the last request.
        self._recalled: tuple[Any, Recalled] | None = None

    def read(self, delegated: bool) -> None:
        thread = threads.for_user(self.db, self.turn.thread_id, self.turn.user_id)
        if delegated:
            thread = Thread(
                thread.name, scope=thread.scope, user_id=thread.user_id, erasures=thread.erasures
            )
        self.turn.read(thread)

    def begin(
        self, messages: Sequence[BaseMessage], inputs: list[BaseMessage], delegated: bool
    ) -> None:
        if not delegated:
            hosts.go_back(self.turn, messages, inputs)
        self.progress = Progress(
            run=uuid4().hex,
            inputs=[str(message.id) for message in inputs],
            seen=messages[-1].id if messages else None,
            erasures=hosts.erasures(self.db, self.turn.thread),
            rewound_to=self.turn.rewound_to,
            delegated=delegated,
            answered=False,
            finished=False,
        )

    def own(self, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
        """This turn's messages, as the agent's state has them now."""
        inputs, seen = set(self.progress["inputs"]), self.progress["seen"]
        if (count := _position_after(messages, seen) if seen else 0) is None:
            return hosts.last_input(messages)  # Other middleware has rewritten the list.
        opening = [as_reminder(m) for m in messages[:count] if m.type == "system"]
        overtaken = [as_reminder(m) for m in messages[:count][-1:] if m.type == "human"]
        begun = [m for m in (*opening, *messages[:count], *overtaken) if m.id in inputs]
        return [*begun, *messages[count:]]

    def check(self) -> None:
        thread = threads.for_user(self.db, self.turn.thread_id, self.turn.user_id)
        hosts.refuse_if_erased(self.db, thread, self.progress["erasures"])

    def prepare(
        self, settings: Settings, frame: Frame, state: list[BaseMessage], asked: list[BaseMessage]
    ) -> Fallbacks:
        """`asked` is the `state`'s messages, as other middleware may have changed them."""
        self.check()
        turn, own = self.turn, self.own(state)
        turn.use(settings, bool(frame.tools))
        if self.fallbacks is None or self.fallbacks.frame != frame:
            turn.loop = None
        earlier = {message.id for message in state} - {message.id for message in own}
        current = [*filter(is_reminder, own), *(m for m in asked if m.id not in earlier)]
        stored = turn.window.positions
        conversation = turn.conversation(identified(to_messages(current), stored))
        said = last_input(conversation).content
        if self._recalled is None or self._recalled[0] != said:  # Once for a whole tool loop.
            self._recalled = said, turn.recall(conversation, frame)
        recalled = self._recalled[1]
        request = turn.fit(conversation, frame, recalled)
        self.fallbacks = Fallbacks(turn, conversation, frame, recalled, request)
        return self.fallbacks

    def answered(self, fallbacks: Fallbacks, reply: BaseMessage) -> None:
        fallbacks.succeeded()
        fallbacks.request = fallbacks.request.with_usage(reply)
        self.turn.gauge.calibrate(fallbacks.request.messages, reply, fallbacks.frame.tools)

    def failed(self, messages: Sequence[BaseMessage]) -> None:
        if not self.progress["delegated"]:
            hosts.drop(self.db, self.turn.thread_id, self.own(messages))
            if not self.turn.thread.id and self.turn.thread.user_id is not None:
                threads.reserve(self.db, self.turn.thread)

    def carry_over(self, thread: Thread) -> Thread:
        """Prepare the row, which has been read again under the lock, for this turn's commit."""
        hosts.refuse_if_erased(self.db, thread, self.progress["erasures"])
        read = self.turn.thread
        if read.settled_at > thread.settled_at:
            thread.settled_at, thread.settled_facts = read.settled_at, read.settled_facts
        thread.host_erasures = self.progress["erasures"]
        return thread

    def store(self, messages: Sequence[BaseMessage]) -> None:
        """A concurrent run that shared the agent's checkpoint may have stored our input already."""
        turn = self.turn
        new = [m for m in to_messages(self.own(messages)) if m.id not in turn.window.positions]
        report = self.fallbacks.request.report if self.fallbacks else None
        turn.store(turn.conversation(identified(new, ())), report)
