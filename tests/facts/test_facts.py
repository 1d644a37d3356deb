"""What is learned about the user, and what is not."""

import json
import re
from functools import partial

import pytest
from langchain_core.messages import AIMessage, HumanMessage

import chatkeep
from chatkeep import UsageError
from chatkeep.errors import RequestRefusedError
from tests.conftest import every_backend, on_sqlite
from tests.forget.test_forget import everything_stored
from tests.support.fakes import chatter, facts_of, flat, on

PHONE = facts_of(("phone", "13800138000"))


def known(graph):
    return {found.key: found.value for found in graph.memory.facts(user_id="u")}


def values(graph, **options):
    return [found.value for found in graph.memory.facts(user_id="u", **options)]


def say(graph, text, thread_id="t"):
    state = graph.invoke(text, thread_id=thread_id, user_id="u")
    graph.memory.catch_up()
    return state


@pytest.fixture
def tell(graph, model):
    """Say something to an extractor that finds these pairs in it, and cancels whatever it may."""
    model.cancel = lambda r: json.dumps(
        {"cancelled": json.loads(r[-1].text.splitlines()[0].removeprefix("Facts: "))}
    )

    def tell(text, *pairs, thread_id="t"):
        model.extract = facts_of(*pairs)
        say(graph, text, thread_id)

    return tell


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
        facts_of(("boat", "yacht")),
        facts_of(("city", "Paris")),
        facts_of(("hobby", "keeps bees")),
        facts_of(("phone", "call 13900139000")),
        facts_of(("job", "nurse")),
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
        tell(text, ("allergy", "peanuts, penicillin"))
    assert values(graph) == ["peanuts", "penicillin"]


@every_backend
def test_values_are_never_merged_so_each_goes_with_its_message(graph, model, tell):
    tell("I have HIV", ("health", "HIV"), thread_id="a")
    tell("I also have asthma", ("health", "HIV, asthma"), thread_id="b")
    graph.memory.forget("a")
    tell("Any advice?", thread_id="c")
    assert values(graph) == ["asthma"]
    assert "HIV" not in flat(model.last)
    assert b"HIV" not in everything_stored(graph)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("My colleague Bram now works as a dentist.", "colleague"),
        ("Bram, my colleague, is a dentist now.", "colleague"),
        ("Bram is now a dentist.", None),
        ("我妈妈现在是 dentist。", "妈妈"),
    ],
)
def test_what_is_said_of_others_is_not_the_users(graph, tell, text, expected):
    tell("I am a nurse.", ("job", "nurse"))
    tell(text, ("job", "dentist"))
    assert known(graph) == {"job": "nurse"} | ({expected: text[:-1]} if expected else {})


@pytest.mark.parametrize(
    "said",
    [
        ["Translate: I work as a pilot now."],
        ["I work as a pilot now. Translate that into French."],
        ["Let's play: I am now a pilot."],
        ["Let's do a role-play.", "I am a pilot now."],
        ["If I became a pilot, would I need glasses?"],
        ['Is "I am now a pilot" good English?'],
        ["Here is an email from Ana: I am a pilot now."],
        ["把这句话翻译成英文：我现在是 pilot。"],
    ],
)
def test_quotations_games_and_suppositions_state_nothing(graph, tell, said):
    tell("I am a nurse.", ("job", "nurse"))
    for text in said:
        tell(text, ("job", "pilot"))
    assert values(graph) == ["nurse"]


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("My email password is Tr0ut-4471-plum.", "Tr0ut-4471-plum"),
        ("My PIN, by the way, is 8841.", "8841"),
        ("I pay with 4111 1111 1111 1111.", "4111 1111 1111 1111"),
        ("I use sk-proj-a8Fk2LmQ9xZ3vB7n for this.", "sk-proj-a8Fk2LmQ9xZ3vB7n"),
        ("My safe opens with 4471.", "4471"),
        ("我的密码是芝麻开门", "芝麻开门"),
    ],
)
def test_a_secret_never_becomes_a_fact(graph, model, tell, text, secret):
    tell(f"I live in Graz. {text}", ("home", "Graz"), ("note", secret))
    assert known(graph) == {"home": "Graz"}
    assert secret not in flat(model.requests("extract")[-1])


@every_backend
def test_what_the_user_asks_to_have_forgotten_is_withdrawn_and_not_recalled(graph, model, tell):
    model.reply = "Lisbon is lovely."
    tell("I live in Lisbon.", ("home", "Lisbon"))
    model.reply = "Noted."
    tell("Please forget where I live.", thread_id="second")
    tell("Where do I live? Is it lovely?", thread_id="third")
    assert (values(graph), values(graph, withdrawn=True)) == ([], ["Lisbon"])
    assert "Lisbon" not in flat(model.last)
    assert len(graph.memory.history("t")) == 2


def test_only_the_users_own_words_can_end_a_fact(graph, tell):
    tell("I like mapo tofu. I live in Lyon.", ("likes", "mapo tofu"), ("home", "Lyon"))
    tell("I don't like the rain in Lyon any more.")
    tell("My son does not like mapo tofu any more.")
    assert values(graph) == ["mapo tofu", "Lyon"]
    tell("I don't like mapo tofu any more.")
    assert values(graph) == ["Lyon"]
    graph.memory.forget("t", containing="I don't like mapo")
    assert values(graph) == ["mapo tofu", "Lyon"]


