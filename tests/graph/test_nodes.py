"""Each node does what its name says. Every check here is also shown to fail without its node."""

import pytest
from langchain_core.messages import AIMessage
from langgraph.errors import GraphRecursionError

from chatkeep.graph import wiring
from tests.graph.test_tools import calling, weather
from tests.support.fakes import chatter, flat, on, texts


def interpret(make, model):
    make(request_fields=lambda text: {"mood": text.upper()}).invoke("calm", thread_id="t")
    assert "mood: CALM" in model.last[0].text


def recall(make, model):
    graph = make()
    graph.memory.append("old", ["The parrot is Zanzibar.", AIMessage("OK")], "u")
    graph.invoke("Which parrot?", thread_id="t", user_id="u")
    assert "Zanzibar" in model.last[-1].text


def trim(make, model):
    graph = make(budget=200, recall_budget=0)
    graph.memory.append("t", ["The oldest. " * 100, AIMessage("OK"), "Recent", AIMessage("OK")])
    graph.invoke("Now", thread_id="t")
    assert texts(model.last[2:]) == ["OK", "Recent", "OK", "Now"]
    assert "cut from 1,200 characters" in model.last[1].text


def respond(make, model):
    assert texts(make().invoke("hi", thread_id="t")["messages"]) == ["hi", "Noted."]


def tools(make, model):
    model.reply = calling("weather")
    state = make(tools=[weather]).invoke("hi", {"recursion_limit": 20}, thread_id="t")
    assert "Sunny." in texts(state["messages"])


def commit(make, model):
    graph = make(lock_timeout=0.1)
    for update in graph.stream("hi", thread_id="t"):
        if "commit" in update:  # The stream is still open.
            assert texts(graph.memory.history("t")) == ["hi", "Noted."]
            graph.memory.append("t", ["The thread is free."])
    assert len(graph.memory.history("t")) == 3


def extract(make, model):
    graph = make()
    graph.invoke("my city is Oslo", thread_id="t", user_id="u")
    assert [fact.value for fact in graph.memory.facts("t")] == ["Oslo"]


def summarize(make, model):
    graph, model.condense = make(budget=300), model.summary
    chatter(graph, 9)
    assert "They talked." in graph.get_state(on("t")).values["summary"]
    assert "They talked." in flat(model.last)


CHECKS = [interpret, recall, trim, respond, tools, commit, extract, summarize]


@pytest.mark.parametrize("check", CHECKS)
def test_the_node_does_its_job(check, make, model):
    check(make, model)


@pytest.mark.parametrize("check", CHECKS)
def test_nothing_else_does_the_nodes_job(check, make, model, monkeypatch):
    monkeypatch.setattr(wiring, check.__name__, lambda state, config: {})
    with pytest.raises((AssertionError, KeyError, GraphRecursionError)):
        check(make, model)


def test_every_graph_has_the_same_nodes(graph):
    assert set(graph.nodes) - {"__start__"} == {check.__name__ for check in CHECKS}


def test_what_a_node_finds_travels_in_the_state(graph):
    graph.memory.append("old", ["The parrot is Zanzibar."], "u")
    ids = {"thread_id": "t", "user_id": "u"}
    keys = ["recalled", "request"]
    recalled, trimmed, *_ = graph.stream("Which parrot?", output_keys=keys, **ids)
    assert recalled["recall"]["recalled"].excerpts[0].text == "The parrot is Zanzibar."
    assert "Zanzibar" in trimmed["trim"]["request"].messages[-1].text
