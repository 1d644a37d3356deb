"""Whatever was deleted, corrected, ended or hidden stays so."""

import re
from datetime import datetime, timedelta

import pytest
from langchain_core.messages import AIMessage, HumanMessage

import chatkeep
from tests.conftest import every_backend, on_sqlite
from tests.facts.conftest import asked, say, values
from tests.forget.test_forget import everything_stored
from tests.support.fakes import facts_of, on

WARFARIN = ("medication", "warfarin")


def dated(text, days_ago):
    time = (datetime.now() - timedelta(days_ago)).isoformat()
    return HumanMessage(text, response_metadata={"created_at": time})


def unmarked(request, word):
    """The lines that give the word as true."""
    lines = [line for line in request.splitlines()[:-1] if word in line]
    return [line for line in lines if not re.search(r"\[(Outdated|Later)", line)]


def by_deleting(memory):
    memory.delete_fact("medication", user_id="u", value="warfarin")


def by_correcting(memory):
    memory.set_fact("medication", "apixaban", user_id="u", replace="warfarin")


def by_replacing(memory):
    memory.set_fact("medication", "apixaban", user_id="u", replace=True)


by_hand = pytest.mark.parametrize("change", [by_deleting, by_correcting, by_replacing])


@every_backend
@by_hand
def test_neither_the_statement_nor_its_echo_is_quoted_as_true(graph, model, tell, change):
    model.reply = "Noted: you take warfarin."
    tell("I take warfarin daily", WARFARIN)
    tell("Does my warfarin mind spinach?", thread_id="other")
    change(graph.memory)
    request = asked(graph, "Do I take warfarin?")
    assert request.count("no longer warfarin") >= 3
    assert unmarked(request, "warfarin") == []


@by_hand
def test_a_change_by_hand_survives_edits_and_switches(graph, tell, change):
    first = tell("I take warfarin and tea", WARFARIN)
    second = tell("I take warfarin and milk", WARFARIN, replacing=first)
    change(graph.memory)
    graph.memory.switch("t", first)
    graph.memory.catch_up("t")
    assert "warfarin" not in values(graph)
    tell("I take warfarin 5mg and coffee", ("drug", "warfarin 5mg"), replacing=second)
    assert values(graph) in ([], ["apixaban"])
    tell("I am back on warfarin", WARFARIN)
    assert "warfarin" in values(graph)


def test_a_value_that_was_replaced_before_a_change_by_hand_stays_replaced(graph, tell):
    tell("I live in Porto", ("home", "Porto"))
    moved = tell("I moved to Lisbon", ("home", "Lisbon"), end=[("home", "Porto")])
    tell("I moved to Berlin", ("home", "Berlin"), end=[("home", "Lisbon")])
    graph.memory.set_fact("home", "Quito", user_id="u")
    tell("Never mind", replacing=moved)
    assert values(graph) == ["Quito"]


@every_backend
def test_an_ending_holds_while_its_message_is_live(graph, tell):
    tell("I take warfarin", WARFARIN)
    ending = tell("I came off it", end=[WARFARIN], thread_id="later")
    tell("I came off my bike", thread_id="later", replacing=ending)
    assert values(graph) == ["warfarin"]
    graph.memory.switch("later", ending)
    assert values(graph) == []
    graph.memory.forget("later", containing="came off it")
    assert values(graph) == ["warfarin"]


@every_backend
@pytest.mark.parametrize("how", [{"older_than": timedelta(30)}, {"thread_id": "idle"}])
def test_an_ending_outlasts_its_thread_without_its_words(graph, model, how):
    graph.memory.append("kept", [dated("I take warfarin", 100), "Still here"], "u")
    graph.memory.append("idle", [dated("Dr Okonkwo took me off it", 90)], "u")
    model.extract = facts_of(WARFARIN)
    graph.summarize("kept")
    model.extract = '{"end": [{"key": "medication", "value": "warfarin", "quote": "Dr Okonkwo"}]}'
    graph.summarize("idle")
    assert graph.memory.forget(**how).threads == ["idle"]
    assert (values(graph), values(graph, withdrawn=True)) == ([], ["warfarin"])
    assert unmarked(asked(graph, "Do I take warfarin?"), "warfarin") == []
    assert b"Okonkwo" not in everything_stored(graph)


@on_sqlite
@pytest.mark.parametrize("prefix", ["", "again-"])
def test_no_import_brings_it_back(graph, tell, tmp_path, prefix):
    graph.memory.set_fact("allergy", "quinoa", user_id="u")
    tell("I take warfarin, keep bees and love Ola", WARFARIN, ("hobby", "bees"), ("likes", "Ola"))
    chatkeep.export_history(tmp_path / "earlier", graph.memory)
    graph.memory.delete_fact("allergy", user_id="u")
    graph.memory.delete_fact("hobby", user_id="u")
    tell("I came off it. Forget Ola.", end=[WARFARIN], forget=["Ola"], thread_id="later")
    chatkeep.export_history(tmp_path / "later", graph.memory)
    assert "quinoa" not in "".join(file.read_text() for file in (tmp_path / "later").iterdir())
    with chatkeep.Memory(tmp_path / "new.db") as moved:
        chatkeep.import_history(tmp_path / "later", moved)
        for memory in (graph.memory, moved):
            assert not chatkeep.import_history(tmp_path / "earlier", memory, prefix=prefix).problems
            assert memory.facts(user_id="u") == []
            with memory.turn("new", "u", preview=True) as turn:
                assert "and love Ola" not in str(turn.request("Do I love Ola?"))


