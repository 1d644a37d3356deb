"""Throughput on PostgreSQL with 1, 2 and 4 worker processes, beside the stock saver."""

import argparse
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from statistics import quantiles
from typing import Any

import psycopg
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langgraph.checkpoint.postgres import PostgresSaver

import chatkeep
from benchmarks.common import InstantModel, Prose, conclude, table
from tests.support.servers import Postgres

THREADS = 1000
BUDGET = 8000


def ours(url: str) -> Any:
    return chatkeep.create_graph(InstantModel(), db=url, budget=BUDGET)


def stock(url: str) -> Any:
    model = InstantModel()
    saver = PostgresSaver(
        psycopg.connect(
            url, autocommit=True, prepare_threshold=0, row_factory=psycopg.rows.dict_row
        )
    )
    saver.setup()
    summaries = SummarizationMiddleware(model, trigger=("tokens", BUDGET))
    return create_agent(model, middleware=[summaries], checkpointer=saver)


def work(
    make: Callable[[str], Any], url: str, threads: range, rounds: int, ready: Any
) -> list[tuple[float, float]]:
    graph, prose, spans = make(url), Prose(threads.start), []
    ready.wait()
    for thread in [*threads] * rounds:
        started = time.time()
        graph.invoke({"messages": [prose()]}, {"configurable": {"thread_id": str(thread)}})
        spans.append((started, time.time()))
    return spans


def measure(make: Callable[[str], Any], url: str, workers: int, rounds: int) -> tuple[float, float]:
    """Turns a second, and the 99th percentile in milliseconds."""
    make(url)  # The stock saver's setup is not safe to run in parallel.
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(workers, context) as pool:
        ready = manager.Barrier(workers)
        shares = [range(n, THREADS, workers) for n in range(workers)]
        jobs = [pool.submit(work, make, url, share, rounds, ready) for share in shares]
        spans = [span for job in jobs for span in job.result()]
    seconds = max(end for _, end in spans) - min(start for start, _ in spans)
    return len(spans) / seconds, 1000 * quantiles([end - start for start, end in spans], n=100)[98]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="turns on each thread")
    rounds = parser.parse_args().rounds
    with Postgres() as server:
        results = {
            workers: [
                measure(make, server.new_database(), workers, rounds) for make in (ours, stock)
            ]
            for workers in (1, 2, 4)
        }
    table(
        ("Workers", "chatkeep, turns/s", "p99, ms", "Stock, turns/s", "p99, ms"),
        (
            (n, *(f"{figure:.0f}" for side in both for figure in side))
            for n, both in results.items()
        ),
    )
    conclude(
        {
            f"{n} workers: at least the stock throughput": a[0] >= b[0]
            for n, (a, b) in results.items()
        }
    )


if __name__ == "__main__":
    main()
