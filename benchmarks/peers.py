"""Turn time, file size and the bill beside the alternatives, replaying LoCoMo as one long chat."""

import argparse
import asyncio
import gc
import random
import sqlite3
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mean

from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.runnables.history import RunnableWithMessageHistory
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from sqlalchemy import create_engine

import chatkeep
from benchmarks import data
from benchmarks.common import InstantModel, Replay, conclude, table

BUDGET = 8000
CONFIG = {"configurable": {"thread_id": "t", "session_id": "t"}}
Opened = tuple[Callable[[str], object], Callable[[], None]]  # Run a turn; close the file.


def ours(model: InstantModel, path: Path) -> Opened:
    graph = chatkeep.create_graph(model, db=path, budget=BUDGET)
    return lambda text: graph.invoke(text, CONFIG), graph.close


def our_middleware(model: InstantModel, path: Path) -> Opened:
    memory = chatkeep.Memory(path, budget=BUDGET)
    agent = create_agent(model, middleware=[memory.middleware()])
    return lambda text: agent.invoke({"messages": [text]}, CONFIG), memory.close


def our_middleware_and_saver(model: InstantModel, path: Path) -> Opened:
    memory = chatkeep.Memory(path, budget=BUDGET)
    agent = create_agent(model, middleware=[memory.middleware()], checkpointer=memory.checkpointer)
    return lambda text: agent.invoke({"messages": [text]}, CONFIG), memory.close


def middleware(model: InstantModel, path: Path) -> Opened:
    connection = sqlite3.connect(path, check_same_thread=False)
    summaries = SummarizationMiddleware(model, trigger=("tokens", BUDGET))
    agent = create_agent(model, middleware=[summaries], checkpointer=SqliteSaver(connection))
    return lambda text: agent.invoke({"messages": [text]}, CONFIG), connection.close


def stock_graph(model: InstantModel, path: Path) -> Opened:
    connection = sqlite3.connect(path, check_same_thread=False)
    builder = StateGraph(MessagesState)
    builder.add_node("respond", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph = builder.add_edge(START, "respond").compile(SqliteSaver(connection))
    return lambda text: graph.invoke({"messages": [text]}, CONFIG), connection.close


def old_wrapper(model: InstantModel, path: Path) -> Opened:
    from langchain_community.chat_message_histories import SQLChatMessageHistory

    engine = create_engine(f"sqlite:///{path}")
    history = SQLChatMessageHistory("t", connection=engine)
    chain = RunnableWithMessageHistory(model, lambda session_id: history)
    return lambda text: chain.invoke(text, CONFIG), engine.dispose


@dataclass
class Run:
    name: str
    open: Callable[[InstantModel, Path], Opened]
    share: float = 1  # Of the turns. One peer's file grows with their square.
    model: Replay = field(default_factory=Replay)
    times: list[float] = field(default_factory=list)
    sizes: list[float] = field(default_factory=list)
    megabytes: float = 0

    @property
    def last_ms(self) -> float:
        return mean(self.times[-200:])  # Long enough to take in several summaries.


def measure(runs: list[Run], turns: int, folder: Path, texts: list[str]) -> None:
    paths = [folder / f"{run.open.__name__}.db" for run in runs]
    opened = [run.open(run.model, path) for run, path in zip(runs, paths, strict=True)]
    entrants, order = list(zip(runs, paths, opened, strict=True)), random.Random(0)
    gc.freeze()  # Or a collection over every imported module lands on whoever happens to be next.
    for turn in range(turns):
        text, reply = texts[2 * turn : 2 * turn + 2]
        order.shuffle(entrants)  # Whoever follows a slow peer starts with cold caches.
        for run, path, (invoke, _) in entrants:
            if turn < turns * run.share:
                run.model.question, run.model.reply = text, reply
                started = time.perf_counter()
                invoke(text)
                run.times.append(1000 * (time.perf_counter() - started))
                run.sizes.append(path.stat().st_size / 1e6)
    for run, path, (_, close) in zip(runs, paths, opened, strict=True):
        close()
        run.megabytes = path.stat().st_size / 1e6


async def concurrent_seconds(path: Path) -> float:
    with chatkeep.create_graph(InstantModel(seconds=1), db=path) as graph:
        started = time.perf_counter()
        await asyncio.gather(*(graph.ainvoke("Hello.", thread_id=n) for n in range(100)))
        return time.perf_counter() - started


def plot(runs: list[Run], target: str) -> None:
    from matplotlib import pyplot

    figure, (times, sizes) = pyplot.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
    for run in runs:
        ends = range(50, len(run.times) + 1, 10)
        times.plot(ends, [mean(run.times[end - 50 : end]) for end in ends], label=run.name)
        sizes.plot(ends, [max(run.sizes[end - 1], 0.05) for end in ends])
    times.set(xlabel="Turn", ylabel="ms a turn (mean of 50)", yscale="log")
    sizes.set(xlabel="Turn", ylabel="File, MB", yscale="log")
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=9)
    figure.savefig(target, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    data.add_arguments(parser)
    parser.add_argument("--turns", type=int, default=1000)
    parser.add_argument("--quick", action="store_true", help="leave out the two slow peers")
    parser.add_argument("--plot", metavar="PNG")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    graph, agent, stock = runs = [
        Run("chatkeep", ours),
        Run("memory.middleware()", our_middleware),
        Run("SummarizationMiddleware", middleware),
    ]
    runs.insert(2, Run("memory.middleware() + its checkpointer", our_middleware_and_saver))
    if not arguments.quick:
        runs += [
            Run("MessagesState + SqliteSaver", stock_graph, 0.5),
            Run("RunnableWithMessageHistory + SQL", old_wrapper),
        ]
    with tempfile.TemporaryDirectory() as folder:
        measure(runs, arguments.turns, Path(folder), data.locomo_texts(arguments.data))
        seconds = asyncio.run(concurrent_seconds(Path(folder, "concurrent.db")))
    table(
        ("", "Turns", "ms a turn at the end", "File, MB", "Model calls", "Billed tokens, millions"),
        (
            (
                r.name,
                len(r.times),
                f"{r.last_ms:.1f}",
                f"{r.megabytes:.1f}",
                r.model.calls,
                f"{r.model.billed('loose') / 1e6:.2f}",
            )
            for r in runs
        ),
    )
    if arguments.plot:
        plot(runs, arguments.plot)
    time_share, bill = (
        graph.last_ms / stock.last_ms,
        graph.model.billed("loose") / stock.model.billed("loose"),
    )
    agent_share = agent.last_ms / stock.last_ms
    conclude(
        {
            f"a turn takes at most 0.85 of the stock time ({time_share:.2f})": time_share <= 0.85,
            f"the bill is at most 1.5 times the stock one ({bill:.2f})": bill <= 1.5,
            "the closed file is at most 3 MB": graph.megabytes <= 3,
            "at most 1.1 model calls a turn": graph.model.calls <= 1.1 * arguments.turns,
            f"our middleware is no slower ({agent_share:.2f})": agent_share <= 1,
            "its file is at most a twentieth": agent.megabytes <= stock.megabytes / 20,
            f"100 conversations at once take at most 5 model calls' time ({seconds:.1f})": seconds
            <= 5,
        }
    )


if __name__ == "__main__":
    main()
