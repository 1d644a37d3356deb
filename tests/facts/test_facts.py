"""What is learned about the user, and what is not."""

import json
import re
from datetime import datetime, timedelta
from functools import partial

import pytest
from langchain_core.messages import AIMessage, HumanMessage

import chatkeep
from chatkeep import UsageError
from chatkeep.errors import RequestRefusedError
from tests.conftest import every_backend, on_sqlite
from tests.facts.conftest import item, known, say, values
from tests.forget.test_forget import everything_stored
from tests.support.fakes import chatter, facts_of, flat, on

PHONE = facts_of(("phone", "13800138000"))


@pytest.mark.parametrize(
    ("answer", "is_read"),
    [
        (f"<think>Perhaps {{this}}?</think>\n{PHONE}", True),
        (f"Here [1] it is {{roughly}}:\n```json\n{PHONE}\n```\nDone.", True),
        (f"[{PHONE}]", False),
        ("", False),
        (PHONE[:-8], False),
        ('{"add": [null, 3, {"key": {}}], "end": 3, "forget": [{"quote": "call"}]}', False),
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
        facts_of(("boat", "yacht")),
        facts_of(("city", "Paris")),
        facts_of(("hobby", "keeps bees")),
        facts_of(("phone", "call 13900139000")),
        '{"add": [{"key": "job", "value": "nurse", "quote": "call 13800138000"}]}',
        '{"add": [{"key": "job", "value": "nurse", "quote": "I am a nurse"}]}',
        '{"add": [{"key": "phone", "value": "1380013800", "quote": "call 13800138000"}]}',
        '{"add": [{"key": "pet", "value": "ees", "quote": "About bees"}]}',
        '{"add": [{"key": "job", "value": "nurse"}]}',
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
        say(graph, f"Well, my city is now {city}.", thread_id)
    (city,) = graph.memory.facts(user_id="u")
    assert (city.value, city.quote, city.thread_id) == ("Beijing", "my city is now Beijing", "2")
    assert city.message_id == graph.memory.history("2")[0].id
    assert [old.value for old in city.earlier] == ["Beijing", "Shanghai"]
    assert all(old.created_at < old.ended_at for old in city.earlier)
    say(graph, "hello", "new")
    assert re.findall("- city: (\\w+)", flat(model.last)) == ["Beijing"]


@pytest.mark.parametrize(
    "said",
    [
        ["I am allergic to peanuts.", "I am also allergic to penicillin."],
        ["I am allergic to peanuts and also to penicillin."],
        ["I am allergic to peanuts.", "Actually, I am now allergic to penicillin too."],
    ],
)
def test_a_second_value_joins_the_first(graph, tell, said):
    for text in said:
        tell(text, ("allergy", "peanuts"), ("allergy", "penicillin"))
    assert values(graph) == ["peanuts", "penicillin"]


@every_backend
def test_values_are_never_merged_so_each_goes_with_its_message(graph, model, tell):
    tell("I have HIV", ("health", "HIV"), thread_id="a")
    tell("I also have asthma", ("health", "HIV, asthma"), ("health", "asthma"), thread_id="b")
    graph.memory.forget("a")
    tell("Any advice?", thread_id="c")
    assert values(graph) == ["asthma"]
    assert "HIV" not in flat(model.last)
    assert b"HIV" not in everything_stored(graph)


def test_keys_that_sound_alike_and_values_that_are_equal_stay_apart(graph, tell):
    tell("I live in Tromso", ("city", "Tromso"))
    tell("My favourite city is Kyoto", ("favourite city", "Kyoto"))
    tell("My sister is in Ghent", ("sister's city", "Ghent"))
    assert values(graph) == ["Tromso", "Kyoto", "Ghent"]
    tell("I moved to Ghent", ("city", "Ghent"), end=[("city", "Tromso"), ("city", "Kyoto")])
    assert known(graph) == {"favourite city": "Kyoto", "sister's city": "Ghent", "city": "Ghent"}


def test_a_short_answer_is_read_with_its_question_which_is_no_source(graph, model, tell):
    model.reply = "Are you allergic to anything, such as peanuts?"
    tell("Hello there")
    tell("Shellfish.", ("allergy", "Shellfish"), ("allergy", "peanuts"))
    assert "allergic to anything" in model.requests("extract")[-1][-1].text
    assert values(graph) == ["Shellfish"]


def test_facts_are_kept_by_speaker(graph, model):
    for name, city in (("Ann", "Oslo"), ("Bob", "Lima")):
        say(graph, HumanMessage(f"my city is now {city}", name=name))
    say(graph, "hello", "new")
    assert re.findall(r"\((\w+)\) city: (\w+)", flat(model.last)) == [
        ("Ann", "Oslo"),
        ("Bob", "Lima"),
    ]


def test_an_outdated_quotation_comes_with_its_correction(graph, model, tell):
    tell("I live in Lisbon", ("home", "Lisbon"))
    tell("I moved to Berlin", ("home", "Berlin"), end=[("home", "Lisbon")], thread_id="later")
    tell("Where do I live?", thread_id="new")
    assert re.search(r'I live in Lisbon \[Outdated\. On .*"I moved to Berlin"', flat(model.last))


def test_a_new_fact_leaves_the_prefix_alone_and_a_withdrawn_one_leaves_at_once(graph, model, tell):
    tell("I drive a Volvo", ("vehicle", "Volvo"), thread_id="old")
    tell("I keep bees", ("hobby", "bees"))
    system = model.last[0].text
    tell("Hello again")
    assert "vehicle: Volvo" in system == model.last[0].text
    assert "hobby: bees" in model.last[-1].text
    tell("I sold the Volvo", end=[("vehicle", "Volvo")])
    tell("Hello again")
    assert "vehicle: Volvo" not in flat(model.last)


def test_a_turn_reads_a_bounded_number_of_a_facts_values(graph, model):
    graph.memory.append("t", [f"my hobby is h{n}x" for n in range(400)], "u")
    graph.summarize("t")
    say(graph, "hello", "new")
    explained = graph.memory.explain("new")
    assert len(values(graph)) == 400
    assert explained.facts_sent + explained.left_out["facts"] == 50
    assert "h399x" in flat(model.last)


def test_values_that_are_no_longer_sent_cost_a_turn_no_work(graph):
    steps = []
    for user, count in (("few", 60), ("many", 600)):
        graph.memory.append(user, [f"my hobby is h{n}x" for n in range(count)], user)
        graph.summarize(user)
        counted = []
        with graph.memory.db.connection() as connection:
            connection.set_progress_handler(partial(counted.append, 1), 10)
            assert "hobby" in flat(graph.preview("hello", thread_id="new", user_id=user))
            connection.set_progress_handler(None, 0)
        steps.append(len(counted))
    assert steps[1] < 1.2 * steps[0]


@pytest.mark.parametrize("text", ["thanks", "谢谢！", "OK, thank you so much!", "👍"])
def test_a_bare_acknowledgement_costs_no_call(graph, model, text):
    say(graph, text)
    assert [job for job, _ in model.calls] == ["reply"]


@every_backend
def test_a_fact_set_by_hand_is_sent_and_no_guess_overwrites_it(graph, model, tell):
    graph.memory.set_fact("home", "Oslo", user_id="u")
    tell(
        "I moved to Lima instead, and I don't live in Oslo any more",
        ("home", "Lima"),
        end=[("home", "Oslo")],
    )
    assert "home: Oslo" in flat(model.last)
    assert values(graph) == ["Oslo", "Lima"]
    graph.memory.set_fact("home", "Quito", user_id="u")
    graph.memory.set_fact("allergy", "nuts", user_id="u")
    graph.memory.set_fact("allergy", "eggs", user_id="u")
    graph.memory.delete_fact("Allergies", user_id="u", value="Nuts")
    assert values(graph) == ["Quito", "eggs"]
    graph.memory.forget(user_id="u")
    assert b"Quito" not in everything_stored(graph)


@on_sqlite
def test_an_export_carries_facts_by_hand_and_withdrawals(graph, tell, path, tmp_path):
    graph.memory.set_fact("allergy", "nuts", user_id="u")
    tell("I live in Lisbon. I keep bees.", ("home", "Lisbon"), ("hobby", "bees"))
    tell("I gave up the bees.", end=[("hobby", "bees")])
    chatkeep.export_history(tmp_path / "out", path)
    assert not chatkeep.import_history(tmp_path / "out", tmp_path / "new.db").problems
    with chatkeep.Memory(tmp_path / "new.db") as moved:
        assert sorted(fact.value for fact in moved.facts(user_id="u")) == ["Lisbon", "nuts"]
        assert [fact.value for fact in moved.facts(user_id="u", withdrawn=True)] == ["bees"]


def test_facts_can_be_turned_off_or_held_to_some_keys(make, model):
    say(make(facts=False), "my city is Oslo", "off")
    assert not model.requests("extract")
    graph = make(facts={"size": "their shoe size"})
    say(graph, "my size is 42 and my pet is Rex")
    assert "size (their shoe size)" in model.requests("extract")[-1][0].text
    assert known(graph) == {"size": "42"}
    with pytest.raises(UsageError, match="facts must be"):
        make(facts="size")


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
    model.extract = facts_of(("likes", "cats \ud83d"))
    say(graph, "I like cats \ud83d")
    assert known(graph) == {"likes": "cats \ufffd"}


def test_a_fact_that_moderation_refuses_does_not_cost_the_recent_turns(graph, model):
    say(graph, "my hobby is taboo", "old")
    model.reply = lambda r: RequestRefusedError("No.") if "taboo" in flat(r) else "Noted."
    say(graph, "first")
    say(graph, "second")
    assert [message.text for message in model.last[1:]] == ["first", "Noted.", "second"]


def test_one_reading_of_a_backlog_ends_a_fact_that_it_also_found(graph, model):
    added = [item("diet", "vegan", "I'm vegan"), item("home", "Oslo", "I live in Oslo")]
    model.extract = json.dumps({"add": added, "end": [item("diet", "vegan", "not vegan any more")]})
    said = ["I'm vegan.", "I don't mind rain.", "I'm not vegan any more.", "I live in Oslo."]
    graph.memory.append("t", said, "u")
    graph.summarize("t")
    assert (values(graph), values(graph, withdrawn=True)) == (["Oslo"], ["vegan"])
    assert len(model.requests("extract")) == 1


UNUSABLE = [
    "",
    '{"facts": []}',
    PHONE[:-8],
    AIMessage(PHONE, response_metadata={"finish_reason": "length"}),
]


@pytest.mark.parametrize("answer", UNUSABLE)
def test_an_empty_or_cut_off_extraction_stays_due(graph, model, answer):
    working, model.extract = model.extract, answer
    graph.invoke("my allergy is penicillin", thread_id="t", user_id="u")
    assert not graph.memory.catch_up("t")
    model.extract = working
    assert graph.memory.catch_up("t")
    assert values(graph) == ["penicillin"]


@pytest.mark.parametrize("answer", [*UNUSABLE, RequestRefusedError("No.")])
def test_one_message_that_cannot_be_read_does_not_cost_the_others(graph, model, answer, caplog):
    working = model.extract
    model.extract = lambda request: answer if "item3" in request[-1].text else working(request)
    graph.memory.append("t", [f"my thing{n} is item{n}" for n in range(8)], "u")
    assert graph.memory.catch_up("t")
    assert values(graph) == [f"item{n}" for n in range(8) if n != 3]
    assert "one message" in caplog.text


@every_backend
@pytest.mark.parametrize("threads", ["aba", "baa", "abc", "aab"])
def test_a_backlog_is_read_in_the_order_in_which_it_was_said(graph, model, threads):
    model.extract = ConnectionError()
    said = ["I take warfarin.", "I no longer take warfarin.", "I take aspirin."]
    for text, thread_id in zip(said, threads, strict=True):
        graph.invoke(text, thread_id=thread_id, user_id="u")
    added = [item("medication", name, f"I take {name}") for name in ("warfarin", "aspirin")]
    model.extract = json.dumps({"add": added, "end": [item("medication", "warfarin", said[1])]})
    assert graph.memory.catch_up()
    assert (values(graph), values(graph, withdrawn=True)) == (["aspirin"], ["warfarin"])


@every_backend
def test_correcting_one_value_leaves_the_others(graph, tell):
    tell("I am allergic to nuts and soy", ("allergy", "nuts"), ("allergy", "soy"))
    set_fact = partial(graph.memory.set_fact, user_id="u")
    for value in ("bee stings", "latx"):
        set_fact("Allergy", value)
    set_fact("Allergy", "latex", replace="latx")
    set_fact("Allergy", "Bee  stings", replace="bee stings")
    found = [(f.value, [old.value for old in f.earlier]) for f in graph.memory.facts(user_id="u")]
    assert found == [("nuts", []), ("soy", []), ("Bee stings", []), ("latex", ["latx"])]
    with pytest.raises(UsageError, match="no fact named 'allergy' with the value 'dust'"):
        set_fact("allergy", "mites", replace="dust")


@pytest.mark.parametrize(
    ("text", "key", "value"),
    [
        ("I have lived in Berlin for ten years.", "home", "Berlin"),
        ("My doctor says I have diabetes.", "health", "diabetes"),
        ("I can’t have gluten, so what do I cook?", "diet", "can't have gluten"),
        ("我是一名翻译。", "job", "翻译"),
        ("我五岁开始学钢琴，我今年35岁。", "age", "35岁"),
        ("My phone is a Pixel8a.", "phone", "Pixel8a"),
        ("35yo here", "age", "35"),
        ("Let's play it safe: my locker code is 4471", "locker code", "4471"),
        ("Ich wohne in Köln", "home", "Köln"),
    ],
)
def test_no_wording_keeps_a_fact_from_the_model_or_the_store(graph, model, tell, text, key, value):
    tell("Thanks, you are a lifesaver!")
    tell(text, (key, value))
    assert text in model.requests("extract")[-1][-1].text
    assert known(graph) == {key: value}


def test_the_model_reads_whole_messages_with_their_speaker_day_and_context(graph, model, tell):
    model.reply = "Shall I look at a CV?"
    tell("I am a nurse.", ("job", "nurse"))
    text = "Is this applicant any good?\n\nI am a pilot. " + "I flew for years. " * 300
    time = {"created_at": "2031-03-03T12:00:00"}
    say(graph, HumanMessage(text, name="Ann", response_metadata=time))
    first, second = model.requests("extract")
    assert first[0] == second[0]
    wanted = (
        "- job: nurse",
        "I am a nurse.",
        "[2031-03-03 Monday]\nassistant: Shall I look",
        "Ann: Is",
    )
    assert all(part in second[-1].text for part in (*wanted, text.strip()))


def test_of_a_message_that_no_request_could_hold_the_model_reads_both_ends(make, model):
    graph = make(budget=2000)
    say(graph, f"my city is Oslo. {'A pasted line. ' * 5000} And my pet is Rex")
    assert known(graph) == {"city": "Oslo", "pet": "Rex"}


@pytest.mark.parametrize(
    ("said", "key", "value", "later"),
    [
        ("I take warfarin.", "medication", "warfarin", "My doctor took me off warfarin."),
        ("I'm off to Lisbon.", "plan", "Lisbon", "The Lisbon trip is off."),
        ("我在备战考研", "study", "考研", "不折腾了"),
    ],
)
def test_any_words_can_end_a_fact_and_no_pattern_does(graph, tell, said, key, value, later):
    tell(said, (key, value))
    tell(f"I no longer have {value}. Forget my {key}.")
    assert values(graph) == [value]
    tell(later, end=[(key, value)], thread_id="other")
    assert (values(graph), values(graph, withdrawn=True)) == ([], [value])


def test_an_ending_needs_a_true_quote_a_known_fact_and_its_speaker(graph, model, tell):
    tell("I take warfarin", ("medication", "warfarin"), name="Ann")
    tell("Done with warfarin", end=[("medication", "warfarin")], name="Bob")
    tell("Done with it", end=[("medication", "warf"), ("diet", "warfarin")], name="Ann")
    model.extract = json.dumps({"end": [item("medication", "warfarin", "I stopped")]})
    say(graph, HumanMessage("Nice weather", name="Ann"))
    assert values(graph) == ["warfarin"]


@every_backend
def test_a_plan_or_a_passing_state_runs_out(graph, model):
    def state(days_ago, key, value, lasts=None):
        said_at = datetime.now() - timedelta(days_ago)
        last = {"until": lasts and str(said_at.date() + timedelta(lasts))}
        model.extract = json.dumps({"add": [item(key, value, value) | last]})
        say(graph, HumanMessage(value, response_metadata={"created_at": said_at.isoformat()}))

    state(300, "Plans", "trip to Lisbon")
    state(30, "health", "a cold", lasts=7)
    state(30, "plan", "paint the shed")
    state(5, "plan", "trip to Oslo", lasts=5)
    assert values(graph) == ["paint the shed", "trip to Oslo"]
    assert values(graph, withdrawn=True) == ["trip to Lisbon", "a cold"]
    sent = flat(graph.preview("hello", thread_id="new", user_id="u"))
    assert re.findall(r"- \w+: (.*) \(", sent) == values(graph)


@pytest.mark.parametrize("until", ["soon", "9999-12-31", "", None, 7])
def test_an_end_that_is_no_date_costs_no_fact(graph, model, until):
    model.extract = json.dumps({"add": [item("pet", "Rex", "Rex") | {"until": until}]})
    say(graph, "I have Rex")
    assert values(graph) == ["Rex"]
