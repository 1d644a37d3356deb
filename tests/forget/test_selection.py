"""Which turns and threads each form of `forget` takes."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from langchain_core.messages import HumanMessage, ToolMessage

from chatkeep import UsageError
from chatkeep.errors import StaleTurnError
from tests.conftest import every_backend, every_database
from tests.forget.test_forget import everything_stored
from tests.support.fakes import texts


def days_ago(days, text="Hello"):
    time = (datetime.now(UTC) - timedelta(days)).isoformat()
    return [HumanMessage(text, response_metadata={"created_at": time})]


def names(memory):
    return sorted(thread.thread_id for thread in memory.threads())


@pytest.mark.parametrize(
    ("wanted", "taken", "left"),
    [
        (
            "Ann",
            ["ann!", "Ann's dog", "我和Ann吃饭", "ann@example.org"],
            ["cannot", "annual", "Anne"],
        ),
        ("allergy", ["my allergies"], ["allergen"]),
        ("New York", ["in NEW  york"], ["renew yorkshire", "York is new"]),
        ("A7-11", ["xA7-11y"], ["A7 is 11"]),
        ("芝麻", ["黑芝麻糊", json.dumps("芝麻")], ["芝士麻花"]),
    ],
)
def test_a_word_matches_as_a_word_and_anything_else_anywhere(graph, wanted, taken, left):
    graph.memory.append("t", [*taken, *left])
    graph.memory.forget("t", containing=wanted)
    assert texts(graph.memory.history("t")) == left


@every_backend
def test_a_message_takes_its_turn_and_its_facts(graph):
    for text in ("my city is Oslo", "my pet is Zanzibar", "last"):
        graph.invoke(text, thread_id="t", user_id="u")
    graph.memory.catch_up()
    reply = graph.memory.history("t")[3]
    with pytest.raises(UsageError, match="no message"):
        graph.memory.forget(user_id="another", message_id=reply.id)
    erased = graph.memory.forget(message_id=reply.id)
    assert (erased.threads, erased.messages, erased.facts) == (["t"], 2, 1)
    assert texts(graph.memory.history("t"))[::2] == ["my city is Oslo", "last"]
    assert b"Zanzibar" not in everything_stored(graph)


def test_an_id_that_two_turns_have_erases_neither(graph):
    for thread_id in "ab":
        graph.memory.append(thread_id, [HumanMessage("Hello", id="1")])
    with pytest.raises(UsageError, match="Several turns"):
        graph.memory.forget(message_id="1")
    assert graph.memory.forget("a", message_id="1").threads == ["a"]


@every_backend
def test_retention_takes_only_idle_threads(graph):
    memory, limit = graph.memory, timedelta(days=90)
    for name, days in {"old": 91, "young": 89, "revived": 400, "busy": 400}.items():
        memory.append(name, days_ago(days, f"About {name}x"), "u")
    graph.invoke("Back", thread_id="revived")
    with memory.turn("busy") as turn:
        assert memory.forget(older_than=limit, dry_run=True).threads == ["old"]
        assert len(names(memory)) == 4
        assert memory.forget(older_than=limit).threads == ["old"]
        assert turn.request("Still here.")
    assert names(memory) == ["busy", "revived", "young"]
    assert b"oldx" not in everything_stored(graph)


@pytest.mark.parametrize("age", [90, timedelta(), timedelta(-1)])
def test_an_age_that_would_take_everything_is_refused(graph, age):
    with pytest.raises(UsageError, match="timedelta"):
        graph.memory.forget(older_than=age)


@every_backend
def test_the_whole_database_is_searched_only_when_asked(graph):
    graph.memory.append("a", ["Ask Ottoline", "kept"], "ann")
    graph.memory.append("b", [ToolMessage("Ottoline", tool_call_id="1")])
    graph.memory.set_fact("friend", "Ottoline", user_id="bob")
    with pytest.raises(UsageError, match="everywhere=True"):
        graph.memory.forget(containing="Ottoline")
    assert sorted(graph.memory.forget(containing="Ottoline", everywhere=True).threads) == ["a", "b"]
    assert texts(graph.memory.history("a")) == ["kept"]
    assert b"Ottoline" not in everything_stored(graph)


@every_database
@pytest.mark.parametrize("ids", [{"user_id": "new"}, {"thread_id": "t"}])
def test_forgetting_during_a_first_turn_keeps_it_out(graph, model, ids):
    model.reply = lambda request: str(graph.memory.forget(**ids).threads)
    with pytest.raises(StaleTurnError, match="forgotten"):
        graph.invoke("my pet is Zanzibar", thread_id="t", user_id="new")
    assert graph.memory.threads() == []


@every_backend
def test_a_first_turn_that_fails_still_fixes_the_owner(graph, model):
    model.reply = RuntimeError("down")
    with pytest.raises(RuntimeError):
        graph.invoke("hi", thread_id="t", user_id="ann")
    model.reply = "Noted."
    with pytest.raises(UsageError, match="another user_id"):
        graph.invoke("hi", thread_id="t", user_id="bob")
    graph.invoke("hi", thread_id="t")
    assert graph.memory.threads()[0].user_id == "ann"
