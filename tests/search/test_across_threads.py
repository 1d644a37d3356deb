"""Work that goes on in a new thread."""

import pytest

from tests.support.fakes import chatter, flat

TRIP = "For the Hokkaido trip we booked the ryokan in Otaru, and still need train passes."
THESIS = "My thesis chapter on medieval guilds needs a section about apprentices."


@pytest.fixture
def graph(make):
    graph = make(budget=4000, facts=False)
    for name, text in (("trip", TRIP), ("thesis", THESIS)):
        graph.memory.append(name, [text, ("ai", "Noted.")], "u")
    graph.memory.append("other", [f"Unrelated remark {n}." for n in range(200)], "u")
    return graph


def say(graph, model, text):
    graph.invoke(text, thread_id="new", user_id="u")
    return flat(model.last)


@pytest.mark.parametrize("greeting", [None, "Hi!"])
@pytest.mark.parametrize(
    "opening",
    [
        "What should we tackle next for the trip?",
        "Right, I finally have a free evening and lots of energy to sort out the trip.",
    ],
)
def test_a_thread_starts_with_what_bears_on_it_and_keeps_it(graph, model, greeting, opening):
    if greeting:
        assert TRIP not in say(graph, model, greeting)
    assert TRIP in say(graph, model, opening)
    chatter(graph, 5, "new")
    assert flat(model.last).count(TRIP) == 1
    assert THESIS not in flat(model.last)


def test_a_change_of_subject_does_the_same(graph, model):
    say(graph, model, "Time to sort out the trip.")
    said = "Enough of that, tonight I would rather push on with the guilds chapter before supper."
    assert THESIS in say(graph, model, said)


def test_it_outlasts_a_summary_while_the_subject_does(graph, model):
    on_it = "More about the Hokkaido trip: the ryokan, Otaru and the train. " + "And so on. " * 60
    while len(model.requests("summary")) < 2:
        assert TRIP in say(graph, model, on_it)
        graph.memory.catch_up()
    chatter(graph, 200, "new")
    assert TRIP not in flat(model.last)
