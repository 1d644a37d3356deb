"""The graph inside a parent graph, with `create_agent` in the same place as the control."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

import chatkeep
from chatkeep.errors import StaleTurnError
from tests.conftest import every_database, on_sqlite
from tests.support.fakes import calls, flat, on, texts
from tests.support.fronts import parent_of


@pytest.fixture(params=["create_agent", "chatkeep", "middleware"])
def child(request, make, model, storage):
    with chatkeep.Memory(**storage) as memory:

        def child(*tools):
            if request.param == "chatkeep":
                return make(tools=tools)
            ours = [memory.middleware()] if request.param == "middleware" else []
            return create_agent(model, tools, middleware=ours)

        def assert_stored(expected):
            assert texts(memory.history("t")) == expected * (request.param != "create_agent")

        child.assert_stored = assert_stored
        yield child


def calling(*names):
    return lambda sent: calls(*names) if sent[-1].type == "human" else f"Got {sent[-1].text}"


@tool
def refund() -> str:
    """Refund the order."""
    return f"{interrupt('Refund?')} {interrupt('Sure?')}"


def test_interrupts_reach_the_parent_and_resume(child, model):
    model.reply, saver = calling("refund"), InMemorySaver()
    paused = parent_of(child(refund), saver).invoke({"messages": ["Refund me."]}, on("t"))
    assert [pause.value for pause in paused["__interrupt__"]] == ["Refund?"]
    child.assert_stored([])
    parent = parent_of(child(refund), saver)  # As after a restart.
    inner = parent.get_state(on("t"), subgraphs=True).tasks[0].state
    assert (inner.next, texts(inner.values["messages"])) == (("tools",), ["Refund me.", ""])
    assert parent.invoke(Command(resume="yes"), on("t"))["__interrupt__"][0].value == "Sure?"
    expected = ["Refund me.", "", "yes quite", "Got yes quite"]
    assert texts(parent.invoke(Command(resume="quite"), on("t"))["messages"]) == expected
    child.assert_stored(expected)


@pytest.mark.parametrize("nested", [True, False])
async def test_parallel_calls_pause_apart_and_run_once(make, model, nested):
    ran = []

    def approving(name):
        return tool(name, description=name)(lambda: f"{name}={interrupt(name)}")

    send = tool("send", description="Send.")(lambda: ran.append(1) or "sent")
    model.reply = calling("a", "send", "b")
    graph = make(tools=[approving("a"), approving("b"), send])
    runner = parent_of(graph, InMemorySaver()) if nested else graph
    pauses = (await runner.ainvoke({"messages": ["Go."]}, on("t")))["__interrupt__"]
    await runner.ainvoke(Command(resume={p.id: p.value.upper() for p in pauses}), on("t"))
    assert texts(graph.memory.history("t")) == ["Go.", "", "a=A", "sent", "b=B", "Got b=B"]
    assert ran == [1]


@dataclass
class Customer:
    name: str


class Ticket(MessagesState):
    ticket: str
    summary: str


def test_the_parents_keys_context_and_store(child, model):
    @tool
    def who(runtime: ToolRuntime[Customer]) -> str:
        """Say who is asking."""
        return f"{runtime.context.name} {runtime.store.get(('plans',), 'c9').value['plan']}"

    model.reply, store = calling("who"), InMemoryStore()
    store.put(("plans",), "c9", {"plan": "gold"})
    parent = parent_of(child(who), None, Ticket, store, context_schema=Customer)
    own = {"ticket": "7", "summary": "The parent's."}
    state = parent.invoke({"messages": ["Who?"], **own}, on("t"), context=Customer("c9"))
    assert state.pop("messages")[-1].text == "Got c9 gold"
    assert state == own


def test_a_tool_hands_over_to_the_parent(child, model):
    @tool
    def escalate(call: Annotated[str, InjectedToolCallId]):
        """Ask for a person."""
        update = {"messages": [ToolMessage("Escalated.", tool_call_id=call)]}
        return Command(goto="person", graph=Command.PARENT, update=update)

    model.reply = calling("escalate")
    builder = StateGraph(MessagesState).add_node("chat", child(escalate)).add_edge(START, "chat")
    parent = builder.add_node("person", lambda _: {"messages": [AIMessage("A person here.")]})
    parent = parent.compile(InMemorySaver())
    state = parent.invoke({"messages": ["Help."]}, on("t"))
    assert texts(state["messages"]) == ["Help.", "Escalated.", "A person here."]
    child.assert_stored(["Help.", "", "Escalated."])
    model.reply = "Welcome back."
    parent.invoke({"messages": ["Back."]}, on("t"))
    assert "A person here." in flat(model.last)
    child.assert_stored(["Help.", "", "Escalated.", "A person here.", "Back.", "Welcome back."])


def test_tokens_stream_through_the_parent(child, model):
    model.reply = "one two three"
    options = {"stream_mode": "messages", "subgraphs": True}
    chunks = list(parent_of(child()).stream({"messages": ["Count."]}, on("t"), **options))
    assert [token.text for _, (token, _) in chunks if token.text] == ["one ", "two ", "three"]
    assert all(namespace[0].startswith("chat:") for namespace, _ in chunks)


def test_the_parent_gets_only_this_turn(graph):
    graph.invoke("Earlier.", thread_id="t")
    state = parent_of(graph).invoke({"messages": ["Now."]}, on("t"))
    assert texts(state["messages"]) == ["Now.", "Noted."]


def test_a_node_that_names_a_thread_takes_a_turn_of_its_own(graph):
    def node(state):
        return {"messages": graph.invoke(state["messages"][-1].text, thread_id="own")["messages"]}

    parent_of(node, InMemorySaver()).invoke({"messages": ["Hello."]}, on("t"))
    assert [thread.thread_id for thread in graph.memory.threads()] == ["own"]


@on_sqlite
def test_a_parents_saver_on_the_same_file_and_thread(make, model, path):
    graph = make(tools=[refund])
    with closing(sqlite3.connect(path, check_same_thread=False, timeout=30)) as connection:
        parent = parent_of(graph, SqliteSaver(connection), Ticket)
        parent.invoke({"messages": ["a"], "ticket": "7"}, on("t"), durability="sync")
        model.reply = calling("refund")
        for input in ({"messages": ["b"]}, Command(resume="x"), Command(resume="y")):
            state = parent.invoke(input, on("t"))
    expected = ["a", "Noted.", "b", "", "x y", "Got x y"]
    assert texts(graph.memory.history("t")) == texts(state["messages"]) == expected
    assert state["ticket"] == "7"


@every_database
def test_a_parent_on_our_checkpointer_pauses_and_is_forgotten(make, model):
    graph = make(tools=[refund])
    model.reply = calling("refund")
    parent = parent_of(graph, graph.memory.checkpointer)
    for input in ({"messages": ["a"]}, Command(resume="x"), Command(resume="y")):
        parent.invoke(input, on("t"))
    parent.invoke({"messages": ["Never answered."]}, on("paused", user_id="u"))
    assert len(list(parent.get_state_history(on("t")))) == 3
    assert texts(graph.get_state(on("t")).values["messages"])[-1] == "Got x y"
    assert graph.memory.forget(user_id="u").threads == ["paused"]
    graph.memory.forget("t")
    assert list(graph.memory.checkpointer.list(None)) == []


def test_a_turn_that_was_forgotten_while_paused_cannot_go_on(make, model):
    model.reply = calling("refund")
    graph = make(tools=[refund])
    parent = parent_of(graph, InMemorySaver())
    parent.invoke({"messages": ["My card is 4111111."]}, on("t"))
    graph.memory.forget("t")
    with pytest.raises(StaleTurnError):
        parent.invoke(Command(resume="yes"), on("t"))
    model.reply = "Noted."
    parent.invoke({"messages": ["Hello."]}, on("t"))
    assert texts(graph.memory.history("t")) == ["Hello.", "Noted."]


def test_a_parents_earlier_turns_come_over_and_a_run_of_inputs_stays_whole(graph):
    given = [HumanMessage("a"), AIMessage("b"), HumanMessage("c"), HumanMessage("d")]
    parent_of(graph).invoke({"messages": given}, on("t"))
    assert texts(graph.memory.history("t")) == ["a", "b", "c", "d", "Noted."]


def test_the_graph_as_a_tool_refuses_its_callers_thread(make, model):
    inner = make()
    ask = tool("ask", description="Ask.")(lambda: inner.invoke("Inner.")["messages"][-1].text)
    model.reply = calling("ask")
    with pytest.raises(chatkeep.UsageError, match="thread of its own"):
        make(tools=[ask]).invoke("Outer.", thread_id="t")
