"""Fit the ranker's weights on the tuning conversations, and write chatkeep/search/weights.json.

The model is a softmax over each question's candidates, and the loss is that of its evidence.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import chatkeep
from benchmarks import data
from chatkeep.search import ranking
from chatkeep.search.features import Features
from chatkeep.search.lookup import Lookup
from chatkeep.search.query import query_for
from chatkeep.turn.recall import meaning_of, ranker, speakers
from chatkeep.turn.turn import Turn

CANDIDATES = 300  # As for a full allowance.
SHARES = {"LoCoMo": 0.8, "BEAM": 0.2}  # Of the loss.
PENALTY = 0.001


class Example(NamedTuple):
    features: np.ndarray  # A row for each candidate.
    wanted: np.ndarray  # Each candidate's share of the evidence.


def examples(talk: data.Conversation, embeddings: str | None) -> Iterator[Example]:
    with chatkeep.Memory(":memory:", embeddings=embeddings) as memory:
        memory.append("t", talk.messages)
        base = Turn(memory, "t").read().base
        for question, gold in talk.questions:
            query = query_for(question, speakers=speakers(base))
            matches = Lookup(memory.db, base.thread).find(query)
            meaning = meaning_of(base, question, range(0))
            found = ranker(base, query, matches, range(0), meaning).candidates(CANDIDATES)
            wanted = [
                (e.source.text in gold) * len(e.text) / len(e.source.text) / len(gold)
                for e, _, _ in found
            ]
            if any(wanted):
                yield Example(np.array([c.features for c in found], float), np.array(wanted))


def fit(sets: dict[str, list[Example]]) -> np.ndarray:
    """By Newton's method, as the loss is convex."""
    weights = np.zeros(len(Features._fields))
    for _ in range(30):
        gradient, curvature = PENALTY * weights, PENALTY * np.eye(len(weights))
        for name, some in sets.items():
            for features, wanted in some:
                chances = np.exp((scores := features @ weights) - scores.max())
                chances /= chances.sum()
                centred = features - chances @ features
                share = SHARES[name] / len(some)
                gradient -= share * wanted @ centred
                curvature += share * wanted.sum() * (centred.T * chances) @ centred
        step = np.linalg.solve(curvature, gradient)
        weights -= step / max(1, np.abs(step).max())
    return weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    data.add_arguments(parser)
    parser.add_argument("--words-only", action="store_true", help="keep the other set of weights")
    arguments = parser.parse_args()
    path = Path(ranking.__file__).with_name("weights.json")
    fitted, talks = json.loads(path.read_text()), data.both(arguments.data)
    kinds = {"words alone": None} | ({} if arguments.words_only else {"with meaning": "local"})
    for kind, embeddings in kinds.items():
        sets = {
            name: [e for talk in talks[name][:count] for e in examples(talk, embeddings)]
            for name, count in data.TUNED_ON.items()
        }
        fitted[kind] = dict(zip(Features._fields, fit(sets).round(2).tolist(), strict=True))
        print(kind, fitted[kind])
    path.write_text(json.dumps(fitted, indent=2) + "\n")


if __name__ == "__main__":
    main()
