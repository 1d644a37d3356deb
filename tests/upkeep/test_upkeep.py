"""Summaries, facts and vectors follow the commit, and no turn waits for them."""

import asyncio
import signal
import threading
import time

import pytest
from langchain_core.callbacks import UsageMetadataCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.types import Command

from chatkeep import Memory
from chatkeep.upkeep import jobs
from tests.conftest import every_database, on_sqlite
from tests.forget.test_forget import everything_stored
from tests.graph.test_tools import calling, pay, weather
from tests.search.test_recall import Topics
from tests.support.fakes import Fake, chatter, flat, on, stated_facts, texts
from tests.support.provider import job, usual_answer
from tests.support.servers import output_of, python, wait_until


class Gate:
    """A memory model that stops inside each call until it is opened."""

    def __init__(self):
        self.reached, self.opened = threading.Event(), threading.Event()
        self.model = Fake(extract=self.after(stated_facts), summary=self.after(str))

    def after(self, answer):
        def call(request):
            self.reached.set()
            assert self.opened.wait(60)
            return answer(request[-1].text)

        return call


@pytest.fixture
def gate(make):
    gate = Gate()
    yield gate
    gate.opened.set()


def values(graph, **ids):
    return [fact.value for fact in graph.memory.facts(**ids)]


@every_database
def test_a_hung_memory_model_delays_no_turn_and_its_work_coalesces(make, gate):
    graph = make(memory_model=gate.model, lock_timeout=5)
    graph.invoke("my n0 is v0", thread_id="t", user_id="u")
    assert gate.reached.wait(30)
    for n in range(1, 6):
        graph.invoke(f"my n{n} is v{n}", thread_id="t")
    gate.opened.set()
    assert values(graph, user_id="u") == [f"v{n}" for n in range(6)]
    assert len(gate.model.requests("extract")) == 2


@on_sqlite
async def test_a_slow_embedder_does_not_make_a_stored_turn_time_out(make, gate):
    embedder = Topics("x")
    embedder.embed_documents = lambda texts: gate.opened.wait(60) and [[1.0]] * len(texts)
    graph = make(embeddings=embedder)
    await asyncio.wait_for(graph.ainvoke("pay invoice 7", thread_id="t"), 10)
    assert len(graph.memory.history("t")) == 2
    gate.opened.set()
    assert graph.memory.catch_up()
    assert graph.memory.db.value("SELECT count(*) FROM chatkeep_vectors") == 2


@pytest.mark.parametrize("storage", ["sqlite-inline", "sqlite-background"], indirect=True)
def test_the_reply_after_a_tool_does_not_wait_for_extraction(make, model, gate):
    model.reply = calling("weather")
    graph = make(memory_model=gate.model, tools=[weather])
    for chunk, _ in graph.stream("my city is Oslo", on("t", user_id="u"), stream_mode="messages"):
        if chunk.text == "Done.":
            gate.opened.set()
    assert values(graph, user_id="u") == ["Oslo"]


@every_database
@pytest.mark.parametrize("containing", ["Zanzibar", None])
def test_what_is_forgotten_while_upkeep_reads_it_is_not_written(make, gate, storage, containing):
    graph = make(memory_model=gate.model, budget=200)
    graph.memory.append("t", ["my pet is Zanzibar. " * 12, AIMessage("OK")], "u")
    graph.invoke("More words. " * 12, thread_id="t")
    wait_until(lambda: {kind for kind, _ in gate.model.calls} == {"summary", "extract"})
    with Memory(**storage) as elsewhere:
        elsewhere.forget("t", containing=containing)
    gate.opened.set()
    assert graph.memory.catch_up()
    assert b"Zanzibar" not in everything_stored(graph)


@every_database
def test_an_edit_during_upkeep_wins(make, gate):
    graph = make(memory_model=gate.model)
    said = graph.invoke("my city is Oslo", thread_id="t", user_id="u")["messages"][0]
    assert gate.reached.wait(30)
    graph.update_state(on("t"), {"messages": [HumanMessage("my city is Lima", id=said.id)]})
    gate.opened.set()
    (city,) = graph.memory.facts("t")
    assert (city.value, city.earlier) == ("Lima", ())


@every_database
def test_upkeep_that_finishes_during_a_turn_does_not_make_it_stale(make, model, gate):
    graph = make(memory_model=gate.model, budget=200)
    graph.memory.append("t", ["Early words. " * 20, AIMessage("OK")])
    graph.invoke("More words. " * 12, thread_id="t")
    assert gate.reached.wait(30)
    model.reply = lambda request: gate.opened.set() or str(graph.memory.catch_up())
    assert graph.invoke("Meanwhile", thread_id="t")["messages"][-1].text == "True"
    assert graph.get_state(on("t")).values["summary"]


@every_database
def test_two_workers_do_not_pay_for_the_same_call(make, gate):
    graphs = [make(memory_model=gate.model) for _ in range(2)]
    graphs[0].invoke("my city is Oslo", thread_id="t", user_id="u")
    assert gate.reached.wait(30)
    graphs[1].invoke("my pet is Rex", thread_id="t")
    gate.opened.set()
    assert values(graphs[1], user_id="u") == ["Oslo", "Rex"]
    read = [r[-1].text.partition("New messages:")[2] for r in gate.model.requests("extract")]
    assert "".join(read).count("Oslo") == 1


