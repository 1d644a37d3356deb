"""A long tool loop keeps its sight and its place, and nothing cut is out of reach."""

import itertools
import logging

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool

from chatkeep.errors import ToolLimitError
from chatkeep.models.tokens import TokenCounter
from tests.forget.test_forget import everything_stored
from tests.support.fakes import Fake, assert_valid, calls, chatter, flat, texts
from tests.support.loops import (
    LOOPING,
    document,
    extends,
    opened,
    reader,
    reading,
    refs_in,
    run,
    script,
)

every_loop = pytest.mark.parametrize("kind", LOOPING)
size = TokenCounter().messages


@every_loop
@pytest.mark.parametrize("steps", [6, 100])
def test_the_turn_after_a_big_one_has_its_question_and_answer(open_front, kind, model, steps):
    tools = [reader(lambda n: 5000)]
    front = open_front(kind, budget=8000, tools=tools)
    script(model, *reading(range(steps)), "A or B?", "Done.")
    run(front, "Compare the plans.", tools)
    run(front, "Go ahead with B.", tools)
    assert_valid(model.last)
    for needed in ("Compare the plans.", "A or B?", document(steps - 1, 5000)):
        assert needed in flat(model.last)


@pytest.mark.parametrize("kind", ["graph", "turn"])
def test_a_turn_that_is_big_by_its_own_text_is_shortened(open_front, kind, model):
    front = open_front(kind)
    script(model, f"First, {'and so on, ' * 3000}so A or B?", "Done.")
    front.say(f"Compare these. {'A line of a plan. ' * 3000}Which is best?")
    front.say("Go ahead with B.")
    for needed in ("Compare these.", "Which is best?", "First,", "so A or B?"):
        assert needed in flat(model.last)
    assert size(model.last) <= 2000


