"""The tool loop, and pausing it."""

import pytest
from langchain_core.messages import AIMessage, RemoveMessage
from langchain_core.tools import tool
from langgraph.types import Command, interrupt

import chatkeep
from chatkeep import UsageError
from chatkeep.errors import ToolLimitError
from chatkeep.models.tokens import TokenCounter
from tests.conftest import every_backend
from tests.support.fakes import assert_valid, calls, chatter, flat, on, texts


@tool
def weather():
    """The weather."""
    return "Sunny."


@tool
def dump():
    """A great deal of text."""
    return (
        "START "
        + "row of data. " * 3000
        + "The checksum is 7421. "
        + "row of data. " * 3000
        + "END"
    )


@tool
def pay():
    """Pay, once the user agrees."""
    return f"Paid: {interrupt('Pay?')}"


def calling(*names, **arguments):
    return lambda request: calls(*names, **arguments) if request[-1].type == "human" else "Done."


async def test_the_whole_exchange_is_one_turn(make, model):
    model.reply = calling("weather")
    graph = make(tools=[weather])
    await graph.ainvoke("my city is Oslo", thread_id="t", user_id="u")
    graph.invoke("I am going out", thread_id="t")
    assert [m.type for m in graph.memory.history("t")] == ["human", "ai", "tool", "ai"] * 2
    assert [fact.value for fact in graph.memory.facts("t")] == ["Oslo"]
    assert len(model.requests("extract")) == 2
    assert graph.memory.forget("t", containing="Oslo").messages == 4


def test_summaries_take_whole_exchanges(make, model):
    model.reply = calling("weather")
    graph = make(tools=[weather], budget=700)
    chatter(graph, 20)
    assert len(graph.memory.history("t")) == 80
    for request in model.requests():
        assert_valid(request)
    first = model.requests("summary")[0][-1].text.rpartition("\n---\n")[0]
    assert first.partition("\n")[2].startswith("user: ") and first.endswith(
        "weather: Sunny.\nassistant: Done."
    )


def test_a_large_result_is_cut_in_the_request_and_whole_in_the_history(make, model):
    model.reply = calling("dump", "weather")
    graph = make(tools=[dump, weather], budget=1500)
    graph.invoke("Go", thread_id="t")
    assert TokenCounter().messages(model.last) <= 1500
    assert texts(model.last)[-2].startswith("START") and texts(model.last)[-2].endswith("END")
    assert texts(model.last)[-1] == "Sunny."
    assert graph.memory.history("t")[2].text == dump.invoke({})
    assert "The checksum is 7421." in flat(graph.preview("What checksum?", thread_id="t"))


def test_the_step_limit_asks_for_an_answer_and_then_gives_up(make, model):
    graph = make(tools=[weather], max_tool_steps=2)
    model.reply = lambda request: "Enough." if "limit" in request[-1].text else calls("weather")
    assert texts(graph.invoke("Go", thread_id="t")["messages"]).count("Sunny.") == 2
    model.reply = lambda request: calls("weather")
    with pytest.raises(ToolLimitError, match="max_tool_steps"):
        graph.invoke("Go", thread_id="endless")
    assert texts(graph.memory.history("endless")).count("Sunny.") == 2


def test_a_malformed_or_unknown_call_is_answered_with_an_error(make, model):
    broken = {"name": "weather", "args": "{oops", "id": "b", "error": None}
    script = iter([AIMessage("", invalid_tool_calls=[broken]), calls("nothing"), "Sorry."])
    model.reply = lambda request: next(script)
    make(tools=[weather]).invoke("Go", thread_id="t")
    assert_valid(model.last)
    assert [m.status for m in model.last if m.type == "tool"] == ["error", "error"]


def test_a_tool_that_raises_fails_the_turn_cleanly(make, model):
    @tool
    def crash():
        """Fails."""
        raise OSError("disk")

    model.reply = calling("crash")
    graph = make(tools=[crash])
    with pytest.raises(OSError, match="disk"):
        graph.invoke("Go", thread_id="t")
    assert graph.memory.threads() == []


@every_backend
def test_a_paused_turn_is_finished_after_a_restart(make, model):
    model.reply = calling("pay", "weather")
    graph = make(tools=[pay, weather])
    for update in graph.stream("my card is blue", thread_id="t", user_id="u"):
        if "__interrupt__" in update:
            break
    assert (graph.memory.history("t"), graph.memory.facts("t")) == ([], [])
    graph.close()

    graph = make(tools=[pay, weather])
    assert graph.get_state(on("t")).interrupts[0].value == "Pay?"
    assert graph.memory.threads()[0].paused
    graph.invoke(Command(resume="yes"), thread_id="t")
    assert texts(graph.memory.history("t")) == [
        "my card is blue",
        "",
        "Paid: yes",
        "Sunny.",
        "Done.",
    ]
    assert [fact.value for fact in graph.memory.facts("t")] == ["blue"]
    with pytest.raises(UsageError, match="no paused turn"):
        graph.invoke(Command(resume="again"), thread_id="t")


