"""Evidence in the request, on LoCoMo and BEAM."""

import argparse
from contextlib import ExitStack
from statistics import median

from benchmarks import data
from benchmarks.common import conclude, table
from benchmarks.evidence import last_messages, percent, plain_bm25, score, with_chatkeep
from benchmarks.static_vectors import StaticVectors

TARGETS = {
    ("LoCoMo", "chatkeep"): ("Held out", 92.5),
    ("LoCoMo", "with embeddings"): ("Held out", 92),
    ("BEAM", "chatkeep"): ("All", 65),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    data.add_arguments(parser)
    parser.add_argument("--embeddings", action="store_true", help="also with two embedders")
    parser.add_argument("--peers", action="store_true", help="also Mem0 and LangGraph's store")
    parser.add_argument("--postgres", action="store_true", help="also on a server of its own")
    parser.add_argument("--only", choices=["LoCoMo", "BEAM"])
    parser.add_argument("--part", choices=["Tuned on", "Held out"], help="leave out the other")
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
    wanted = [arguments.part] if arguments.part else ["Tuned on", "Held out"]
    with ExitStack() as stack:
        if arguments.postgres:
            from tests.support.servers import Postgres

            methods["on PostgreSQL"] = with_chatkeep(stack.enter_context(Postgres()).url())
        for name, conversations in data.both(arguments.data).items():
            cut = data.TUNED_ON[name]
            parts = {"Tuned on": conversations[:cut], "Held out": conversations[cut:]}
            for label, method in methods.items() if arguments.only in (name, None) else ():
                times: list[float] = []
                scores = {p: [score(method, talk, times) for talk in parts[p]] for p in wanted}
                found = {part: percent(some) for part, some in scores.items()}
                found["All"] = percent(one for some in scores.values() for one in some)
                shares = (f"{share}%" for share in found.values())
                rows.append((name, label, *shares, f"{median(times) * 1000:.0f}"))
                print(*rows[-1], flush=True)
                if (name, label) in TARGETS and not arguments.part:
                    part, least = TARGETS[name, label]
                    targets[f"{name}, {label}, {part.lower()}: {least}%"] = found[part] >= least
    table(("", "", *wanted, "All", "ms a query"), rows)
    conclude(targets)


if __name__ == "__main__":
    main()
