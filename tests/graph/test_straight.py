"""A turn that runs without a saver cannot be told from one that runs on it."""

import asyncio

import pytest
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

import chatkeep
from chatkeep.checkpoints.draft import Draft
from tests.conftest import every_backend
from tests.support.fakes import on, texts


def without_ids(value):
    match value:
        case (BaseMessage() as token, {"langgraph_node": node}):
            return token.text, node
        case BaseMessage():
            return value.type, value.text
        case dict():
            return {key: without_ids(item) for key, item in value.items()}
        case list() | tuple():
            return list(map(without_ids, value))
    return value


@every_backend
@pytest.mark.parametrize("mode", ["values", "updates", "messages"])
def test_it_streams_and_stores_the_same(make, model, mode, monkeypatch):
    graph, puts, put = make(budget=300, background=False), [], Draft.put
    monkeypatch.setattr(Draft, "put", lambda *given: puts.append(1) or put(*given))

    def chat(thread, **options):
        inputs = (f"Message {n}, which is long enough to need a summary soon." for n in range(12))
        chunks = [list(graph.stream(i, on(thread), stream_mode=mode, **options)) for i in inputs]
        states = [state.values for state in graph.get_state_history(on(thread))]
        return without_ids([chunks, states, model.last])

    straight = chat("straight")
    assert not puts
    assert straight == chat("saved", durability="exit")
    assert len(puts) == 12
    assert "They talked." in graph.get_state(on("straight")).values["summary"]


def test_it_runs_inside_a_graph_that_saves_every_step(graph):
    def ask(state):
        return {"messages": graph.invoke("hi", thread_id="inner")["messages"][-1:]}

    saver = InMemorySaver()
    parent = StateGraph(MessagesState).add_node(ask).add_edge(START, "ask").compile(saver)
    for _ in range(2):
        parent.invoke({"messages": []}, on("outer"), durability="sync")
    assert list(saver.list(on("inner"))) == []
    assert texts(graph.get_state(on("inner")).values["messages"]) == ["hi", "Noted."] * 2


@pytest.mark.parametrize("is_async", [False, True])
def test_a_pause_that_nothing_announced_is_an_error_that_names_the_way(graph, model, is_async):
    def run(input, **options):
        if is_async:
            return asyncio.run(graph.ainvoke(input, thread_id="t", **options))
        return graph.invoke(input, thread_id="t", **options)

    model.reply = lambda request: interrupt("What shall I say?")
    with pytest.raises(chatkeep.UsageError, match='durability="exit"'):
        run("hi")
    assert graph.memory.history("t") == []
    assert run("hi", durability="exit")["__interrupt__"][0].value == "What shall I say?"
    assert texts(run(Command(resume="Hello."))["messages"]) == ["hi", "Hello."]


def test_a_chain_in_the_models_place_may_pause(make):
    graph = make(RunnableLambda(lambda request: AIMessage(interrupt("What shall I say?"))))
    assert "__interrupt__" in graph.invoke("hi", thread_id="t")
    graph.invoke(Command(resume="Hello."), thread_id="t")
    assert texts(graph.memory.history("t")) == ["hi", "Hello."]
