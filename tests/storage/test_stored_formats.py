"""Databases that released versions wrote. The files are never written again."""

import gzip
import re
import shutil
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from langchain.agents import create_agent
from langgraph.types import Command

import chatkeep
from chatkeep.search import index
from chatkeep.storage import tombstones
from chatkeep.storage.locations import open_database
from tests.graph.test_tools import pay
from tests.search.test_recall import Topics
from tests.support.fakes import flat, image, on, texts
from tests.support.fronts import parent_of
from tests.support.servers import chatkeep as run_command
from tests.support.servers import output_of, python

DATA = Path(__file__).parents[1] / "data"


@pytest.fixture(params=["sqlite", "postgres"])
def restore(request, path):
    def restore(name):
        if request.param == "sqlite":
            return shutil.copy(DATA / f"{name}.db", path)
        url = request.getfixturevalue("postgres").new_database()
        with psycopg.connect(url) as connection:
            connection.execute(gzip.decompress((DATA / f"{name}.sql.gz").read_bytes()))
        return url

    return restore


@pytest.fixture(params=["format-1", "format-2"])
def graph(request, restore, model):
    embeddings = Topics("beagle pet", "Filler")
    with chatkeep.create_graph(
        model, db=restore(request.param), budget=600, tools=[pay], embeddings=embeddings
    ) as graph:
        yield graph


@pytest.mark.parametrize(
    ("graph", "quote"),
    [("format-1", "my city is Lima"), ("format-2", "my city is now Lima")],
    indirect=["graph"],
)
def test_it_opens_whole(graph, quote):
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
    assert (city.value, city.quote, city.earlier[0].value) == ("Lima", quote, "Oslo")
    assert memory.explain("long").budget == 600
    assert tombstones.of(memory.db, "thread", "erased").forgotten


@pytest.mark.parametrize("question", ["猫叫什么？", "How old are the beagles?", "Any pet?"])
def test_its_index_and_vectors_still_find_things(graph, model, question):
    graph.invoke(question, thread_id="long")
    for remembered in ("They talked.", "city: Lima", "我家的猫叫团子。Our beagle is nine."):
        assert remembered in flat(model.last)


def test_its_paused_turn_finishes(graph):
    assert graph.get_state(on("paused")).interrupts[0].value == "Pay?"
    graph.invoke(Command(resume="yes"), thread_id="paused")
    assert texts(graph.memory.history("paused"))[2:] == ["Pay the bill", "", "Paid: yes", "Noted."]


def test_its_other_branches_can_be_switched_to(graph):
    memory = graph.memory
    before, _ = memory.branches("image", memory.history("image")[2].id)
    memory.switch("image", before.id)
    assert texts(memory.history("image"))[2] == "before the edit"


def test_its_old_checkpoints_can_be_gone_back_to(graph):
    graph.invoke("again", list(graph.get_state_history(on("image")))[-1].config)
    assert texts(graph.memory.history("image"))[::2] == ["Look", "before the edit", "again"]


def test_format_2_keeps_titles_explanations_and_facts_that_were_set_by_hand(restore):
    with chatkeep.Memory(restore("format-2")) as memory:
        assert memory.thread("image").title == "A picture"
        assert [fact.value for fact in memory.facts(user_id="bob")] == ["vegan"]
        found = memory.explain("long", memory.history("long")[-3].id)
        assert (found.summary, found.facts[0].value) == ("In short.", "Lima")


def test_a_turn_that_format_1_paused_at_any_node_finishes_once(restore, model):
    with chatkeep.create_graph(model, db=restore("format-1-paused"), tools=[pay]) as graph:
        paused = [thread.thread_id for thread in graph.memory.threads() if thread.paused]
        assert len(paused) == 7
        for name in paused:
            graph.invoke(Command(resume="yes") if name == "tool" else None, thread_id=name)
            between = ["", "Paid: yes"] if name == "tool" else []
            said = ["Hello", "Noted.", "my card is blue", *between, "Noted."]
            assert texts(graph.memory.history(name)) == said, name
            assert [fact.value for fact in graph.memory.facts(name)] == ["blue"], name
            assert graph.get_state(on(name)).next == ()
        assert len(model.requests()) == 5  # Two had their reply already.


