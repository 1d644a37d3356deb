"""What must stay flat, or linear, at ten times the size. Also how long forgetting stalls others."""

import base64
import random
import sys
import tempfile
import threading
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from statistics import median

from langchain_core.messages import HumanMessage
from langchain_core.runnables import RunnableLambda

import chatkeep
from benchmarks.common import InstantModel, Prose, additions, conclude, table

prose = Prose(6)


def milliseconds(work: Callable[[], object]) -> float:
    """Of this process's CPU, which other programs and the disk do not disturb."""
    started = time.process_time()
    work()
    return 1000 * (time.process_time() - started)


def turn_ms(graph: chatkeep.ChatGraph) -> float:
    return median(
        milliseconds(lambda: graph.invoke(prose(), thread_id="t", user_id="u")) for _ in range(15)
    )


def values_of_a_fact(path: Path, count: int) -> float:
    def listing(request: list) -> str:
        words = [word.strip(".") for word in request[-1].text.split() if word[0] == "h"]
        return additions(("hobby", word) for word in words)

    with chatkeep.Memory(path, memory_model=RunnableLambda(listing)) as memory:
        memory.append("old", [f"I like h{n}x" for n in range(count)], "u")
        memory.summarize("old")
        if len(memory.facts(user_id="u")) != count:
            sys.exit("The facts were not all learned.")
    with chatkeep.create_graph(InstantModel(), db=path) as graph:
        return turn_ms(graph)


def forgetting_a_user(path: Path, count: int) -> float:
    with chatkeep.Memory(path) as memory:
        with memory.db.transaction():
            for n in range(count):
                memory.append(n, [(("user", "ai")[k % 2], prose()) for k in range(10)], "u")
        return milliseconds(lambda: memory.forget(user_id="u"))


def pasted_documents(path: Path, count: int) -> float:
    with chatkeep.create_graph(InstantModel(), db=path) as graph:
        for _ in range(count):
            graph.memory.append("t", [prose(100_000), ("ai", "Read.")], "u")
        graph.invoke("Thanks.", thread_id="t")
        graph.memory.catch_up()
        return turn_ms(graph)


def photos(path: Path, count: int) -> float:
    """The peak megabytes of a turn, with the upkeep that follows it."""
    url = "data:image/jpeg;base64," + base64.b64encode(random.randbytes(150_000)).decode()
    with chatkeep.create_graph(InstantModel(), db=path) as graph:
        for _ in range(count):
            photo = {"type": "image_url", "image_url": {"url": url}}
            said = HumanMessage([{"type": "text", "text": prose()}, photo])
            graph.memory.append("t", [said, ("ai", prose())], "u")
        tracemalloc.start()
        graph.invoke(prose(), thread_id="t")
        graph.memory.catch_up()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak / 1e6


def longest_wait(path: Path, work: Callable[[], object]) -> float:
    """The milliseconds of the slowest write to another thread while `work` runs."""
    waits = []
    with chatkeep.Memory(path) as other:
        worker = threading.Thread(target=work)
        worker.start()
        while worker.is_alive():
            started = time.perf_counter()
            other.append("bystander", ["Hello."])
            waits.append(1000 * (time.perf_counter() - started))
            time.sleep(0.005)
    return max(waits)


def a_huge_message(path: Path, count: int) -> float:
    text = "".join(map(chr, random.Random(0).choices(range(0x4E00, 0x5A00), k=count)))
    with chatkeep.Memory(path) as memory:
        return longest_wait(path, lambda: memory.append("t", [text]))


ROWS = [  # What grows, its measure, the smaller size, and the ratio allowed at ten times that.
    ("Values of one fact: ms a turn", values_of_a_fact, 1000, 1.5),
    ("A user's threads: ms to forget the user", forgetting_a_user, 200, 13),
    ("Pasted 100 KB documents: ms a turn", pasted_documents, 10, 1.5),
    ("Photos: peak MB of a turn and its upkeep", photos, 100, 1.5),
    ("Hanzi in one message: ms that another writer waits", a_huge_message, 100_000, 5),
]


def growth(folder: Path) -> dict[str, bool]:
    rows, targets = [], {}
    for name, measure, size, allowed in ROWS:
        small, large = (measure(folder / f"{measure.__name__}{n}.db", n) for n in (size, 10 * size))
        rows.append((name, f"{size:,}", f"{small:.1f}", f"{large:.1f}", f"{large / small:.2f}"))
        targets[f"{name}, at most {allowed} times"] = large <= allowed * small
    table(("", "Size", "At that size", "At ten times", "Ratio"), rows)
    return targets


def rewrite(folder: Path) -> dict[str, bool]:
    """The file is filled with copies of one thread, each with its index."""
    path, rows, copies = folder / "large.db", [], 0
    with chatkeep.Memory(path) as memory:
        memory.append("source", [prose(400) for _ in range(5000)])
        for megabytes in (100, 1000):
            while path.stat().st_size < megabytes * 1e6:
                memory.saver.copy_thread("source", str(copies := copies + 1))
            memory.append("doomed", [prose()])
            wait = longest_wait(path, lambda: memory.forget("doomed"))
            rows.append((f"{megabytes:,}", f"{wait / 1000:.1f}"))
    table(("File, MB", "Seconds that another writer waits for forget"), rows)
    return {}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        parts = {"growth": growth, "rewrite": rewrite}
        conclude(
            {k: v for name in sys.argv[1:] or parts for k, v in parts[name](Path(scratch)).items()}
        )
