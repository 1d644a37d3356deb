"""Evidence in the request, on LoCoMo and BEAM."""

import argparse
from contextlib import ExitStack

from benchmarks import data
from benchmarks.common import conclude, table
from benchmarks.evidence import last_messages, percent, plain_bm25, score, with_chatkeep

TARGETS = {("LoCoMo", "chatkeep"): 90, ("LoCoMo", "with embeddings"): 92, ("BEAM", "chatkeep"): 58}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    data.add_arguments(parser)
    parser.add_argument("--embeddings", action="store_true", help='also with embeddings="local"')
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

    rows, targets = [], {}
    with ExitStack() as stack:
        if arguments.postgres:
            from tests.support.servers import Postgres

            methods["on PostgreSQL"] = with_chatkeep(stack.enter_context(Postgres()).url())
        for name, conversations in data.both(arguments.data).items():
            cut = data.TUNED_ON[name]
            parts = [conversations[:cut]] + [conversations[cut:]] * (not arguments.tuning)
            for label, method in methods.items():
                found = [percent(score(method, talk) for talk in part) for part in parts]
                rows.append((name, label, *(f"{share}%" for share in found)))
                if (least := TARGETS.get((name, label))) and not arguments.tuning:
                    targets[f"{name}, {label}: {least}% held out"] = found[1] >= least
    table(("", "", "Tuned on", "Held out"), rows)
    conclude(targets)


if __name__ == "__main__":
    main()