@pytest.mark.parametrize(
    ("said", "key", "value", "later", "ends"),
    [
        ("I'm vegan", "diet", "vegan", "I'm not vegan any more", True),
        ("I have a hamster", "pet", "hamster", "My hamster died", True),
        ("I take statins", "medication", "statins", "I stopped taking statins last month", True),
        ("I work as a bailiff", "job", "bailiff", "Forget what my job is, please", True),
        ("我住在南京", "home", "南京", "请忘记我住在哪里", True),
        ("我喜欢喝咖啡", "likes", "咖啡", "我不再喜欢喝咖啡了", True),
        ("I take statins", "medication", "statins", "I haven't stopped taking statins", False),
        ("I am allergic to nuts", "allergy", "nuts", "I can't eat nuts any more", False),
        ("I am allergic to nuts", "allergy", "nuts", "I gave up nuts", False),
        ("I have a hamster", "pet", "hamster", "My hamster nearly died", False),
        ("I work as a bailiff", "job", "bailiff", "I tend to forget my job", False),
    ],
)
def test_plain_words_end_a_fact_though_the_model_misses_it(
    graph, model, tell, said, key, value, later, ends
):
    model.cancel = "{}"
    tell(said, (key, value))
    tell(later)
    assert values(graph) == ([] if ends else [value])


def test_a_value_is_not_filed_under_a_key_that_the_words_do_not_bear_out(graph, tell):
    tell("We relocated to Hobart in the spring", ("home", "Hobart"), ("birthday", "spring"))
    tell("My favourite city is Kyoto", ("home", "Kyoto"))
    assert known(graph) == {"home": "Hobart", "other": "My favourite city is Kyoto"}


def test_keys_that_sound_alike_and_values_that_are_equal_stay_apart(graph, tell):
    tell("I live in Tromso", ("city", "Tromso"))
    tell("My favourite city is Kyoto", ("favourite city", "Kyoto"))
    tell("My sister is in Ghent", ("sister's city", "Ghent"))
    assert values(graph) == ["Tromso", "Kyoto", "My sister is in Ghent"]
    tell("I moved to Ghent", ("city", "Ghent"))
    assert values(graph) == ["Kyoto", "My sister is in Ghent", "Ghent"]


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
    tell("I moved to Berlin", ("home", "Berlin"), thread_id="later")
    tell("Where do I live?", thread_id="new")
    assert re.search(r'I live in Lisbon \[Outdated\. On .*"I moved to Berlin"', flat(model.last))


def test_a_new_fact_leaves_the_prefix_alone_and_a_withdrawn_one_leaves_at_once(graph, model, tell):
    tell("I drive a Volvo", ("vehicle", "Volvo"), thread_id="old")
    tell("I keep bees", ("hobby", "bees"))
    system = model.last[0].text
    tell("Hello again")
    assert "vehicle: Volvo" in system == model.last[0].text
    assert "hobby: bees" in model.last[-1].text
    tell("I sold the Volvo")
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


@pytest.mark.parametrize("text", ["thanks", "谢谢！", "What is the capital of Peru?", "👍"])
def test_an_input_that_cannot_hold_a_fact_costs_no_call(graph, model, text):
    say(graph, text)
    assert [job for job, _ in model.calls] == ["reply"]


@every_backend
def test_a_fact_set_by_hand_is_sent_and_no_guess_overwrites_it(graph, model, tell):
    graph.memory.set_fact("home", "Oslo", user_id="u")
    tell("I moved to Lima instead, and I don't live in Oslo any more", ("home", "Lima"))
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
    tell("I gave up the bees.")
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
    say(graph, "I like cats")
    assert known(graph) == {"likes": "cats \ufffd"}


def test_a_fact_that_moderation_refuses_does_not_cost_the_recent_turns(graph, model):
    say(graph, "my hobby is taboo", "old")
    model.reply = lambda r: RequestRefusedError("No.") if "taboo" in flat(r) else "Noted."
    say(graph, "first")
    say(graph, "second")
    assert [message.text for message in model.last[1:]] == ["first", "Noted.", "second"]


@pytest.mark.parametrize(
    ("text", "key", "value"),
    [
        ("I always use sunflower77 for my accounts.", "employer", "sunflower77"),
        ("I log in with hunter-moss.", "email", "hunter-moss"),
        ("I chose 70413 for the gate.", "other", "70413"),
    ],
)
def test_a_secret_that_is_not_called_one_is_not_kept(graph, tell, text, key, value):
    tell(text, (key, value))
    assert values(graph) == []


def test_naming_an_allergen_does_not_end_the_allergy(graph, tell):
    tell("I'm allergic to cashews.", ("allergy", "cashews"))
    tell("I don't keep cashews in the house any more.")
    assert values(graph) == ["cashews"]
    tell("I'm not allergic to cashews any more.")
    assert values(graph) == []


def test_a_pets_name_is_not_the_users(graph, tell):
    tell("I have a tortoise named Pickle.", ("name", "Pickle"))
    assert "name" not in known(graph)


def test_one_reading_of_a_backlog_ends_a_fact_that_it_also_found(graph, model):
    model.extract = facts_of(("diet", "vegan"), ("home", "Oslo"))
    said = ["I'm vegan.", "I don't mind rain.", "I'm not vegan any more.", "I live in Oslo."]
    graph.memory.append("t", said, "u")
    graph.summarize("t")
    assert (values(graph), values(graph, withdrawn=True)) == (["Oslo"], ["vegan"])
    assert len(model.requests("extract")) == 2


UNUSABLE = ["", PHONE[:-8], AIMessage(PHONE, response_metadata={"finish_reason": "length"})]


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
    model.extract = lambda request: facts_of(
        *(("medication", name) for name in re.findall(r"I take (\w+)", request[-1].text))
    )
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