@every_loop
def test_old_results_give_way_to_the_newest(open_front, kind, model):
    sizes = [5000 + 45_000 * (n * 7 % 10) // 9 for n in range(40)]
    tools = [reader(sizes.__getitem__)]
    front = open_front(kind, budget=32_000, tools=tools)
    script(model, *reading(range(40)), "Done.")
    run(front, "Read them all.", tools)
    requests = model.requests()
    assert [r[-1].content for r in requests[1:]] == list(map(document, range(40), sizes))
    assert max(map(size, requests)) <= 32_000
    assert sum(extends(later, earlier) for earlier, later in itertools.pairwise(requests)) >= 24


@every_loop
def test_many_steps_stay_within_the_budget_and_leave_a_record(open_front, kind, model):
    tools = [reader(lambda n: 600)]
    front = open_front(kind, budget=8000, tools=tools)
    script(model, *reading(range(200)), "Done.")
    run(front, "Read them all.", tools)
    assert max(map(size, model.requests())) <= 8000
    assert_valid(model.last)
    record = next(m.text for m in model.last if m.type == "human")
    assert "Read them all." in record and '- read {"n": ' in record
    listing = opened(front, refs_in(record)[0])
    assert all(f'read: {{"n": {n}}}' in listing for n in range(200))
    assert opened(front, refs_in(listing)[3]) == document(3, 600)


@pytest.mark.parametrize("kind", ["graph", "middleware", "turn"])
def test_parallel_results_fit_beside_their_own_calls(open_front, kind, model):
    tools = [reader(lambda n: 2000)]
    front = open_front(kind, budget=8000, tools=tools)
    many = [{"name": "read", "args": {"n": n}, "id": f"c{n}"} for n in range(300)]
    script(model, call := AIMessage("", tool_calls=many), "Done.")
    run(front, "Read them all.", tools)
    assert_valid(model.last)
    assert size(model.last) - size([call]) <= 8000
    ref = model.last[-1].text.removeprefix("[cut: ").removesuffix("]")
    assert opened(front, ref) == document(299, 2000)


@pytest.mark.parametrize("kind", [*LOOPING, "deep"])
def test_the_model_opens_a_stub_in_its_own_turn_and_keeps_it_in_the_next(open_front, kind, model):
    tools = [reader(lambda n: 3000)]
    front = open_front(kind, budget=4000, tools=tools)

    def open_first(request):
        assert "7000" not in flat(request)
        stub = next(m.text for m in request if m.type == "tool")
        return calls("read_memory", ref=refs_in(stub)[0])

    script(model, *reading(range(5)), open_first, "It is in the first.", "Yes.")
    run(front, "Read them all.", tools)
    assert model.last[-1].text == document(0, 3000)
    assert texts(front.memory.history("t")).count(document(0, 3000)) == 1
    run(front, "Thanks.", tools)
    assert document(0, 3000) in texts(model.last)


def test_a_result_larger_than_the_budget_is_read_in_pages(open_front, model):
    @tool
    def read(n: int):
        """Read a file."""
        return "".join(f"第{line}行，内容不同。" for line in range(3000))

    front = open_front("graph", tools=[read])
    script(model, *reading([0]), "Done.")
    front.say("Read it.")
    assert size(model.last) <= 2000
    assert opened(front, refs_in(model.last[-1].text)[0]) == read.invoke({"n": 0})


def test_a_summary_note_opens_to_its_turns_as_recall_would_quote_them(make, model):
    def without_private(messages):
        return [message for message in messages if "private" not in message.text]

    graph = make(budget=1000, tools=[reader(len)], message_filter=without_private)
    for said in (
        "The gate is green.",
        "A private matter.",
        "my city is Oslo",
        "my city is now Rome",
    ):
        graph.invoke(said, thread_id="t", user_id="u")
    chatter(graph, 25)
    covered = model.last[0].text.split("[messages ")[1].split("]")[0]
    text = opened(graph, covered)
    assert "user: The gate is green." in text and "private" not in text
    assert "user: my city is Oslo [Outdated." in text
    assert opened(graph, "1-9999").startswith("Nothing")


def test_an_excerpt_opens_to_its_surroundings_only_where_it_was_sent(make, model):
    graph = make(tools=[reader(len)])
    graph.memory.append("old", ["Who mends the kayak?", AIMessage("Ask in town."), "Ottoline"], "u")
    graph.memory.append("other", ["Hello."], "u")

    def open_excerpt(request):
        line = next(line for line in request[-1].text.splitlines() if "mends the kayak? [" in line)
        return calls("read_memory", ref=line.rpartition("[")[2].rstrip("]"))

    script(model, open_excerpt, "Done.", "Fine.")
    graph.invoke("What about the kayak?", thread_id="t", user_id="u")
    assert "Ottoline" in model.last[-1].text
    ref = model.last[-2].tool_calls[0]["args"]["ref"]
    assert opened(graph, ref, "other").startswith("Nothing")

    graph.memory.forget("old")
    assert b"Ottoline" not in everything_stored(graph)
    graph.invoke("Thanks.", thread_id="t")
    assert "Ottoline" not in flat(model.last) and "mends" not in flat(model.last)


@pytest.mark.parametrize("ref", ["m1-000000", "s1-abcdef", "e00000", "1-2", "../old", "", "1 OR 1"])
def test_a_guessed_reference_opens_nothing(make, ref):
    graph = make()
    graph.memory.append("old", ["A private matter.", AIMessage("Noted.")], "u")
    graph.memory.append("t", ["Hello."], "u")
    assert opened(graph, ref).startswith("Nothing")


class Binding(Fake):
    bound: list = []  # noqa: RUF012

    def bind_tools(self, tools, **kwargs):
        self.bound = [tool.name for tool in tools]
        return self


@pytest.mark.parametrize("kind", ["graph", "middleware"])
@pytest.mark.parametrize(
    ("has_tools", "settings", "bound"),
    [(True, {}, ["read_memory", "read"]), (True, {"read_tool": False}, ["read"]), (False, {}, [])],
)
def test_only_an_agent_with_tools_is_given_read_memory(
    open_front, kind, has_tools, settings, bound
):
    model = Binding()
    front = open_front(kind, model, tools=[reader(lambda n: 30_000)] * has_tools, **settings)
    script(model, *reading([0] * has_tools), "Done.")
    front.say("Go")
    assert model.bound == bound
    assert ("read_memory" in flat(model.last)) == ("read_memory" in bound)


@pytest.mark.parametrize("kind", ["graph", "middleware"])
def test_an_apps_own_tool_of_that_name_is_left_alone(open_front, kind, model):
    @tool
    def read_memory(address: int):
        """Read a device's RAM."""
        return "0xBEEF"

    front = open_front(kind, tools=[read_memory])
    script(model, calls("read_memory", address=1), "Done.")
    front.say("Go")
    assert "0xBEEF" in texts(front.memory.history("t"))


@pytest.mark.parametrize("kind", ["graph", "middleware", "turn"])
def test_a_detail_that_stands_only_in_a_call_is_found(open_front, kind, model):
    @tool
    def write(text: str):
        """Write a file."""
        return "Written."

    front = open_front(kind, tools=[write])
    script(model, calls("write", text="Notes\nThe gateway is Halcyon-9."), "Done.", "Yes.")
    run(front, "Save it.", [write], user_id="u")
    assert [m.type for m in front.memory.search("gateway", user_id="u")] == ["ai"]
    run(front, "What is the gateway?", [write], thread_id="new", user_id="u")
    assert "The gateway is Halcyon-9." in model.last[-1].text


@pytest.mark.parametrize("kind", ["middleware", "turn"])
@pytest.mark.parametrize("deferred", [True, False])
def test_deferred_tools_do_not_count_and_others_warn(open_front, kind, model, caplog, deferred):
    extras, words = {"defer_loading": deferred}, "It does one of very many things. " * 5
    tools = [tool(f"t{n}", description=words, extras=extras)(lambda x: x) for n in range(100)]
    front = open_front(kind, budget=2000 + len(kind), tools=tools)
    with caplog.at_level(logging.WARNING):
        run(front, "The gate is green.", tools)
        run(front, "Thanks.", tools)
    assert ("The gate is green." in flat(model.last)) == deferred
    assert caplog.text.count("The tools take about") == (not deferred)


@pytest.mark.parametrize("cycle", [1, 3])
def test_a_loop_that_goes_nowhere_is_ended(make, model, cycle):
    numbers = itertools.cycle(range(cycle))
    model.reply = lambda request: calls("read", n=next(numbers))
    with pytest.raises(ToolLimitError):
        make(tools=[reader(lambda n: 80)]).invoke("Go", thread_id="t")
    assert len(model.requests()) == 11 + cycle
    assert "Answer with what you have" in model.last[-1].text


def test_a_limit_that_is_given_lets_a_model_poll(make, model):
    script(model, *reading([0] * 20), "Ready.")
    graph = make(tools=[reader(lambda n: 80)], max_tool_steps=20)
    assert texts(graph.invoke("Wait", thread_id="t")["messages"]).count(document(0, 80)) == 20
