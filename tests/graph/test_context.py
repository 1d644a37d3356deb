"""Context for one turn, such as retrieved documents."""

import pytest
from langchain_core.documents import Document
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder
from langgraph.graph import MessagesState
from langgraph.types import Command
from pydantic import BaseModel

from chatkeep import UsageError
from tests.conftest import every_database, on_sqlite
from tests.graph.test_subgraph import calling, refund
from tests.support.fakes import flat, on, texts
from tests.support.fronts import parent_of
from tests.support.servers import bytes_of

CHAT = MessagesPlaceholder("messages")
IN_SYSTEM = ChatPromptTemplate([("system", "Use these:\n{context}"), CHAT])
WITH_INPUT = ChatPromptTemplate([CHAT, ("user", "{context}\n\n{question}")])
DOCUMENTS = [Document("Zanzibar has {spices}. " * 20), Document("Pemba is near.")]


@on_sqlite
@pytest.mark.parametrize("prompt", [IN_SYSTEM, WITH_INPUT])
@pytest.mark.parametrize("durability", ["exit", "sync"])
def test_it_is_sent_once_counted_and_never_stored(make, model, prompt, durability, path):
    graph = make(system_prompt=prompt)
    graph.invoke({"messages": "Where?", "context": DOCUMENTS}, on("t"), durability=durability)
    assert "{spices}. \n\nPemba is near." in flat(model.last)
    assert "Where?" in model.last[-1].text
    parts = graph.memory.explain("t").parts
    assert parts["context"] > 100 > parts["prompt"] + parts["input"]
    second = {"messages": "And then?", "context": "Other text."}
    preview = graph.preview(second, thread_id="t")
    graph.invoke(second, thread_id="t")
    assert texts(preview) == texts(model.last)
    assert "Zanzibar" not in flat(model.last)
    assert b"Pemba" not in bytes_of(path)


def test_it_takes_its_room_from_the_history_and_says_so(make, model, caplog):
    graph = make(system_prompt=IN_SYSTEM, budget=300)
    graph.invoke({"messages": "Earlier.", "context": []}, thread_id="t")
    graph.invoke({"messages": "Now.", "context": "word " * 400}, thread_id="t")
    assert texts(model.last[1:]) == ["Now."]
    assert "leaves no room" in caplog.text


@every_database
def test_it_lasts_through_a_pause_and_no_longer(make, model):
    model.reply, options = calling("refund"), {"system_prompt": IN_SYSTEM, "tools": [refund]}
    make(**options).invoke({"messages": "Refund.", "context": DOCUMENTS}, thread_id="t")
    for answer in "xy":
        (graph := make(**options)).invoke(Command(resume=answer), thread_id="t")
    assert "Pemba" in model.last[0].text
    assert not graph.memory.forget("t", containing="Pemba", dry_run=True).threads
    graph.invoke({"messages": "Again.", "context": DOCUMENTS}, thread_id="t")
    assert graph.memory.forget("t", containing="Pemba").threads == ["t"]
    assert not graph.memory.threads()[0].paused


def test_a_parent_graph_gives_it_from_its_state(make, model):
    class Retrieved(MessagesState):
        context: list
        unread: int

    parent = parent_of(make(system_prompt=IN_SYSTEM), state=Retrieved)
    parent.invoke({"messages": ["Where?"], "context": DOCUMENTS, "unread": 1}, on("t"))
    assert "Pemba" in model.last[0].text


@pytest.mark.parametrize(
    ("prompt", "extra", "error"),
    [
        ("Be brief.", {"context": "x"}, "variable of its name"),
        (IN_SYSTEM, {"context": "x", "contxet": "y"}, "only 'messages' and 'context'"),
        (IN_SYSTEM, {}, "Nothing fills context"),
        (WITH_INPUT, {}, "Nothing fills context"),
        (IN_SYSTEM, {"context": "x" * 2_000_001}, "limit"),
    ],
    ids=range(5),
)
def test_a_key_that_nothing_reads_or_a_variable_that_nothing_fills(make, prompt, extra, error):
    with pytest.raises(UsageError, match=error):
        make(system_prompt=prompt).invoke({"messages": "hi", **extra}, thread_id="t")


def test_a_structured_model_is_told_where_it_belongs(make, model):
    class Answer(BaseModel):
        text: str

    with pytest.raises(UsageError, match="response_format"):
        make(model | (lambda reply: Answer(text=reply.text))).invoke("hi", thread_id="t")