@every_database
def test_work_that_a_kill_cut_short_resumes_at_the_next_turn_and_not_before(make, model, storage):
    code = """
        import sys, time, chatkeep
        from tests.support.fakes import Fake
        hangs = Fake(extract=lambda request: print(flush=True) or time.sleep(600))
        graph = chatkeep.create_graph(hangs, db=sys.argv[1])
        graph.invoke("my pet is Rex", thread_id=1, user_id="u")
        time.sleep(600)
    """
    process = python(code, storage["db"])
    process.stdout.readline()
    process.send_signal(signal.SIGKILL)
    process.wait()
    graph = make()
    graph.invoke("my city is Oslo", thread_id="stranger", user_id="other")
    assert graph.memory.catch_up()
    assert values(graph, user_id="u") == []
    graph.invoke("Hello again", thread_id=2, user_id="u")
    assert values(graph, user_id="u") == ["Rex"]


@every_database
@pytest.mark.parametrize("ending", ["", "graph.close()"])
def test_a_script_that_ends_at_once_has_its_facts(graph, storage, ending):
    code = f"""
        import sys, chatkeep
        from tests.support.fakes import Fake
        graph = chatkeep.create_graph(Fake(), memory_model=Fake(delay=0.5), db=sys.argv[1])
        graph.invoke("my pet is Rex", thread_id="t", user_id="u")
        {ending}
    """
    output_of(python(code, storage["db"]))
    assert values(graph, user_id="u") == ["Rex"]


@on_sqlite
def test_the_waits_are_bounded(make, gate, monkeypatch):
    monkeypatch.setattr(jobs, "WAIT_SECONDS", 0.1)
    graph = make(memory_model=gate.model)
    graph.invoke("my pet is Rex", thread_id="t", user_id="u")
    assert values(graph, user_id="u") == []
    graph.close()
    assert not gate.opened.is_set()


@on_sqlite
def test_a_failing_memory_model_is_not_called_for_every_turn(graph, model):
    working, model.extract = model.extract, ConnectionError()
    for n in range(30):
        graph.invoke(f"my n{n} is v", thread_id="t", user_id="u")
    assert 1 <= len(model.requests("extract")) < 5
    assert not graph.memory.catch_up()
    model.extract = working
    assert graph.memory.catch_up()
    assert len(graph.memory.facts("t")) == 30


@pytest.mark.parametrize("storage", ["sqlite-inline", "sqlite-background"], indirect=True)
def test_its_cost_is_counted_by_its_own_callbacks(make, model):
    usage = {"input_tokens": 7, "output_tokens": 1, "total_tokens": 8}
    model.extract = AIMessage("{}", usage_metadata=usage, response_metadata={"model_name": "m"})
    of_upkeep, of_turn = UsageMetadataCallbackHandler(), UsageMetadataCallbackHandler()
    graph = make(upkeep_callbacks=[of_upkeep])
    graph.invoke("my pet is Rex", {"callbacks": [of_turn]}, thread_id="t", user_id="u")
    graph.memory.catch_up()
    assert (of_upkeep.usage_metadata, of_turn.usage_metadata) == ({"m": usage}, {})


@on_sqlite
@pytest.mark.parametrize("provider", ["ollama"], indirect=True)
def test_a_server_that_takes_one_request_at_a_time_gets_no_upkeep_during_a_reply(make, provider):
    overlaps = []

    def answer(body):
        if job(body) == "reply":
            before = len(provider.bodies)
            time.sleep(0.5)
            overlaps.extend(provider.bodies[before:])
        return usual_answer(body)

    provider.answer = answer
    graph = make(provider.model(), base_url=provider.url)
    for text in ("my pet is Rex", "my city is Oslo", "my name is Lin"):
        graph.invoke(text, thread_id="t", user_id="u")
    assert (overlaps, values(graph, user_id="u")) == ([], ["Rex", "Oslo", "Lin"])


@every_database
def test_summarize_leaves_a_pause_alone(make, model):
    graph = make(tools=[pay])
    chatter(graph, 2)
    model.reply = calling("pay")
    graph.invoke("Pay", thread_id="t")
    graph.summarize("t")
    graph.invoke(Command(resume="yes"), thread_id="t")
    assert texts(graph.memory.history("t"))[-2:] == ["Paid: yes", "Done."]
    model.reply = "Noted."
    graph.invoke("And now?", thread_id="t")
    assert "They talked." in flat(model.last)


@on_sqlite
async def test_summarize_holds_up_no_turn(make, gate):
    graph = make(memory_model=gate.model, lock_timeout=5)
    chatter(graph, 2)
    summarizing = asyncio.create_task(asyncio.to_thread(graph.summarize, "t"))
    assert await asyncio.to_thread(gate.reached.wait, 30)
    await graph.ainvoke("Meanwhile", thread_id="t")
    gate.opened.set()
    await summarizing
    assert graph.get_state(on("t")).values["summary"]


def test_summarize_copes_with_notes_that_will_not_shrink(make, model):
    model.summary, model.condense = "note " * 30, "longer " * 400
    graph = make(budget=400)
    graph.memory.append("t", [m for n in range(60) for m in ("word " * 30, AIMessage("Yes."))])
    graph.summarize("t")
    assert model.requests("condense")
    assert 0 < len(graph.get_state(on("t")).values["summary"]) < 400


def test_the_summariser_is_told_each_day(make, model):
    graph = make(timezone="UTC")
    for day in ("2026-03-02", "2026-03-02", "2026-05-09"):
        time = {"created_at": f"{day}T12:00:00Z"}
        graph.memory.append("t", [HumanMessage("See you tomorrow", response_metadata=time)])
    graph.summarize("t")
    said = "user: See you tomorrow\n"
    days = f"[2026-03-02 Monday]\n{said}{said}[2026-05-09 Saturday]\n{said}"
    assert model.requests("summary")[0][-1].text.startswith(days)
