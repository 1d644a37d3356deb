"""The bill of long chats by a user who has facts, under two rules of prompt caching."""

import argparse
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langgraph.checkpoint.memory import InMemorySaver

import chatkeep
from benchmarks import data
from benchmarks.common import FACTS, STATED, Replay, conclude, table

CONFIG = {"configurable": {"thread_id": "t", "user_id": "u"}}
Exchanges = Sequence[tuple[str, str]]


def chat(runnable: Any, model: Replay, exchanges: Exchanges) -> None:
    for number, (question, model.reply) in enumerate(exchanges):
        model.question = STATED[number // 5] if number in (0, 5, 10) else question
        runnable.invoke({"messages": [model.question]}, CONFIG, durability="exit")


def ours(exchanges: Exchanges, budget: int) -> Replay:
    model = Replay()
    with (
        tempfile.TemporaryDirectory() as folder,
        chatkeep.create_graph(
            model, db=Path(folder, "db"), budget=budget, background=False
        ) as graph,
    ):
        chat(graph, model, exchanges)
        assert {fact.value for fact in graph.memory.facts(user_id="u")} == set(FACTS.values())
    return model


def stock(exchanges: Exchanges, middleware: Callable[[Replay], list[Any]]) -> Replay:
    model = Replay()
    agent = create_agent(model, middleware=middleware(model), checkpointer=InMemorySaver())
    chat(agent, model, exchanges)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    data.add_arguments(parser)
    texts = data.locomo_texts(parser.parse_args().data)
    warnings.simplefilter("ignore")
    short = [(texts[2 * n], " ".join(texts[200 + 6 * n : 206 + 6 * n])) for n in range(100)]
    long = [(texts[2 * n], texts[2 * n + 1]) for n in range(1000)]
    runs = {
        "100 turns at 32,000: chatkeep": ours(short, 32_000),
        "100 turns: plain create_agent": stock(short, lambda model: []),
        "1,000 turns at 8,000: chatkeep": ours(long, 8000),
        "1,000 turns: SummarizationMiddleware": stock(
            long, lambda model: [SummarizationMiddleware(model, trigger=("tokens", 8000))]
        ),
    }
    table(
        (
            "Thousands of tokens",
            "Replies, loose",
            "Replies, strict",
            "Upkeep, loose",
            "Upkeep, strict",
        ),
        (
            (name, *(f"{n / 1000:.0f}" for b in (m.replies, m.upkeep) for n in (b.loose, b.strict)))
            for name, m in runs.items()
        ),
    )
    brief, plain, lasting, summarizing = runs.values()
    share = brief.replies.strict / plain.replies.strict
    targets = {f"100 turns bill at most 1.25 of the plain agent ({share:.2f})": share <= 1.25}
    for rule in ("loose", "strict"):
        share = getattr(lasting.replies, rule) / getattr(summarizing.replies, rule)
        whole = lasting.billed(rule) / summarizing.billed(rule)
        figures = f"{share:.2f}, and {whole:.2f} with upkeep"
        targets[f"1,000 turns bill at most 1.3 by the {rule} rule ({figures})"] = share <= 1.3
    conclude(targets)


if __name__ == "__main__":
    main()
