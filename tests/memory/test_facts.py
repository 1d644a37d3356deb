"""What is learned about the user, and what is not."""

import json

import pytest
from langchain_core.messages import AIMessage, HumanMessage

from chatkeep import UsageError
from chatkeep.errors import RequestRefusedError
from tests.conftest import every_backend
from tests.support.fakes import chatter, flat, on

PHONE = '{"facts": [{"quote": "call 13800138000", "key": "phone", "value": "13800138000"}]}'


def fact(quote, key, value):
    return json.dumps({"facts": [{"quote": quote, "key": key, "value": value}]})


def known(graph):
    return {found.key: found.value for found in graph.memory.facts(user_id="u")}


def say(graph, text, thread_id="t"):
    return graph.invoke(text, thread_id=thread_id, user_id="u")


@pytest.mark.parametrize(
    ("answer", "is_read"),
    [
        (f"<think>Perhaps {{this}}?</think>\n{PHONE}", True),
        (f"Here [1] it is {{roughly}}:\n```json\n{PHONE}\n```\nDone.", True),
        (f"[{PHONE}]", False),
        ("", False),
        (PHONE[:-8], False),
        ('{"facts": [null, 3, {"key": {}}]}', False),
        (AIMessage(PHONE, response_metadata={"finish_reason": "length"}), False),
        (RuntimeError("429"), False),
    ],
)
def test_what_extractors_really_write(graph, model, answer, is_read):
    model.extract = answer
    assert say(graph, "Please call 13800138000.")["messages"][-1].text == "Noted."
    assert known(graph) == ({"phone": "13800138000"} if is_read else {})


@pytest.mark.parametrize(
    "answer",
    [
        fact("I own a yacht", "boat", "yacht"),
        fact("You live in Paris", "city", "Paris"),
        fact("Ann keeps bees", "hobby", "bees"),
        fact("call 13800138000", "job", "dentist"),
        fact("call 13800138000", "phone", "call 13900139000"),
        fact("Am I a nurse", "job", "nurse"),
    ],
)
def test_a_fact_must_rest_on_the_users_own_statement(graph, model, answer):
    graph.memory.append("other", [AIMessage("Ann keeps bees")], "u")
    model.reply, model.extract = "You live in Paris.", answer
    say(graph, "About bees: call 13800138000. Am I a nurse?")
    assert "Ann keeps bees" in flat(model.last)
    assert known(graph) == {}


@every_backend
def test_a_correction_replaces_the_value_and_keeps_the_earlier_ones(graph, model):
    for thread_id, city in enumerate(["Beijing", "Shanghai", "Beijing", "Beijing"]):
        say(graph, f"Well, my city is {city}.", thread_id)
    (city,) = graph.memory.facts(user_id="u")
    assert (city.value, city.quote, city.thread_id) == ("Beijing", "my city is Beijing", "2")
    assert city.message_id == graph.memory.history("2")[0].id
    assert [old.value for old in city.earlier] == ["Beijing", "Shanghai"]
    assert all(old.created_at for old in city.earlier)
    say(graph, "hello", "new")
    assert model.last[0].text.endswith("- city: Beijing")


@pytest.mark.parametrize("key", ["current location", "Residence", "居住地"])
def test_a_correction_under_another_name_is_still_a_correction(graph, model, key):
    say(graph, "my city is Beijing")
    model.extract = fact("I moved to Shanghai", key, "Shanghai")
    say(graph, "I moved to Shanghai")
    assert known(graph) == {key: "Shanghai"}


def test_one_preference_said_three_ways_is_one_fact(graph, model):
    for quote, key, value in [
        ("I like green tea", "favorite_drink", "green tea"),
        ("Green tea is the best", "User's preferred drink", "Green Tea"),
        ("give me green teas", "hot drink", "green teas"),
    ]:
        model.extract = fact(quote, key, value)
        say(graph, quote)
    assert len(known(graph)) == 1


def test_without_a_user_facts_come_with_the_first_summary(make, model):
    graph = make(budget=600)
    graph.invoke("my name is Lin", thread_id="t")
    while not model.requests("summary"):
        assert not model.requests("extract")
        chatter(graph, 1)
    chatter(graph, 1)
    assert "- name: Lin" in model.last[0].text


def test_a_failed_extraction_is_made_up_for(graph, model):
    working, model.extract = model.extract, ConnectionError()
    say(graph, "my name is Lin")
    model.extract = working
    say(graph, "my city is Oslo")
    assert known(graph) == {"name": "Lin", "city": "Oslo"}


def test_old_history_does_not_overrule_a_newer_fact(graph):
    say(graph, "my city is Shanghai")
    old = HumanMessage(
        "my city is Beijing", response_metadata={"created_at": "2020-01-01T00:00:00"}
    )
    graph.memory.append("old", [old], "u")
    graph.summarize("old")
    assert known(graph) == {"city": "Shanghai"}
    assert [old.value for old in graph.memory.facts(user_id="u")[0].earlier] == ["Beijing"]


def test_when_facts_outgrow_their_share_the_relevant_ones_are_sent(make, model):
    graph = make(budget=1000, recall_budget=0)
    for n in range(60):
        say(graph, "my allergy is peanuts" if n == 30 else f"my thing{n} is item{n}")
    say(graph, "Any allergies?", "new")
    assert "- allergy: peanuts" in model.last[-1].text
    assert graph.memory.explain("new").parts["facts"] <= 100
    assert graph.memory.explain("new").left_out["facts"] > 40


@every_backend
def test_a_wrong_fact_can_be_deleted(graph, model):
    say(graph, "my city is Oslo and my name is Lin")
    graph.memory.delete_fact("city", user_id="u")
    say(graph, "hello")
    assert known(graph) == {"name": "Lin"}
    with pytest.raises(UsageError, match="no fact named 'city'"):
        graph.memory.delete_fact("city", user_id="u")


def test_a_deleted_fact_stays_deleted_after_an_edit_before_it(graph):
    reply = say(graph, "hello")["messages"][-1]
    say(graph, "my pet is Rex")
    graph.memory.delete_fact("pet", user_id="u")
    graph.update_state(on("t"), {"messages": [AIMessage("Edited.", id=reply.id)]})
    say(graph, "again")
    assert known(graph) == {}


def test_half_an_emoji_in_a_value_is_mended(graph, model):
    model.extract = fact("I like cats", "likes", "cats \ud83d")
    say(graph, "I like cats")
    assert known(graph) == {"likes": "cats \ufffd"}


def test_a_fact_that_moderation_refuses_does_not_cost_the_recent_turns(graph, model):
    say(graph, "my hobby is taboo", "old")
    model.reply = lambda r: RequestRefusedError("No.") if "taboo" in flat(r) else "Noted."
    say(graph, "first")
    say(graph, "second")
    assert [message.text for message in model.last[1:]] == ["first", "Noted.", "second"]
