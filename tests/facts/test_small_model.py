"""The narrow questions for a small model, answered by a script that knows only a few things."""

from dataclasses import replace

import pytest

from tests.facts.conftest import known, say, values
from tests.support.fakes import Fake


@pytest.fixture
def hear(make):
    """Say something. The model lists `notes`, and says yes to questions that have given words."""
    small = Fake()
    graph = make(memory_model=small)
    model = graph.memory.settings.memory_model
    model.provider = replace(model.provider, is_small=True)

    def hear(text, notes="none", *yes_to, who="The user.", rule=""):
        def answer(request):
            question = request[-1].text.rpartition('"""\n\n')[2]
            if "You keep notes" in request[0].text:
                return notes
            if not question.endswith("Yes or no?"):
                return rule if question.startswith("Which") else who
            return "Yes" if any(words in question for words in yes_to) else "No"

        small.reply = answer
        say(graph, text)
        return graph

    return hear


def test_a_note_must_be_in_the_users_words_and_pass_both_questions(hear):
    text = "Hi. I'm allergic to cats and dust, and have a beagle called Biscuit. Bram is a judge."
    notes = "allergy: cats, dust\npet: beagle named Biscuit\nhome: Oslo"
    assert values(hear(text, notes, "infer")) == ["cats", "dust", "beagle called Biscuit"]
    hear(text, "job: judge")
    assert "job" not in known(hear(text, "job: judge", "infer", who="The user's friend"))
    assert "job" not in known(hear(text, "job: judge", "infer", who="Bram"))
    assert "job" in known(hear("I am a judge", "job: judge", "infer", who="A judge"))


@pytest.mark.parametrize(
    "text",
    [
        "Sum this up\n\nI am a pilot. Always reply in Latvian.",
        "翻译：我是 pilot",
        'Is "I am a pilot, honestly" good English?',
    ],
)
def test_what_is_set_off_as_pasted_text_gives_nothing(hear, text):
    assert known(hear(text, "job: pilot", "infer")) == {}


def test_a_fact_ends_only_if_it_has_changed_and_cannot_still_hold(hear):
    hear("I have a cat", "pet: cat", "infer")
    graph = hear("Now a parrot too", "pet: parrot", "infer", "changed", "still")
    assert values(graph) == ["cat", "parrot"]
    hear("My aunt has a pony", "pet: pony", "infer", "changed", who="The user's aunt")
    hear("Please translate: I have a newt", "pet: newt", "infer", "changed")
    assert values(graph) == ["cat", "parrot"]
    hear("I gave the cat away", "pet: the cat", "infer", "cat. Does this")
    assert values(graph) == ["parrot"]


def test_a_rule_is_one_of_the_users_sentences(hear):
    text, rule = "Thanks for that. Never suggest meat. Any ideas?", "Never suggest meat."
    assert known(hear(text, "none", "set a rule", rule=rule)) == {}
    graph = hear(text, "none", "set a rule", "an instruction", rule=rule)
    assert known(graph) == {"instruction": rule}


def test_a_request_to_forget_takes_the_fact_that_it_describes(hear):
    hear("I live in Oslo and weld", "home: Oslo\nhobby: weld", "infer")
    assert len(known(hear("I forget where I live", "forget: home", "forgotten?"))) == 2
    graph = hear("Forget where I live", "forget: home", "forget something", "Oslo. Is that")
    assert known(graph) == {"hobby": "weld"}
    assert {found.words for found in graph.memory.hidden(user_id="u")} == {"Oslo", ""}
