"""`memory.turn`: a whole turn with no graph."""

import asyncio

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import tool

from chatkeep import Memory, UsageError
from chatkeep.models.tokens import TokenCounter
from tests.conftest import every_backend, every_backend_and_mode, on_sqlite
from tests.graph.test_tools import calling, weather
from tests.support.fakes import assert_valid, calls, flat, texts
from tests.support.servers import output_of, python


@pytest.fixture
def memory(storage, model):
    with Memory(**storage, memory_model=model, budget=500) as memory:
        yield memory


def say(memory, model, text, **ids):
    with memory.turn("t", **ids) as turn:
        turn.commit([text, model.invoke(turn.request([text], system="Be brief."))])


@every_backend_and_mode
def test_it_summarises_learns_and_recalls_within_the_budget(memory, model):
    say(memory, model, "my parrot is Zanzibar", user_id="u")
    for n in range(40):
        say(memory, model, f"Filler line {n} about nothing.")
    memory.catch_up()
    say(memory, model, "Which parrot?")
    for request in model.requests():
        assert_valid(request)
        assert TokenCounter().messages(request) <= 500
    for part in ("Be brief.", "Notes on", "parrot: Zanzibar", "my parrot is Zanzibar"):
        assert part in flat(model.last)
    assert memory.explain("t").recalled


@every_backend
async def test_without_a_commit_nothing_is_stored(memory):
    async with memory.turn("t") as turn:
        assert texts(await turn.arequest("lost")) == ["lost"]
    with pytest.raises(RuntimeError), memory.turn("t") as turn:
        turn.request("lost")
        raise RuntimeError
    assert memory.threads() == []
    async with memory.turn("t") as turn:
        await turn.acommit(["kept", AIMessage("Yes.")])
        with pytest.raises(UsageError, match="only once"):
            await turn.acommit(["twice"])
    assert texts(memory.history("t")) == ["kept", "Yes."]


def test_a_tool_loop_is_one_turn_and_its_tools_count(memory):
    call = calls("weather")
    loop = ["Weather?", call, ToolMessage("Sunny.", tool_call_id=call.tool_calls[0]["id"])]
    with memory.turn("t") as turn:
        turn.request(loop[:1], tools=[weather])
        assert_valid(turn.request(loop, tools=[weather]))
        turn.commit([*loop, AIMessage("Fine.")])
    assert memory.explain("t").parts["tools"] > 0
    assert memory.forget("t", containing="Sunny").messages == 4


def test_a_thread_passes_between_the_graph_and_a_turn(graph, model):
    graph.invoke("a", thread_id="t")
    say(graph.memory, model, "b")
    assert texts(graph.invoke("c", thread_id="t")["messages"])[::2] == ["a", "b", "c"]


def test_the_core_loads_no_graph_and_no_heavy_library(path):
    code = """
        import sys, chatkeep
        with chatkeep.Memory(sys.argv[1]).turn("t") as turn:
            turn.commit([*turn.request("hi"), ("ai", "Hello.")])
        print(*sys.modules)
        from tests.support.fakes import Fake
        chatkeep.create_graph(Fake(), db=sys.argv[1]).invoke("hi", thread_id="t")
        print(*sys.modules)
    """
    core, graph = (set(line.split()) for line in output_of(python(code, path)).splitlines())
    assert "langgraph.graph" in graph - core
    assert not graph & {"openai", "sqlalchemy", "redis", "numpy", "tokenizers"}


@on_sqlite
async def test_waiting_for_a_thread_takes_no_worker(memory):
    history = memory.chat_history("busy")
    async with memory.turn("busy"):
        waiting = asyncio.gather(*(history.aadd_messages([HumanMessage("x")]) for _ in range(40)))
        await asyncio.sleep(0.2)
        async with asyncio.timeout(20), memory.turn("other") as turn:
            await turn.acommit(["hi", AIMessage("Hello.")])
    await waiting
    assert len(history.messages) == 40


