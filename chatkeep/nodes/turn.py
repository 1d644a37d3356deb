"""One run of the graph, as its nodes see it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, cast

from langchain_core.messages import BaseMessage, HumanMessage
from langchain_core.runnables import Runnable, RunnableConfig

from chatkeep.memory.facts import Finding
from chatkeep.nodes.agent import Agent
from chatkeep.nodes.state import State, Update
from chatkeep.request import quoting
from chatkeep.request.builder import Report
from chatkeep.request.prompt import Frame
from chatkeep.request.repair import split_turns
from chatkeep.request.window import PastTurn, Presenter
from chatkeep.steps import Steps, arun, run
from chatkeep.storage.database import Database
from chatkeep.storage.records import Branch, Thread

TURN_KEY = "__chatkeep_turn"  # LangGraph keeps keys with two underscores out of checkpoints.
_SILENCE = HumanMessage("")


@dataclass(frozen=True)
class Outcome:
    """What `commit` hands over, to be written in one transaction with the checkpoint."""

    messages: list[BaseMessage]  # The whole window, before anything was dropped from it.
    learned: list[Finding] = field(default_factory=list)
    report: Report | None = None


@dataclass
class Turn:
    agent: Agent
    branch: Branch
    chain_tokens: int | None = None
    outcome: Outcome | None = None
    paused: bool = False
    abandoned: bool = False
    history_refused: bool = False
    _frame: Frame | None = None
    _past: list[PastTurn] | None = None

    @property
    def thread(self) -> Thread:
        return self.branch.thread

    @property
    def db(self) -> Database:
        return self.agent.memory.db

    @property
    def presenter(self) -> Presenter:
        return self.agent.presenter(self.thread.name)

    def current(self, state: State) -> list[BaseMessage]:
        """The messages that are not stored yet or, when a run repeats a reply, the last turn."""
        messages, positions = state["messages"], state.get("positions", {})
        start = len(messages)
        while start and messages[start - 1].id not in positions:
            start -= 1
        if self.chain_tokens is None and not any(m.type == "human" for m in messages[start:]):
            unanswered = split_turns(messages[:start])[-1:]
            if unanswered and unanswered[0][-1].type == "human":
                start -= len(unanswered[0])
        return list(messages[start:])

    def said(self, state: State) -> BaseMessage:
        """The user's latest message."""
        inputs = (message for message in reversed(self.current(state)) if message.type == "human")
        return next(inputs, _SILENCE)

    def past(self, state: State) -> list[PastTurn]:
        """The window's earlier turns. They do not change during a run, so they are sized once."""
        if self._past is None:
            messages = state["messages"]
            self._past = self.presenter.past(
                messages[: len(messages) - len(self.current(state))],
                state.get("positions", {}),
                self.agent.shares.old_tool_result,
            )
        return self._past

    def frame(self, state: State) -> Frame:
        if self._frame is None:
            self._frame = self.agent.prompt.frame(state.get("fields") or {}, self.said(state))
        return self._frame

    def standing_tokens(self, state: State) -> int:
        """What every request starts with: the prompt, the tools and the summary."""
        agent, counter = self.agent, self.agent.gauge.counter
        prompt = counter.messages(self.frame(state).before) + (self.chain_tokens or 0)
        summary = min(counter.text(state.get("summary", "")), agent.shares.summary)
        return prompt + agent.tool_tokens + summary

    def window_limit(self, state: State) -> int:
        facts = quoting.fact_list(state["recalled"].facts) if "recalled" in state else ""
        shares = self.agent.shares
        fact_tokens = min(self.agent.gauge.counter.text(facts), shares.facts)
        return shares.window(self.standing_tokens(state) + fact_tokens)

    def resize(self) -> None:
        self._past = None


def turn_of(config: RunnableConfig) -> Turn:
    return cast(Turn, config["configurable"][TURN_KEY])


NodeFunction = Callable[[State, Turn, RunnableConfig], Steps[Update] | Update]


class Node(Runnable[State, Update]):
    """One function as both the sync and the async form of a node."""

    def __init__(self, function: NodeFunction) -> None:
        self.function = function

    def invoke(self, input: State, config: RunnableConfig | None = None, **kwargs: Any) -> Update:
        return run(self._steps(input, config or {}))

    async def ainvoke(
        self, input: State, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Update:
        return await arun(self._steps(input, config or {}))

    def _steps(self, state: State, config: RunnableConfig) -> Steps[Update]:
        result = self.function(state, turn_of(config), config)
        return result if isinstance(result, dict) else (yield from result)
