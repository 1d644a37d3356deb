"""Whether the checks on facts pass all that is true and nothing invented, on LoCoMo's sentences.

Each message adds a fact from one of its sentences, and ends the fact of the message before.
"""

import argparse
import json
import random
import re
from collections import Counter
from collections.abc import Iterator

from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver

import chatkeep
from benchmarks import data
from benchmarks.common import conclude, table

Item = dict[str, str]


def statements(talk: data.Conversation, pick: random.Random) -> Iterator[tuple[str, Item]]:
    for number, message in enumerate(talk.messages):
        sentences = re.split(r"(?<=[.!?]) ", message.text)
        if own := [
            sentence for sentence in sentences if re.search(r"\b(I|[Mm]y)\b.* \w", sentence)
        ]:
            words = (quote := pick.choice(own)).split()
            start = pick.choice([n for n, word in enumerate(words) if word[0].isalpha()])
            value = " ".join(words[start : start + 3]).rstrip(".,!?")
            yield message.text, {"key": f"detail{number}", "value": value, "quote": quote}


def run(said: list[tuple[str, Item]], foreign: list[Item]) -> Counter[str]:
    answer: dict[str, list[Item]] = {}
    model = RunnableLambda(lambda request: json.dumps(answer))
    counts, previous = Counter[str](), list[Item]()
    with chatkeep.Memory(checkpointer=InMemorySaver(), memory_model=model) as memory:

        def known_after(text: str, thread_id: str, **lists: list[Item]) -> set[str]:
            answer.clear()
            answer.update(lists)
            memory.append(thread_id, [text], thread_id)
            memory.catch_up(thread_id)
            return {fact.key for fact in memory.facts(thread_id)}

        memory.append("false", ["I keep ferrets."], "false")
        ferrets = {"key": "pet", "value": "ferrets", "quote": "ferrets"}
        known_after("I do.", "false", add=[ferrets])
        for (text, item), other in zip(said, foreign, strict=False):
            endings = [old | {"quote": item["quote"]} for old in previous]
            known = known_after(text, "true", add=[item], end=endings)
            counts.update(facts=1, added=item["key"] in known, endings=len(endings))
            counts.update(ended=sum(old["key"] not in known for old in previous))
            previous = [item]
            if other["value"].casefold() not in text.casefold():
                invented = [
                    item | {"value": other["value"]},
                    item | {"quote": other["quote"]},
                    other,
                ]
                ending = ferrets | {"quote": other["quote"]}
                known = known_after(text, "false", add=invented, end=[ending])
                counts.update(inventions=4, passed=len(known ^ {"pet"}))
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    data.add_arguments(parser)
    pick = random.Random(0)
    talks = [list(statements(talk, pick)) for talk in data.locomo(parser.parse_args().data)]
    pairs = zip(talks, [*talks[1:], talks[0]], strict=True)
    total = sum((run(said, [item for _, item in other]) for said, other in pairs), Counter())
    rows = {
        "True facts": (total["facts"], total["added"]),
        "True endings": (total["endings"], total["ended"]),
        "Inventions": (total["inventions"], total["passed"]),
    }
    table(("", "Proposed", "Got through"), ((name, *row) for name, row in rows.items()))
    conclude(
        {
            "every fact gets through": total["facts"] == total["added"],
            "every ending gets through": total["endings"] == total["ended"],
            "no invention does": not total["passed"],
        }
    )


if __name__ == "__main__":
    main()