def test_a_tool_of_the_users_own_that_is_named_search_memory_keeps_its_result(make, model):
    @tool
    def search_memory():
        """The app's own."""
        return "From the CRM."

    model.reply = calling("search_memory")
    graph = make(tools=[search_memory])
    graph.invoke("Look", thread_id="t")
    assert graph.memory.history("t")[2].text == "From the CRM."


def resend(graph, copy, text):
    copy.append({"role": "user", "content": text})
    reply = graph.invoke({"messages": copy}, thread_id="t")["messages"][-1]
    copy.append({"role": "assistant", "content": reply.text})


@pytest.mark.parametrize("budget", [150, 8000])
@pytest.mark.parametrize("text", ["Message {}", "Again"])
def test_a_history_resent_without_ids_is_stored_once(make, model, budget, text):
    graph, copy = make(budget=budget), [{"role": "system", "content": "Be kind."}]
    for n in range(10):
        resend(graph, copy, text.format(n))
    assert texts(graph.memory.history("t")) == [message["content"] for message in copy]
    assert all("Be kind." in request[0].text for request in model.requests())


@pytest.mark.parametrize("containing", ["4711", None])
@pytest.mark.parametrize("position", range(3))
def test_a_resent_copy_never_restores_forgotten_text(graph, model, containing, position):
    copy = []
    for n in range(3):
        resend(graph, copy, "The code is 4711" if n == position else f"Line {n}")
    graph.memory.forget("t", containing=containing)
    for text in ("next", "and next"):
        resend(graph, copy, text)
        assert "4711" not in flat(model.last) + flat(graph.memory.history("t"))
    assert texts(graph.memory.history("t"))[-4::2] == ["next", "and next"]


@pytest.mark.parametrize("with_ids", [False, True])
def test_commit_and_append_compare_no_texts(memory, with_ids):
    def thanks(n):
        ids = [f"q{n}", f"a{n}"] if with_ids else [None, None]
        return [HumanMessage("Thanks", id=ids[0]), AIMessage("You're welcome.", id=ids[1])]

    memory.append("t", thanks(0))
    memory.append("t", thanks(1))
    with memory.turn("t") as turn:
        turn.commit([*thanks(2), *thanks(3)])
    assert len(memory.history("t")) == 8


def test_appending_stores_an_id_once_and_a_forgotten_one_never(memory):
    first = [HumanMessage("Book it.", id="q1"), AIMessage("Booked.", id="a1")]
    second = [HumanMessage("Pay it.", id="q2"), AIMessage("Paid.", id="a2")]
    memory.append("t", first)
    memory.append("t", [*first, *second])
    assert texts(memory.history("t")) == texts([*first, *second])
    memory.forget("t")
    memory.append("t", [*second, "New."])
    assert texts(memory.history("t")) == ["New."]


def test_a_dict_keeps_its_own_time(memory):
    said = {"role": "user", "content": "I sowed leeks.", "created_at": "2025-03-02T10:00:00+00:00"}
    memory.append("t", [said])
    assert memory.history("t")[0].response_metadata["created_at"] == said["created_at"]
    with pytest.raises(UsageError, match="ISO 8601"):
        memory.append("t", [said | {"created_at": "Monday"}])


def rows_in(memory):
    tables = memory.db.rows("SELECT name FROM sqlite_master WHERE type = 'table'")
    return [memory.db.rows(f"SELECT * FROM {table}") for (table,) in tables]


@on_sqlite
def test_a_preview_waits_for_no_turn_and_writes_nothing(memory):
    memory.append("t", ["Hello.", AIMessage("Hi.")])
    before = rows_in(memory)
    with memory.turn("t"):
        for name in ("t", "new"):
            with memory.turn(name, "bob", preview=True) as preview:
                assert texts(preview.request("And?"))[-1] == "And?"
                with pytest.raises(UsageError, match="preview"):
                    preview.commit(["And?", AIMessage("So.")])
    assert rows_in(memory) == before
