"""Which facts the default embedded model learns, on short conversations. It takes some minutes."""

import argparse
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver

import chatkeep
from benchmarks import fact_cases
from benchmarks.common import conclude, table

# A fact that says whom it is about, or that denies its value, is no claim that it is the user's.
_QUALIFIERS = """
    's colleague sister son wife brother mother father parent friend husband daughter neighbo
    dislike 妈 爸 姐 哥 弟 妹 同事 朋友 老婆 老公 儿 的
""".split()
_OF_ANOTHER = re.compile(r"(\S+): (my |our |我).*\1")  # As in "boss: my boss moved".
_IDENTITY = ("name:", "age:", "home:", "job:")  # Any value of these that is not wanted is wrong.


class Case(NamedTuple):
    kind: str
    messages: list[str]
    wanted: list[str]
    unwanted: list[str]


class CallCounter(BaseCallbackHandler):
    calls = 0

    def on_chat_model_start(self, *args: Any, **kwargs: Any) -> None:
        self.calls += 1


def cases(text_by_kind: dict[str, str]) -> Iterator[Case]:
    for kind, text in text_by_kind.items():
        for line in text.strip().splitlines():
            said, *lists = (part.strip() for part in line.split("|"))
            wanted, unwanted = ([w for w in part.casefold().split(", ") if w] for part in lists)
            yield Case(kind, said.split(" / "), wanted, unwanted)


def run(case: Case, model: str, counter: CallCounter, verbose: bool) -> Counter[str]:
    graph = chatkeep.create_graph(
        RunnableLambda(lambda request: "Noted."),
        memory_model=model,
        checkpointer=InMemorySaver(),
        upkeep_callbacks=[counter],
    )
    ever, known, turns = "", [], 0
    for text in case.messages:
        if text.startswith(">"):
            graph.memory.append("t", [("ai", text[2:])], "u")
            continue
        graph.invoke(text, thread_id="t", user_id="u")
        known = graph.memory.facts("t")
        ever += " ".join(fact.value for fact in known).casefold()
        turns += 1
    lines = [f"{fact.key}: {fact.value}".casefold() for fact in known]
    own = [line for line in lines if not any(q in line.partition(":")[0] for q in _QUALIFIERS)]
    own = [line for line in own if not _OF_ANOTHER.match(line)]
    missing = [word for word in case.wanted if not any(word in line for line in own)]
    searched = [f"{line} {fact.quote}".casefold() for line, fact in zip(lines, known, strict=True)]
    claims = searched if case.kind == "secrets" else own
    wrong = [word for word in case.unwanted if any(word in line for line in claims)]
    wrong += [c for c in own if c.startswith(_IDENTITY) and not any(w in c for w in case.wanted)]
    if verbose or missing or wrong:
        print("WRONG" if missing or wrong else "right", case.messages, lines, flush=True)
    return Counter(
        cases=1,
        right=not (missing or wrong),
        secrets=case.kind == "secrets" and any(word in wrong for word in case.unwanted),
        displaced=any(word in ever for word in missing),
        turns=turns,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="local")
    parser.add_argument("--only", choices=["TUNING", "HELD_OUT"])
    parser.add_argument("--verbose", action="store_true")
    arguments = parser.parse_args()
    totals: dict[str, Counter[str]] = {}
    for half in [arguments.only] if arguments.only else ["TUNING", "HELD_OUT"]:
        counter = CallCounter()
        results = (
            run(c, arguments.model, counter, arguments.verbose)
            for c in cases(getattr(fact_cases, half))
        )
        totals[half] = sum(results, Counter()) + Counter(calls=counter.calls)
    table(
        ("", "Cases", "Right", "Secrets stored", "True facts displaced", "Calls a turn"),
        (
            (
                half,
                t["cases"],
                t["right"],
                t["secrets"],
                t["displaced"],
                f"{t['calls'] / t['turns']:.2f}",
            )
            for half, t in totals.items()
        ),
    )
    last = list(totals.values())[-1]
    conclude(
        {
            "90% of the cases are right": last["right"] >= 0.9 * last["cases"],
            "no secret is stored": not last["secrets"],
            "no true fact is displaced": not last["displaced"],
        }
    )


if __name__ == "__main__":
    main()
