"""Calling the graph, and what reaches the model."""

import pytest
from langchain_core.messages import AIMessage, HumanMessage, filter_messages
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, interrupt
from pydantic import BaseModel

import chatkeep
from chatkeep import UsageError
from tests.support.fakes import Fake, chatter, flat, on, texts, undated
from tests.support.fronts import parent_of


def test_it_is_a_compiled_graph_with_the_designed_nodes(graph):
    assert isinstance(graph, CompiledStateGraph)
    assert {"recall", "trim", "respond", "extract", "summarize", "commit"} <= set(graph.nodes)
    assert set(graph.get_input_jsonschema()["properties"]) == {"messages"}


async def test_every_way_of_calling_continues_one_thread(graph):
    graph.invoke("0", thread_id="t")
    graph.invoke({"messages": [("user", "1")]}, on("t"))
    graph.invoke(HumanMessage("2"), {"configurable": {"session_id": "t"}})
    graph.invoke([{"role": "user", "content": "3"}], session_id="t")
    graph.with_config(on("t")).invoke("4")
    graph.copy().invoke("5", {"thread_id": "t"})
    list(graph.stream("6", thread_id="t"))
    graph.batch(["7"], thread_id="t")
    await graph.ainvoke("8", thread_id="t")
    await graph.abatch(["9"], [on("t")])
    [_ async for _ in graph.astream("10", thread_id="t")]
    [_ async for _ in graph.astream_events("11", thread_id="t")]
    assert texts(graph.memory.history("t"))[::2] == [str(n) for n in range(12)]


def test_the_first_turn_is_one_call_and_skips_the_memory_nodes(graph, model):
    ran = [name for update in graph.stream("hi", thread_id="t") for name in update]
    assert ran == ["recall", "trim", "respond", "commit"]
    assert len(model.calls) == 1


@pytest.mark.parametrize(
    ("value", "ids", "message"),
    [
        ("hi", {}, "thread id is missing"),
        ("hi", {"thread_id": None}, "thread id is missing"),
        ({"input": "hi"}, {"thread_id": "t"}, r"\['input'\].*graph.invoke"),
        ({"messages": "hi", "x": 1}, {"thread_id": "t"}, "only 'messages'"),
        ("hi", {"thread_id": ""}, "thread_id is empty"),
        ("  ", {"thread_id": "t"}, "empty"),
        (42, {"thread_id": "t"}, "Expected text"),
        ("hi", {"thread_id": ["t"]}, "must be text"),
        ("hi", {"thread_id": "a\0b"}, "NUL"),
        ("hi", {"thread_id": "t" * 513}, "limit is 512"),
        pytest.param("x" * 2_000_001, {"thread_id": "t"}, "limit is 2,000,000", id="huge"),
    ],
)
def test_a_wrong_call_is_refused_before_anything_happens(graph, model, value, ids, message):
    with pytest.raises(UsageError, match=message):
        graph.invoke(value, **ids)
    assert (model.calls, graph.memory.threads()) == ([], [])


def test_an_empty_user_id_is_nobody_and_shares_nothing(graph, model):
    graph.invoke("my pet is Zanzibar", thread_id="a", user_id="")
    graph.invoke("What is my pet?", thread_id="b", user_id="")
    assert "Zanzibar" not in flat(model.last)
    with pytest.raises(UsageError, match="user_id is empty"):
        graph.memory.threads(user_id="")


def test_the_library_has_no_default_file(model, monkeypatch, path):
    with pytest.raises(UsageError, match="CHATKEEP_DB"):
        chatkeep.create_graph(model)
    monkeypatch.setenv("CHATKEEP_DB", str(path))
    chatkeep.create_graph(model, checkpointer=InMemorySaver()).invoke("hi", thread_id="t")
    assert not path.exists()
    with chatkeep.create_graph(model) as graph:
        graph.invoke("hi", thread_id="t")
    assert len(chatkeep.Memory(f"sqlite:///{path}").history("t")) == 2


def test_deleting_a_thread_from_an_in_memory_saver_resets_it(graph, model):
    graph.invoke("a secret", thread_id="t")
    graph.checkpointer.delete_thread("t")
    graph.invoke("which secret?", thread_id="t")
    assert texts(model.last[1:]) == ["which secret?"]


def test_a_text_prompt_is_taken_literally(make, model):
    make(system_prompt="Say {name}.").invoke("{x} {{y}}", thread_id="t")
    assert undated(model.last) == ["Say {name}.", "{x} {{y}}"]


def test_a_template_can_word_the_input_and_have_examples(make, model):
    prompt = ChatPromptTemplate(
        [
            ("system", "Be {tone}."),
            ("human", "2+2"),
            ("ai", "4"),
            MessagesPlaceholder("history"),
            ("human", "Q: {question}"),
        ]
    )
    graph = make(system_prompt=prompt.partial(tone="brief"))
    graph.invoke("a", thread_id="t")
    graph.invoke("{b}", thread_id="t")
    assert undated(model.last) == ["Be brief.", "2+2", "4", "a", "Noted.", "Q: {b}"]
    assert texts(graph.memory.history("t"))[2] == "{b}"
    with pytest.raises(UsageError, match="Nothing fills tone"):
        make(system_prompt=prompt).invoke("a", thread_id="t")


