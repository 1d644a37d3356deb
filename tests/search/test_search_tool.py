"""`search_memory`: pages, ranges and references."""

import re

import pytest
from langchain_core.messages import HumanMessage

from chatkeep import search_memory
from tests.search.test_recall import dated
from tests.support.fakes import calls, flat

BOOKS = [f"I read the book called Volume{n}x this spring." for n in range(30)]


@pytest.fixture
def run(make, model):
    """Ask a model that makes these calls in turn. Each is made from the results so far."""
    graph = make(tools=[search_memory], recall_budget=200, facts=False)
    for n, book in enumerate(BOOKS):
        graph.memory.append(n, [dated(book, f"2024-03-{n + 1:02}T12:00:00")], "u")

    def run(question, *steps):
        def reply(request):
            results = [message.text for message in request if message.type == "tool"]
            return steps[len(results)](results) if len(results) < len(steps) else "Done."

        model.reply = reply
        graph.invoke(question, thread_id="new", user_id="u")
        return [message.text for message in model.last if message.type == "tool"]

    run.memory = graph.memory
    return run


def searching(query="book", **arguments):
    return lambda results: calls("search_memory", query=query, **arguments)


@pytest.mark.parametrize("pages", [(1, 2, 3), (1, 1, 1)])
def test_the_pages_have_all_that_the_request_lacks_and_nothing_twice(run, model, pages):
    results = run("List all the books I mentioned.", *(searching(page=n) for n in pages))
    first = flat(model.requests()[0])
    assert "A selection of quotations" in first
    assert 0 < sum(book in first for book in BOOKS) < 7
    assert [flat(model.last).count(book) for book in BOOKS] == [1] * 30
    assert ["has more" in result for result in results] == [True, True, False]
    assert "Volume" not in flat(run.memory.history("new"))


@pytest.mark.parametrize("query", ["book", ""])
def test_a_range_limits_the_days(run, query):
    (result,) = run("Thanks", searching(query, since="2024-03-04", until="2024-03-05"))
    assert re.findall(r"Volume(\d+)x", result) == ["3", "4"]


def test_a_bad_date_is_explained_to_the_model(run):
    assert "since must be a date" in run("Thanks", searching(since="last week"))[0]


def test_read_memory_opens_what_was_found(run):
    run.memory.append(
        "long", ["The kayak", *(HumanMessage(f"Then line {n}.") for n in range(9))], "u"
    )

    def reading(results):
        return calls("read_memory", ref=re.search(r"The kayak \[(\w+)\]", results[0])[1])

    found, opened = run("Thanks", searching("kayak"), reading)
    assert "line 3" in opened
    assert opened != found
