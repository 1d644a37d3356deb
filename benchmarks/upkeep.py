"""Whether a slow memory model slows a turn. Each turn has a `user_id`, so each has upkeep."""

import random
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import mean

import chatkeep
from benchmarks.common import InstantModel, Prose, conclude, table

TURNS = 300
PAUSE = 0.03  # Between turns, so that one graph's upkeep is not timed as the other's turn.


def main() -> None:
    prose, order = Prose(2), random.Random(0)
    times: dict[float, list[float]] = {0: [], 2: []}
    with tempfile.TemporaryDirectory() as folder, ExitStack() as opened:
        graphs = {
            seconds: opened.enter_context(
                chatkeep.create_graph(
                    InstantModel(),
                    memory_model=InstantModel(seconds=seconds),
                    db=Path(folder, f"{seconds}.db"),
                )
            )
            for seconds in times
        }
        for _ in range(TURNS):
            text = prose()
            for seconds in order.sample(list(times), 2):
                started = time.perf_counter()
                graphs[seconds].invoke(text, thread_id="t", user_id="u")
                times[seconds].append(1000 * (time.perf_counter() - started))
                time.sleep(PAUSE)
    table(("Memory model, s", "ms a turn"), ((s, f"{mean(ms):.1f}") for s, ms in times.items()))
    ratio = mean(times[2]) / mean(times[0])
    conclude(
        {f"a 2 s memory model makes a turn at most 1.2 times as long ({ratio:.2f})": ratio <= 1.2}
    )


if __name__ == "__main__":
    main()
