"""Facts about the user. Every value is kept; the current one is the newest on a live branch."""

import re
import time
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from chatkeep.messages import given_id
from chatkeep.search.terms import comparable, terms
from chatkeep.storage import threads
from chatkeep.storage.database import Database
from chatkeep.storage.records import THREAD_SPAN, Branch, Fact, Stored, Thread

# Models name one thing in many ways: "user's current city", "favourite_drink", "preferred drink".
_FILLER = frozenset(terms("user current favorite favourite preferred preference likes 用户 目前"))
_SAME_TOPIC = {
    form: synonyms[0]
    for synonyms in (
        "citi locat resid home live 城市 居住地 所在地 住处".split(),
        "job occup profess work 职业 工作".split(),
        "name 名字 姓名".split(),
    )
    for form in synonyms
}


class Finding(NamedTuple):
    """A fact that has been checked against a message, and is yet to be saved."""

    key: str
    value: str
    quote: str
    source: Stored


def topic_of(key: str) -> str:
    words = re.sub("[_-]", " ", key)
    topic = " ".join(sorted(set(terms(words)) - _FILLER)) or comparable(words)
    return _SAME_TOPIC.get(comparable(words)) or _SAME_TOPIC.get(topic, topic)


def current(db: Database, branch: Branch) -> list[Fact]:
    """The facts of the thread's scope, from the least to the most recently stated."""
    facts: dict[str, Fact] = {}
    for topic, address, live, *details, uid in db.rows(
        "SELECT f.topic, f.address, m.live, f.name, f.value, f.quote, m.created_at, t.name, m.uid "
        "FROM chatkeep_facts f JOIN chatkeep_messages m ON m.address = f.address "
        f"JOIN chatkeep_threads t ON t.id = f.address / {THREAD_SPAN} "
        "WHERE f.scope = ? ORDER BY f.rank, f.address, f.id",
        branch.thread.scope,
    ):
        if not branch.holds(address, live):
            continue
        key, value, quote, created_at, thread_id = details
        fact = Fact(key, value, quote, created_at, thread_id, given_id(uid) or uid)
        if old := facts.get(topic):
            if comparable(old.value) == comparable(value):
                continue
            fact = replace(fact, earlier=(*old.earlier, replace(facts.pop(topic), earlier=())))
        facts[topic] = fact
    return list(facts.values())


def save(db: Database, thread: Thread, finding: Finding) -> None:
    """Facts are ordered by when they were said. Within a thread, position beats the clock."""
    key, value, quote, source = finding
    rank = min(datetime.fromisoformat(source.created_at).timestamp(), time.time())
    highest = db.value(
        "SELECT max(rank) FROM chatkeep_facts WHERE scope = ? AND topic = ? "
        "AND address BETWEEN ? AND ?",
        *(thread.scope, topic_of(key), thread.address(0), source.address),
    )
    rank = rank if highest is None else max(rank, highest + 0.000_001)
    insert(db, thread.scope, source.address, key, value, quote, rank)


def insert(
    db: Database, scope: int, address: int, key: str, value: str, quote: str, rank: float
) -> None:
    db.rows(
        "INSERT INTO chatkeep_facts (scope, address, topic, name, value, quote, rank) "
        "VALUES (?, ?, ?, ?, ?, ?, ?)",
        *(scope, address, topic_of(key), key, value, quote, rank),
    )


def carry_over(db: Database, thread: Thread, moves: Iterable[tuple[Stored, Stored]]) -> None:
    """An edit stores messages anew. Their facts go with them, if the quote is still there."""
    for old, new in moves:
        for key, value, quote, rank in db.rows(
            "SELECT name, value, quote, rank FROM chatkeep_facts WHERE scope = ? AND address = ?",
            *(thread.scope, old.address),
        ):
            if comparable(quote) in comparable(new.text):
                insert(db, thread.scope, new.address, key, value, quote, rank)


def of_thread(db: Database, thread: Thread) -> list[tuple[str, str, str, int, float]]:
    """The key, value, quote, seq and rank of all that this thread's live messages have taught."""
    return db.rows(
        "SELECT f.name, f.value, f.quote, f.address - ?, f.rank FROM chatkeep_facts f "
        "JOIN chatkeep_messages m ON m.address = f.address AND m.live = 1 "
        "WHERE f.scope = ? AND f.address BETWEEN ? AND ? ORDER BY f.address, f.id",
        *(thread.address(0), thread.scope, *thread.span),
    )


def delete(db: Database, scope: int, key: str) -> bool:
    """Delete a fact with its earlier values."""
    threads.drop_paused_requests(db, scope)
    sql = "DELETE FROM chatkeep_facts WHERE scope = ? AND topic = ? RETURNING id"
    return bool(db.rows(sql, scope, topic_of(key)))
