"""Evidence in the request, on LoCoMo and BEAM."""

import argparse
from contextlib import ExitStack
from statistics import median

from benchmarks import data
from benchmarks.common import conclude, table
from benchmarks.evidence import last_messages, percent, plain_bm25, score, with_chatkeep
from benchmarks.static_vectors import StaticVectors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    data.add_arguments(parser)
    parser.add_argument("--embeddings", action="store_true", help="also with two embedders")
    parser.add_argument("--peers", action="store_true", help="also Mem0 and LangGraph's store")
    parser.add_argument("--postgres", action="store_true", help="also on a server of its own")
    parser.add_argument("--tuning", action="store_true", help="leave out the held-out chats")
    arguments = parser.parse_args()
    methods = {
        "Last messages": last_messages,
        "Plain BM25": plain_bm25,
        "chatkeep": with_chatkeep(),
    }
    if arguments.embeddings:
        methods["with embeddings"] = with_chatkeep(embeddings="local")
        methods["with static vectors"] = with_chatkeep(embeddings=StaticVectors())
    if arguments.peers:
        from benchmarks.stores import langgraph_store, mem0

        methods |= {
            "Mem0, retrieval only": mem0,
            "LangGraph's store, retrieval only": langgraph_store,
        }

    rows, targets = [], {}
    with ExitStack() as stack:
        if arguments.postgres:
            from tests.support.servers import Postgres

            methods["on PostgreSQL"] = with_chatkeep(stack.enter_context(Postgres()).url())
        for name, conversations in data.both(arguments.data).items():
            cut = data.TUNED_ON[name]
            parts = [conversations[:cut]] + [conversations[cut:]] * (not arguments.tuning)
            for label, method in methods.items():
                times: list[float] = []
                scores = [[score(method, talk, times) for talk in part] for part in parts]
                found = [*map(percent, scores), percent(s for part in scores for s in part)]
                milliseconds = f"{median(times) * 1000:.0f}"
                rows.append((name, label, *(f"{share}%" for share in found), milliseconds))
                if label == "chatkeep" and name == "LoCoMo" and not arguments.tuning:
                    targets["LoCoMo: 92.5% of the held-out chats' evidence"] = found[1] >= 92.5
                elif label == "chatkeep" and not arguments.tuning:
                    targets["BEAM: 65% of all five chats' evidence"] = found[2] >= 65
    table(("", "", "Tuned on", *["Held out"] * (not arguments.tuning), "All", "ms a query"), rows)
    conclude(targets)


if __name__ == "__main__":
    main()
