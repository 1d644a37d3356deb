"""Work carried from one thread to the next: RealMemBench, replayed as real turns."""

import argparse
import ast
import json
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

from langchain_core.messages import HumanMessage

import chatkeep
from benchmarks import data
from benchmarks.common import Replay, conclude, table

BUDGET = 8000
BILLS_WITHOUT = (1057, 1353)  # Of each person under 0.2.0, which recalled little for a statement.


class Result(NamedTuple):
    first: list[float]  # For each opening message, the share of its gold threads that is quoted.
    later: list[float]
    bill: float  # Tokens a turn, by the loose rule.


def replay(person: list[dict[str, Any]]) -> Result:
    model, first, later, turns = Replay(), [], [], 0
    with chatkeep.create_graph(model, db=":memory:", budget=BUDGET, background=False) as graph:
        for thread in person:
            said, time = thread["messages"], {"created_at": f"{thread['date']}T12:00:00"}
            for number, (question, reply) in enumerate(zip(said[::2], said[1::2], strict=False)):
                model.question, model.reply = question["content"], reply["content"]
                message = HumanMessage(model.question, response_metadata=time)
                graph.invoke(message, thread_id=thread["id"], user_id="u")
                turns += 1
                if gold := set(ast.literal_eval(str(question.get("gold", [])))):
                    quoted = {q.thread_id for q in graph.memory.explain(thread["id"]).recalled}
                    (later if number else first).append(len(gold & quoted) / len(gold))
    return Result(first, later, model.replies.loose / turns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    data.add_arguments(parser)
    parser.add_argument("--tuning", action="store_true", help="leave out the held-out person")
    arguments = parser.parse_args()
    people = json.loads(Path(arguments.data, "realmem2.json").read_bytes())
    results = [replay(person) for person in people[: 1 if arguments.tuning else None]]
    rows, targets = [], {}
    for name, found, before in zip(("Tuned on", "Held out"), results, BILLS_WITHOUT, strict=False):
        shares = [mean(some) for some in (found.first + found.later, found.first, found.later)]
        rows.append((name, *(f"{share:.1%}" for share in shares), f"{found.bill:.0f}"))
        targets[f"{name}: 68% of the gold threads are quoted"] = shares[0] >= 0.68
        targets[f"{name}: the bill is at most 1.65 times 0.2.0's"] = found.bill <= 1.65 * before
    table(("", "Gold threads quoted", "First turns", "Later turns", "Billed tokens a turn"), rows)
    conclude(targets)


if __name__ == "__main__":
    main()