def test_an_older_history_does_not_revive_what_has_ended(graph, model, tell):
    tell("I take warfarin", WARFARIN)
    tell("I came off it", end=[WARFARIN])
    graph.memory.append("old", [dated("I started warfarin", 400)], "u")
    model.extract = facts_of(WARFARIN)
    graph.summarize("old")
    assert values(graph) == []


@every_backend
def test_forgetting_in_the_chat_takes_only_what_was_meant(graph, model, tell):
    graph.memory.set_fact("phone", "555 0100", user_id="u")
    tell("I was born in Porto. My annual leave is in May.", ("origin", "Porto"))
    model.reply = "A lovely place."
    tell("I'm Ann, and I live in Lisbon", ("home", "Lisbon"), ("name", "Ann"))
    model.reply = "Noted."
    tell("Can you forget where I live, and my name?", forget=["Lisbon", "Ann"], thread_id="2")
    tell("Forget the photo I sent from my phone.", forget=["photo"], thread_id="2")
    assert (values(graph), values(graph, withdrawn=True)) == (
        ["555 0100", "Porto"],
        ["Lisbon", "Ann"],
    )
    request = asked(graph, "Is Lisbon a lovely place for my annual leave?")
    assert "My annual leave is in May" in request
    assert "I live in" not in request
    assert "A lovely place" not in request
    assert len(graph.memory.history("t")) == 4


@every_backend
@pytest.mark.parametrize("words", ["Marguerite", "", "that"])
def test_what_is_hidden_leaves_recall_until_it_is_undone(graph, model, tell, words):
    tell("My neighbour keeps goats")
    model.reply = "That sounds like a hard quarrel."
    tell("I had a quarrel with Marguerite", ("friend", "Marguerite"))
    model.reply, question = "Noted.", "Which neighbour did I quarrel with?"
    say(graph, question, "under way")
    tell(f"Forget {words or 'it'}.", forget=[words])
    for request in (asked(graph, question), str(graph.preview("Hm", thread_id="under way"))):
        assert "goats" in request
        assert "Marguerite" not in request
        assert "hard quarrel" not in request
    hidden = graph.memory.hidden(user_id="u")
    assert {found.thread_id for found in hidden} == {"t"}
    graph.memory.unhide(hidden[-1].words, user_id="u")
    assert (graph.memory.hidden(user_id="u"), values(graph)) == ([], ["Marguerite"])
    assert "hard quarrel" in asked(graph, question)
    with pytest.raises(chatkeep.UsageError, match="Nothing is hidden"):
        graph.memory.unhide("Marguerite", user_id="u")


def test_a_hiding_needs_confirming_and_words_that_were_said(graph, model, tell):
    tell("I keep bees with Marguerite", ("hobby", "bees"))
    tell("Forget my friend", forget=["Marguerite"])
    model.confirm = '{"answer": "no"}'
    tell("Oh, forget it", forget=["", "bees"])
    assert (graph.memory.hidden(user_id="u"), values(graph)) == ([], ["bees"])


def test_a_hiding_follows_its_request_through_edits_and_outlasts_its_thread(graph, tell):
    tell("I had a quarrel with Marguerite")
    request = tell("Forget Marguerite", forget=["Marguerite"], thread_id="later")
    reply = graph.memory.history("t")[1]
    graph.update_state(on("t"), {"messages": [AIMessage("Edited quarrel.", id=reply.id)]})
    assert "quarrel" not in asked(graph, "Any quarrels?").rpartition("\n")[0]
    tell("Hello there", thread_id="later", replacing=request)
    assert "Marguerite" in asked(graph, "Any quarrels?")
    graph.memory.switch("later", request)
    assert graph.memory.forget("later").facts == 0
    assert "Marguerite" not in asked(graph, "Any quarrels?")
    graph.memory.forget(user_id="u", containing="Marguerite")
    assert b"Marguerite" not in everything_stored(graph)


def test_hidden_words_may_be_said_again_and_other_speakers_keep_theirs(graph, tell):
    tell("Marguerite owes me money", name="Ann")
    tell("Marguerite is my dentist", ("dentist", "Marguerite"), name="Bob")
    tell("Forget Marguerite", forget=["Marguerite"], name="Ann")
    tell("Marguerite is my new cat", name="Ann")
    request = asked(graph, "Who is Marguerite?")
    assert re.findall(r"Marguerite (?:is my|owes) (\w+)", request) == ["dentist", "new"]
    assert values(graph) == ["Marguerite"]


def test_a_note_does_not_give_away_what_is_hidden(graph, tell):
    tell("I live in Lisbon", ("home", "Lisbon"))
    tell("I moved to Berlin", ("home", "Berlin"), end=[("home", "Lisbon")])
    tell("Forget where I live", forget=["Berlin"])
    request = asked(graph, "Do I live in Lisbon?")
    assert "no longer Lisbon" in request
    assert "Berlin" not in request


def test_a_fact_whose_message_is_dated_in_the_future_can_still_be_ended(graph, model, tell):
    model.extract = facts_of(WARFARIN)
    say(graph, dated("I take warfarin", -2))
    tell("I came off it", end=[WARFARIN], thread_id="later")
    assert values(graph) == []
