"""Databases that released versions wrote. The files are never written again."""

import shutil
from pathlib import Path

import pytest
from langgraph.types import Command

import chatkeep
from chatkeep.storage import origins, schema
from tests.graph.test_tools import pay
from tests.search.test_recall import Topics
from tests.support.fakes import flat, image, on, texts

DATA = Path(__file__).parents[1] / "data"


@pytest.fixture(params=range(1, len(schema.MIGRATIONS) + 1))
def graph(request, path, model):
    shutil.copy(DATA / f"format-{request.param}.db", path)
    embeddings = Topics("beagle pet", "Filler")
    with chatkeep.create_graph(
        model, db=path, budget=600, tools=[pay], embeddings=embeddings
    ) as graph:
        yield graph


def test_it_opens_whole(graph):
    memory = graph.memory
    assert [(t.thread_id, t.user_id, t.messages, t.paused) for t in memory.threads()] == [
        ("appended", None, 2, False),
        ("paused", None, 2, True),
        ("image", None, 4, False),
        ("long", "ann", 46, False),
    ]
    assert texts(memory.history("long"))[-2] == "Filler line n19n about nothing in particular."
    assert (
        memory.history("appended")[0].response_metadata["created_at"] == "2023-05-08T13:56:00+08:00"
    )
    assert texts(memory.history("image")) == ["Look", "Noted.", "after the edit", "Noted."]
    assert memory.history("image")[0].content[1] == image()
    assert "They talked." in graph.get_state(on("long")).values["summary"]
    (city,) = memory.facts(user_id="ann")
    assert (city.value, city.quote, city.earlier[0].value) == ("Lima", "my city is Lima", "Oslo")
    assert memory.explain("long").budget == 600
    assert origins.of(memory.db, "thread", "erased").forgotten


@pytest.mark.parametrize("question", ["猫叫什么？", "How old are the beagles?", "Any pet?"])
def test_its_index_and_vectors_still_find_things(graph, model, question):
    graph.invoke(question, thread_id="long")
    for remembered in ("They talked.", "city: Lima", "我家的猫叫团子。Our beagle is nine."):
        assert remembered in flat(model.last)


def test_its_paused_turn_finishes(graph):
    assert graph.get_state(on("paused")).interrupts[0].value == "Pay?"
    graph.invoke(Command(resume="yes"), thread_id="paused")
    assert texts(graph.memory.history("paused"))[2:] == ["Pay the bill", "", "Paid: yes", "Noted."]


def test_its_old_checkpoints_can_be_gone_back_to(graph):
    graph.invoke("again", list(graph.get_state_history(on("image")))[-1].config)
    assert texts(graph.memory.history("image"))[::2] == ["Look", "before the edit", "again"]