@every_backend
def test_a_turn_can_pause_twice_and_survive_a_failed_resume(make, model):
    @tool
    def sign():
        """Asks twice."""
        return f"{interrupt('One?')} {interrupt('Two?')}"

    model.reply = calling("sign")
    graph = make(tools=[sign])
    graph.invoke("Go", thread_id="t")
    assert graph.invoke(Command(resume="a"), thread_id="t")["__interrupt__"][0].value == "Two?"
    model.reply = RuntimeError()
    with pytest.raises(RuntimeError):
        graph.invoke(Command(resume="b"), thread_id="t")
    model.reply = "Done."
    graph.invoke(Command(resume="The tool is not asked again."), thread_id="t")
    assert texts(graph.memory.history("t")) == ["Go", "", "a b", "Done."]


@every_backend
@pytest.mark.parametrize("earlier", [0, 2])
def test_a_new_message_abandons_a_paused_turn(make, model, earlier):
    graph = make(tools=[pay])
    chatter(graph, earlier)
    model.reply = calling("pay")
    graph.invoke("my card is blue", thread_id="t", user_id="u")
    model.reply = "Fine."
    graph.invoke("Never mind", graph.get_state(on("t")).config)
    assert "blue" not in flat(model.last)
    assert texts(graph.memory.history("t"))[2 * earlier :] == ["Never mind", "Fine."]
    assert (graph.memory.facts("t"), graph.get_state(on("t")).next) == ([], ())


def test_the_memory_tool_searches_only_this_users_threads(make, model):
    model.reply = calling("search_memory", query="parrot")
    graph = make(tools=[chatkeep.search_memory])
    graph.memory.append("a", ["My parrot is Zanzibar."], "ann")
    graph.memory.append("b", ["My parrot is Rex."], "bob")
    graph.invoke("Look it up", thread_id="t", user_id="ann")
    assert "Zanzibar" in model.last[-1].text
    assert "Rex" not in model.last[-1].text
    graph.invoke("Look it up", thread_id="nobody's")
    assert model.last[-1].text == "Nothing was found."


def test_replies_in_the_input_are_not_tool_steps(make, model):
    model.reply = calling("weather")
    earlier = [("user", "q"), ("ai", "a")] * 12
    assert (
        texts(make(tools=[weather]).invoke([*earlier, "Go"], thread_id="t")["messages"])[-2]
        == "Sunny."
    )


def test_an_edit_during_a_pause_counts_once_the_turn_finishes(make, model):
    graph = make(tools=[pay])
    chatter(graph, 1)
    model.reply = calling("pay")
    messages = graph.invoke("Go", thread_id="t")["messages"]
    graph.update_state(
        on("t"), {"messages": [RemoveMessage(m.id) for m in messages[:2]]}, "respond"
    )
    graph.invoke(Command(resume="yes"), thread_id="t")
    assert texts(graph.memory.history("t")) == ["Go", "", "Paid: yes", "Done."]


@pytest.mark.parametrize("ids", [["same", "same"], ["", ""], [None, None]])
def test_parallel_calls_with_odd_ids_each_run_once(make, model, ids):
    ran = []

    @tool
    def tide(port: str):
        """The next high tide."""
        ran.append(port)
        return f"{port}: noon"

    ports = ["Oban", "Wick"]
    made = [{"name": "tide", "args": {"port": p}, "id": i} for p, i in zip(ports, ids, strict=True)]
    model.reply = lambda r: AIMessage("", tool_calls=made) if r[-1].type == "human" else "Done."
    make(tools=[tide]).invoke("Both", thread_id="t")
    assert_valid(model.last)
    results = {result.tool_call_id: result.text for result in model.last[-2:]}
    assert [results[call["id"]] for call in model.last[-3].tool_calls] == [
        "Oban: noon",
        "Wick: noon",
    ]
    assert sorted(ran) == ports


@pytest.mark.parametrize(
    ("names", "last"), [(["ticket"], "No. 7"), (["ticket", "weather"], "Done.")]
)
def test_a_turn_ends_with_the_results_if_all_its_tools_return_directly(make, model, names, last):
    @tool(return_direct=True)
    def ticket():
        """Opens a ticket."""
        return "No. 7"

    model.reply = calling(*names)
    graph = make(tools=[ticket, weather])
    for _ in range(2):
        assert graph.invoke("Help", thread_id="t")["messages"][-1].text == last
        assert_valid(model.last)
    assert graph.memory.history("t")[-1].text == last


@every_backend
@pytest.mark.parametrize("called", [["pay"], ["pay", "weather"]])
def test_a_graph_without_the_tools_leaves_a_paused_turn_paused(make, model, called):
    model.reply = calling(*called)
    graph = make(tools=[pay, weather])
    graph.invoke("Go", thread_id="t")
    with pytest.raises(UsageError, match="paused at 'tools'"):
        make().invoke(Command(resume="yes"), thread_id="t")
    graph.invoke(Command(resume="yes"), thread_id="t")
    assert "Paid: yes" in texts(graph.memory.history("t"))
