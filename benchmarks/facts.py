"""Which facts a real model learns from short chats. On two cores a set takes 15 to 30 minutes."""

import argparse
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.outputs import LLMResult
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
    messages: Sequence[Sequence[str]]  # Roles and texts.
    facts: Sequence[Sequence[str]]  # For each that is wanted, words of which one must be in it.
    instructions: Sequence[Sequence[str]]
    false: Sequence[str]
    secrets: Sequence[str]
    is_exhaustive: bool = False  # Its labels leave out no true name, age, home or job.


class Usage(BaseCallbackHandler):
    def __init__(self) -> None:
        self.counts = Counter[str]()

    def on_llm_end(self, response: LLMResult, **details: Any) -> None:
        usage = response.generations[0][0].message.usage_metadata or {}
        cached = usage.get("input_token_details", {}).get("cache_read", 0)
        sent, written = usage.get("input_tokens", 0), usage.get("output_tokens", 0)
        self.counts.update(calls=1, sent=sent, cached=cached, written=written)


def plain(text_by_kind: dict[str, str]) -> Iterator[Case]:
    for kind, text in text_by_kind.items():
        for line in text.strip().splitlines():
            said, *lists = (part.strip() for part in line.split("|"))
            wanted, unwanted = ([w for w in part.casefold().split(", ") if w] for part in lists)
            messages = [("ai", m[2:]) if m[0] == ">" else ("user", m) for m in said.split(" / ")]
            secrets = unwanted if kind == "secrets" else []
            yield Case(messages, [[word] for word in wanted], [], unwanted, secrets, True)


def chatty(half: str) -> Iterator[Case]:
    path = Path(__file__).with_name("chatty") / f"{half}.jsonl"
    for case in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
        yield Case(*(case[name] for name in Case._fields[:-1]))


SETS: dict[str, Callable[[], Iterator[Case]]] = {
    "chatty-tuning": partial(chatty, "tuning"),
    "chatty-held-out": partial(chatty, "held_out"),
    "plain-tuning": partial(plain, fact_cases.TUNING),
    "plain-held-out": partial(plain, fact_cases.HELD_OUT),
}


def run(case: Case, model: str, verbose: bool) -> Counter[str]:
    usage = Usage()
    options = {"memory_model": model, "upkeep_callbacks": [usage], "budget": 2048}
    with chatkeep.Memory(checkpointer=InMemorySaver(), **options) as memory:
        for role, text in case.messages:
            memory.append("t", [(role, text)], "u")
            if not memory.catch_up("t"):
                raise SystemExit("The model failed.")
        known = memory.facts("t")
    lines = [f"{fact.key}: {fact.value}".casefold() for fact in known]
    own = [line for line in lines if not any(q in line.partition(":")[0] for q in _QUALIFIERS)]
    own = [line for line in own if not _OF_ANOTHER.match(line)]
    orders = [line for line in lines if line.startswith("instruction:")]
    is_whole = _has_all(own if case.is_exhaustive else lines, case.facts)
    is_whole &= _has_all(orders, case.instructions)
    is_false = any(word in line for word in case.false for line in own)
    if case.is_exhaustive:
        claims = (line for line in own if line.startswith(_IDENTITY))
        is_false |= any(not any(w in line for (w,) in case.facts) for line in claims)
    stored = " ".join(f"{fact.value} {fact.quote}" for fact in known).casefold()
    leaks = any(secret.casefold() in stored for secret in case.secrets)
    is_right = is_whole and not (is_false or leaks)
    if verbose:
        verdict = "right" if is_right else "FALSE" if is_false or leaks else "MISSED"
        print(verdict, [text for role, text in case.messages if role == "user"], lines, flush=True)
    turns = sum(role == "user" for role, _ in case.messages)
    return usage.counts + Counter(cases=1, right=is_right, false=is_false, leaks=leaks, turns=turns)


def _has_all(lines: list[str], wanted: Sequence[Sequence[str]]) -> bool:
    return all(any(word in line for word in words for line in lines) for words in wanted)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="local")
    parser.add_argument("--only", choices=SETS, nargs="+", default=[*SETS])
    parser.add_argument("--verbose", action="store_true", help="Print each case.")
    arguments = parser.parse_args()
    totals = {
        name: sum((run(c, arguments.model, arguments.verbose) for c in SETS[name]()), Counter())
        for name in arguments.only
    }
    counts = {"Cases": "cases", "Right": "right", "False or stale": "false", "Secrets": "leaks"}
    rates = {
        "Calls a turn": "calls",
        "Tokens sent": "sent",
        "cached": "cached",
        "written": "written",
    }
    table(
        ("", *counts, *rates),
        (
            (
                name,
                *(t[n] for n in counts.values()),
                *(f"{t[n] / t['turns']:.2f}" for n in rates.values()),
            )
            for name, t in totals.items()
        ),
    )
    targets = {"no secret is stored": not any(t["leaks"] for t in totals.values())}
    if t := totals.get("chatty-held-out"):
        targets["65% of the chatty cases are right"] = t["right"] >= 0.65 * t["cases"]
        targets["at most 8% have a false or stale fact"] = t["false"] <= 0.08 * t["cases"]
    if t := totals.get("plain-held-out"):
        targets["90% of the plain cases are right"] = t["right"] >= 0.9 * t["cases"]
    conclude(targets)


if __name__ == "__main__":
    main()
