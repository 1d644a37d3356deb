"""One turn of many tool calls with long results, beside the stock ways to keep it in a budget."""

import gc
import random
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from langchain.agents import create_agent
from langchain.agents.middleware import (
    ClearToolUsesEdit,
    ContextEditingMiddleware,
    SummarizationMiddleware,
)
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import BaseTool, tool
from pydantic import Field

import chatkeep
from benchmarks.common import Bill, InstantModel, Prose, Replay, conclude, table

BUDGET = 32_000
CONFIG = {"configurable": {"thread_id": "t"}, "recursion_limit": 10_000}
TASK = "Read every file, and report."
DETAILS = 10


class Reader(InstantModel):
    """It calls the tool for each file in turn, and notes whether it saw the last one whole."""

    files: list[str]
    seen_whole: int = 0
    requests: list[Any] = Field(default_factory=list)

    def bind_tools(self, tools: Any, **options: Any) -> Self:
        return self

    def _answer(self, messages: list[BaseMessage]) -> ChatResult:
        done, reply = len(self.requests), AIMessage("Done.")
        self.requests.append(messages)
        if 0 < done <= len(self.files):
            self.seen_whole += messages[-1].content == self.files[done - 1]
        if done < len(self.files):
            reply = AIMessage(
                "", tool_calls=[{"name": "read", "args": {"n": done}, "id": f"c{done}"}]
            )
        return ChatResult(generations=[ChatGeneration(message=reply)])


Opened = tuple[Any, chatkeep.Memory | None]


def graph(model: Reader, keeper: Replay, read: BaseTool, path: Path) -> Opened:
    options: dict[str, Any] = {"memory_model": keeper, "budget": BUDGET, "max_tool_steps": 1000}
    chat = chatkeep.create_graph(model, tools=[read], db=path, **options)
    return chat, chat.memory


def middleware(model: Reader, keeper: Replay, read: BaseTool, path: Path) -> Opened:
    memory = chatkeep.Memory(path, memory_model=keeper, budget=BUDGET)
    return create_agent(model, [read], middleware=[memory.middleware()]), memory


def summarizing(model: Reader, keeper: Replay, read: BaseTool, path: Path) -> Opened:
    stock = SummarizationMiddleware(
        keeper, trigger=("tokens", BUDGET), keep=("tokens", BUDGET // 2)
    )
    return create_agent(model, [read], middleware=[stock]), None


def editing(model: Reader, keeper: Replay, read: BaseTool, path: Path) -> Opened:
    stock = ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=BUDGET)])
    return create_agent(model, [read], middleware=[stock]), None


@dataclass
class Result:
    seen_whole: int
    bill: float
    upkeep: float
    found: int  # Of the details, by a later question.
    step_ms: float
    step_bytes: float  # Stored, for each byte of a result.


def files_of(steps: int) -> list[str]:
    prose, sizes = Prose(steps), random.Random(steps)
    halves = (
        (prose(half), prose(half)) for half in (sizes.randint(1500, 12_500) for _ in range(steps))
    )
    return [f"{a} The code of vault v{n}x is {7000 + n}. {b}" for n, (a, b) in enumerate(halves)]


def measure(open_agent: Callable[..., Opened], files: list[str]) -> Result:
    @tool
    def read(n: int) -> str:
        """Read a file."""
        return files[n]

    model, keeper, bill = Reader(files=files), Replay(), Bill()
    with tempfile.TemporaryDirectory() as folder:
        agent, memory = open_agent(model, keeper, read, path := Path(folder, "db"))
        gc.collect()
        started = time.perf_counter()
        agent.invoke({"messages": [TASK]}, CONFIG)
        step_ms = 1000 * (time.perf_counter() - started) / len(files)
        for request in model.requests:
            bill.add(request)
        found = 0
        for n in range(0, len(files), len(files) // DETAILS) if memory else ():
            agent.invoke({"messages": [f"What is the code of vault v{n}x?"]}, CONFIG)
            found += any(f"v{n}x is {7000 + n}" in message.text for message in model.requests[-1])
        if memory:
            memory.summarize("t")
            memory.close()
        stored = path.stat().st_size / sum(map(len, files)) if memory else 0
    return Result(model.seen_whole, bill.strict, keeper.billed("strict"), found, step_ms, stored)


def main() -> None:
    warnings.simplefilter("ignore")
    agents = {
        "chatkeep's graph": graph,
        "memory.middleware()": middleware,
        "SummarizationMiddleware": summarizing,
        "ContextEditingMiddleware": editing,
    }
    for open_agent in agents.values():
        measure(open_agent, files_of(20))  # To warm the imports and caches.
    sets = {steps: files_of(steps) for steps in (60, 600)}
    results = {
        (name, n): measure(o, files) for n, files in sets.items() for name, o in agents.items()
    }
    table(
        ("", "Results", "Seen whole", "Bill, k", "Upkeep, k", "ms a step", "Bytes a byte"),
        (
            (
                name,
                n,
                r.seen_whole,
                f"{r.bill / 1e3:.0f}",
                f"{r.upkeep / 1e3:.0f}",
                f"{r.step_ms:.1f}",
                f"{r.step_bytes:.1f}",
            )
            for (name, n), r in results.items()
        ),
    )
    targets = {}
    for name in list(agents)[:2]:
        for steps in sets:
            result, stock = results[name, steps], results["SummarizationMiddleware", steps]
            share, label = result.bill / stock.bill, f"{name}, {steps} results"
            targets[f"{label}: each is seen whole"] = result.seen_whole == steps
            targets[f"{label}: at most 0.8 of the stock bill ({share:.2f})"] = share <= 0.8
            targets[f"{label}: old details are found ({result.found})"] = result.found == DETAILS
        few, many = (results[name, steps] for steps in sets)
        slower, larger = many.step_ms / few.step_ms, many.step_bytes / few.step_bytes
        targets[f"{name}: a step takes at most 1.5 times as long ({slower:.2f})"] = slower <= 1.5
        targets[f"{name}: and stores at most 1.5 times as much ({larger:.2f})"] = larger <= 1.5
    conclude(targets)


if __name__ == "__main__":
    main()