class Demand(BaseModel):
    kind: str
    urgent: bool = False


DEMAND_PROMPT = ChatPromptTemplate([("system", "{kind}/{urgent}"), MessagesPlaceholder("messages")])


@pytest.mark.parametrize(
    ("source", "answer", "expected"),
    [
        (Demand, 'Sure: {"kind": "refund", "urgent": true}', "refund/True"),
        (Demand, "no idea", "/False"),
        (lambda text: {"kind": text, "urgent": "{x}"}, "", "hi/{x}"),
        (RunnableLambda(lambda text: Demand(kind="chain")), "", "chain/False"),
    ],
)
def test_request_fields_fill_the_prompt(make, model, source, answer, expected):
    model.interpret = answer
    graph = make(system_prompt=DEMAND_PROMPT, request_fields=source)
    streamed = [
        chunk.text for chunk, _ in graph.stream("hi", thread_id="t", stream_mode="messages")
    ]
    assert undated(model.last)[0] == expected
    assert "".join(streamed) == "Noted."
    assert undated(graph.preview("hi", thread_id="t"))[0] == "{kind}/{urgent}"


def test_filtered_messages_reach_no_request_of_any_kind(make, model):
    graph = make(budget=400, message_filter=filter_messages(exclude_names=["private"]))
    graph.memory.append("t", [HumanMessage("my pin is zebra", name="private"), AIMessage("OK")])
    chatter(graph, 30)
    graph.invoke("What is my pin?", thread_id="t")
    assert model.requests("summary") and model.requests("extract")
    assert not any("zebra" in flat(request) for _, request in model.calls)
    assert texts(graph.memory.history("t"))[0] == "my pin is zebra"


def test_a_repeated_reply_id_overwrites_nothing(make):
    graph = make(Fake(reply=AIMessage("pong", id="same")))
    for n in range(3):
        graph.invoke(HumanMessage("ping", id=f"m{n}"), thread_id="t")
    assert [m.id for m in graph.memory.history("t")] == ["m0", "same", "m1", "same", "m2", "same"]


def test_a_client_may_send_the_whole_history_again(make):
    graph = make(budget=300)
    chatter(graph, 20)
    history = graph.memory.history("t")
    graph.invoke({"messages": [*history, HumanMessage("new")]}, on("t"))
    assert texts(graph.memory.history("t")) == [*texts(history), "new", "Noted."]


def test_half_a_surrogate_pair_does_not_cost_the_turn(make):
    graph = make(Fake(reply="cut \ud83d"))
    graph.invoke("odd \udc00", thread_id="t")
    assert texts(graph.memory.history("t")) == ["odd \ufffd", "cut \ufffd"]


def test_it_can_be_called_from_another_graphs_node(graph):
    def ask(state):
        return {"messages": graph.invoke(state["messages"][-1], thread_id="inner")["messages"][-1:]}

    outer = StateGraph(MessagesState).add_node(ask).add_edge(START, "ask").compile(InMemorySaver())
    for text in ("a", "b"):
        outer.invoke({"messages": [text]}, on("outer"))
    assert texts(graph.memory.history("inner")) == ["a", "Noted.", "b", "Noted."]


def test_preview_is_the_next_request_and_changes_nothing(make, model):
    graph = make(budget=500)
    graph.invoke("The parrot is called Zanzibar.", thread_id="t")
    chatter(graph, 30)
    before = (len(model.calls), graph.memory.history("t"))
    preview = graph.preview("What is the parrot called?", thread_id="t")
    assert (len(model.calls), graph.memory.history("t")) == before
    graph.invoke("What is the parrot called?", thread_id="t")
    assert texts(preview) == texts(model.last)


@pytest.mark.parametrize("method", ["invoke", "preview"])
def test_an_unknown_keyword_is_an_error(graph, model, method):
    with pytest.raises(UsageError, match="no keyword system_prompt="):
        getattr(graph, method)("hi", thread_id="t", system_prompt="Be brief.")
    assert model.calls == []


async def test_the_model_may_pause_the_turn(graph, model):
    model.reply = lambda request: interrupt("What shall I say?")
    assert graph.invoke("hi", thread_id="t")["__interrupt__"][0].value == "What shall I say?"
    await graph.ainvoke(Command(resume="Hello."), thread_id="t")
    assert texts(graph.memory.history("t")) == ["hi", "Hello."]


def test_it_runs_apart_inside_a_graph_that_saves_every_step(graph):
    def ask(state):
        return {"messages": graph.invoke("hi", thread_id="inner")["messages"][-1:]}

    parent = parent_of(ask, saver := InMemorySaver())
    for _ in range(2):
        parent.invoke({"messages": []}, on("outer"), durability="sync")
    assert list(saver.list(on("inner"))) == []
    assert texts(graph.get_state(on("inner")).values["messages"]) == ["hi", "Noted."] * 2
