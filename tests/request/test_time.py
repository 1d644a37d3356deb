"""What the model is told about the date."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from langchain_core.messages import AIMessage, HumanMessage

from chatkeep import UsageError
from tests.support.fakes import flat, texts

EAST, WEST = "Pacific/Kiritimati", "Pacific/Pago_Pago"  # They are never on the same day.


def today_in(zone):
    return f"Today is {datetime.now(ZoneInfo(zone)):%A %Y-%m-%d}."


def at(time, text):
    dated = {"response_metadata": {"created_at": time}}
    return [HumanMessage(text, **dated), AIMessage("Noted.", **dated)]


def test_every_request_says_what_day_it_is_where_the_user_is(make, model):
    graph = make(timezone=EAST)
    graph.invoke("hi", thread_id="t")
    assert model.last[0].text.endswith(today_in(EAST))
    graph.invoke("hi", thread_id="t", timezone=WEST)
    assert model.last[-1].text.startswith(today_in(WEST))
    with pytest.raises(UsageError, match="Asia/Shanghai"):
        graph.invoke("hi", thread_id="t", timezone="Mars/Olympus")
    assert len(graph.memory.history("t")) == 4


def test_a_fact_and_a_quotation_have_the_day_they_were_said_there(make, model):
    graph = make(timezone="Asia/Shanghai")
    graph.memory.append("old", at("2025-03-01T20:00:00+00:00", "my surgery is tomorrow"), "u")
    graph.summarize("old")
    graph.invoke("When is the surgery?", thread_id="new", user_id="u")
    assert "- surgery: tomorrow (2025-03-02)" in flat(model.last)
    assert "[2025-03-02 Sunday, other chat 1]\nuser: my surgery is tomorrow" in flat(model.last)


def test_a_gap_is_shown_and_neither_is_stored_nor_moves_the_prefix(graph, model):
    graph.memory.append("t", at((datetime.now(UTC) - timedelta(305)).isoformat(), "Bye"))
    graph.invoke("Back again", thread_id="t")
    first = texts(model.last)
    assert first[-1].endswith("10 months after the previous message]\n\nBack again")
    graph.invoke("So", thread_id="t")
    assert texts(model.last) == [*first, "Noted.", "So"]
    assert texts(graph.memory.history("t"))[::2] == ["Bye", "Back again", "So"]


def test_a_running_process_shows_earlier_turns_as_a_new_one_would(make):
    graph = make(timezone=EAST)
    graph.memory.append("t", at("2024-01-01T12:00:00Z", "one") + at("2024-03-01T12:00:00Z", "two"))
    for text in ("three", "four"):
        graph.invoke(text, thread_id="t")
        for zone in (EAST, WEST):
            fresh = make(timezone=EAST).preview("next", thread_id="t", timezone=zone)
            assert texts(graph.preview("next", thread_id="t", timezone=zone)) == texts(fresh)
            assert flat(fresh).count("after the previous message") == 2
