"""Evidence in context: the share of a question's gold messages that stand in the request."""

import re
import sqlite3
import time
from collections.abc import Callable, Iterable, Sequence
from statistics import mean
from typing import Any

from langchain_core.messages import BaseMessage

import chatkeep
from benchmarks.common import InstantModel
from benchmarks.data import Conversation
from chatkeep.models.providers import DEFAULT_RECALL
from chatkeep.models.tokens import TokenCounter

BUDGET = 4000


Method = Callable[[Conversation], Callable[[str], str]]  # Gives the request for a question.


def score(
    method: Method, conversation: Conversation, times: list[float] | None = None
) -> list[float]:
    """The seconds that each request took are added to `times`."""
    request_for, scores = method(conversation), []
    for question, gold in conversation.questions:
        start = time.perf_counter()
        request = request_for(question)
        if times is not None:
            times.append(time.perf_counter() - start)
        scores.append(mean(text in request for text in gold))
    return scores


def percent(scores: Iterable[Sequence[float]]) -> float:
    return round(100 * mean(value for some in scores for value in some), 1)


def _fill(messages: Iterable[BaseMessage], room: int) -> str:
    counter, texts = TokenCounter(), []
    for message in messages:
        room -= counter.message(message)
        if room < 0:
            break
        texts.append(message.text)
    return "\n".join(texts)


def last_messages(conversation: Conversation) -> Callable[[str], str]:
    request = _fill(reversed(conversation.messages), BUDGET)
    return lambda question: request


def plain_bm25(conversation: Conversation) -> Callable[[str], str]:
    """SQLite's own, with stemming: half the budget for its best, half for the last messages."""
    index = sqlite3.connect(":memory:")
    index.execute("CREATE VIRTUAL TABLE texts USING fts5(text, tokenize = 'porter unicode61')")
    index.executemany("INSERT INTO texts VALUES (?)", [(m.text,) for m in conversation.messages])
    recent = _fill(reversed(conversation.messages), BUDGET // 2)

    def request_for(question: str) -> str:
        query = " OR ".join(f'"{word}"' for word in re.findall(r"\w+", question))
        rows = index.execute("SELECT rowid FROM texts(?) ORDER BY rank LIMIT 200", [query])
        return recent + _fill((conversation.messages[row - 1] for (row,) in rows), BUDGET // 2)

    return request_for


def beside_recent(
    conversation: Conversation, search: Callable[[str], list[int]]
) -> Callable[[str], str]:
    """The messages that `search` numbers, best first, in the room that chatkeep's excerpts get."""
    recent = _fill(reversed(conversation.messages), BUDGET - DEFAULT_RECALL)
    said = conversation.messages
    return lambda question: recent + _fill((said[n] for n in search(question)), DEFAULT_RECALL)


def with_chatkeep(db: str = ":memory:", **options: Any) -> Method:
    def method(conversation: Conversation) -> Callable[[str], str]:
        graph = chatkeep.create_graph(InstantModel(), db=db, budget=BUDGET, **options)
        thread_id = str(len(graph.memory.threads()))
        graph.memory.append(thread_id, conversation.messages)
        return lambda question: "\n".join(
            m.text for m in graph.preview(question, thread_id=thread_id)
        )

    return method
