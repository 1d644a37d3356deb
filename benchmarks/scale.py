"""Whether a turn slows down on a huge thread or in a crowded file, and how importing scales."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean

from langchain_core.messages import AIMessage, HumanMessage

import chatkeep
from benchmarks.common import InstantModel, Prose, conclude, table


def filled(path: Path, messages: int, other_threads: int = 0) -> chatkeep.ChatGraph:
    prose = Prose(3)
    graph = chatkeep.create_graph(InstantModel(), db=path, budget=8000)
    sizes = [("t", 2000)] * (messages // 2000) + [(str(n), 20) for n in range(other_threads)]
    for thread_id, size in sizes:
        graph.memory.append(
            thread_id, [(HumanMessage, AIMessage)[n % 2](prose()) for n in range(size)]
        )
    return graph


def turn_times(folder: Path) -> dict[str, bool]:
    graphs = {
        "2,000 messages": filled(folder / "small.db", 2000),
        "200,000 messages": filled(folder / "huge.db", 200_000),
        "2,000 messages, 5,000 other threads": filled(folder / "crowded.db", 2000, 5000),
    }
    prose = Prose(4)
    times: dict[str, list[float]] = {name: [] for name in graphs}
    for _ in range(150):
        text = prose()
        for name, graph in graphs.items():
            started = time.perf_counter()
            graph.invoke(text, thread_id="t")
            times[name].append(1000 * (time.perf_counter() - started))
    small, huge, crowded = (mean(some) for some in times.values())
    table(
        ("Thread", "First turn, ms", "Mean of 150, ms", "Ratio"),
        (
            (name, f"{t[0]:.0f}", f"{mean(t):.1f}", f"{mean(t) / small:.2f}")
            for name, t in times.items()
        ),
    )
    return {
        "200,000 messages take at most 3 times 2,000": huge <= 3 * small,
        "5,000 other threads at most double a turn": crowded <= 2 * small,
    }


def imported(folder: Path, messages: int, threads: int) -> tuple[float, float]:
    """The seconds and the peak megabytes of `chatkeep import`, on interleaved threads."""
    prose, source, target = Prose(5), folder / "source.jsonl", folder / "imported.db"
    with source.open("w") as file:
        for n in range(messages):
            role = ("user", "assistant")[n % 2]
            print(
                json.dumps({"session_id": n // 2 % threads, "role": role, "content": prose()}),
                file=file,
            )
    started = time.perf_counter()
    command = [sys.executable, "-m", "chatkeep", "import", source, "--db", target]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("The import failed.")
    target.unlink()
    return time.perf_counter() - started, usage.ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e3
    )


def import_times(folder: Path) -> dict[str, bool]:
    rows, targets = [], {}
    for shape, threads in (("threads of 100", lambda n: n // 100), ("one thread", lambda n: 1)):
        results = {n: imported(folder, n, threads(n)) for n in (100_000, 1_000_000)}
        rows += [
            (f"{n:,} in {shape}", f"{s:.0f}", f"{n / s:,.0f}", f"{mb:.0f}")
            for n, (s, mb) in results.items()
        ]
        (short, little), (long, much) = results.values()
        targets[f"{shape}: ten times the messages, at most 13 times as long"] = long <= 13 * short
        targets[f"{shape}: and at most 1.3 times the memory"] = much <= 1.3 * little
    table(("Messages", "Seconds", "Messages a second", "Peak MB"), rows)
    return targets


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        parts = {"import": import_times, "turns": turn_times}
        conclude(
            {k: v for name in sys.argv[1:] or parts for k, v in parts[name](Path(scratch)).items()}
        )