def test_importing_from_it_does_not_migrate_it(restore, tmp_path):
    source = restore("format-1")
    report = chatkeep.import_history(source, tmp_path / "new.db")
    assert (report.imported, report.problems) == (54, [])
    with closing(open_database(source)) as db:
        assert db.value("SELECT max(version) FROM chatkeep_schema") == 1


def test_a_read_only_copy_of_it_can_be_read():
    code = """
        import os, shutil, sys, tempfile, chatkeep.memory.api
        with tempfile.TemporaryDirectory() as folder:
            path = shutil.copy(sys.argv[1], folder)
            os.chmod(folder, 0o777)
            os.chmod(path, 0o444)
            if not (child := os.fork()):
                if os.geteuid() == 0:  # Root ignores modes.
                    os.setuid(65534)
                memory = chatkeep.Memory(path)
                try:
                    memory.append("long", ["lost"])
                except chatkeep.StorageError as error:
                    print("read-only" in str(error), len(memory.history("long")), flush=True)
                os._exit(0)
            os.waitpid(child, 0)
    """
    assert output_of(python(code, DATA / "format-1.db")) == "True 46\n"


def test_reindexing_resumes_where_it_was_cut_short(restore, monkeypatch, caplog):
    location, add, added = restore("format-1"), index.add, []

    def failing_add(*given, **options):
        if len(added) == 3:
            raise KeyboardInterrupt
        added.append(add(*given, **options))

    monkeypatch.setattr(index, "_REINDEXED_AT_ONCE", 10)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(index, "add", failing_add)
        chatkeep.Memory(location)
    caplog.set_level("INFO", "chatkeep.progress")
    with chatkeep.Memory(location) as memory:
        assert len(memory.search("Filler", "long", limit=99)) == 20
        assert memory.search("beagles", "long")
    done, total = caplog.records[-1].args
    assert done == total < 54


def test_the_command_shows_the_progress_of_reindexing(path):
    shutil.copy(DATA / "format-1.db", path)
    first, second = (run_command("threads", "--db", path).stderr for _ in range(2))
    assert re.match(r"Updating the search index: 0 of (\d+) .*\n.*\1 of \1 messages", first)
    assert second == ""


@pytest.mark.parametrize("name", ["approval", "before_agent", "after_agent", "subgraph"])
def test_a_turn_that_format_2_paused_in_a_host_finishes_once(restore, model, name):
    with chatkeep.create_graph(model, db=restore("format-2-hosts"), tools=[pay]) as graph:
        memory = graph.memory
        host = create_agent(
            model, [pay], middleware=[memory.middleware()], checkpointer=memory.checkpointer
        )
        host = parent_of(graph, memory.checkpointer) if name == "subgraph" else host
        asks = name in ("approval", "subgraph")
        host.invoke(Command(resume="yes") if asks else None, on(name))
        said = ["Be kind.", "Hello", "Noted.", "Pay", *["", "Paid: yes"] * asks, "Noted."]
        assert texts(memory.history(name)) == said
        assert len(model.requests()) == (name != "after_agent")
        assert all(flat(request).count("Be kind.") == 1 for request in model.requests())


@pytest.mark.parametrize("with_ids", [False, True])
def test_what_format_2_forgot_does_not_come_back_in_a_copy(restore, model, with_ids):
    said = [("user", "Hello"), ("ai", "Noted."), ("user", "My code is 4711"), ("ai", "Noted.")]
    said += [("user", "Offline"), ("ai", "Yes."), ("user", "Next")]
    copy = [
        {"role": role, "content": text, "id": f"m{n}" if with_ids else None}
        for n, (role, text) in enumerate(said)
    ]
    with chatkeep.create_graph(model, db=restore("format-2-hosts")) as graph:
        graph.invoke({"messages": copy}, thread_id="forgot")
        questions = texts(graph.memory.history("forgot"))[::2]
    assert questions == ["Hello", *["Offline"] * with_ids, "Next"]
