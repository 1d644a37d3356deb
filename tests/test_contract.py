"""The guarantees through every front end, on each kind of storage."""

import asyncio
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from chatkeep import UsageError
from chatkeep.errors import StaleTurnError
from tests.conftest import every_backend, on_sqlite
from tests.support.fakes import assert_valid, flat, on, texts
from tests.support.fronts import KINDS, Front
from tests.support.servers import bytes_of


@pytest.fixture
def open_front(model, storage):
    opened = []

    def open_front(kind, budget=2000, **settings):
        opened.append(Front(kind, model, storage, budget=budget, **settings))
        return opened[-1]

    yield open_front
    for front in opened:
        front.memory.close()


every_front = pytest.mark.parametrize("kind", KINDS)


def said(front, thread_id="t"):
    return [m.text for m in front.memory.history(thread_id) if m.type == "human"]


def chatter(front, turns, **ids):
    for n in range(turns):
        front.say(f"Filler line n{n}n about nothing in particular.", **ids)
        front.memory.catch_up()


@every_backend
@every_front
async def test_a_turn_that_returned_is_stored_and_a_failed_one_is_not(open_front, kind, model):
    front = open_front(kind)
    front.say("first", user_id="u")
    model.reply = RuntimeError("down")
    with pytest.raises(RuntimeError, match="down"):
        front.say("my city is Oslo")
    with pytest.raises(RuntimeError, match="down"):
        await front.asay("my pet is Zanzibar")
    model.reply, model.delay = "Noted.", 3
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(front.asay("cancelled"), 0.5)
    model.delay = 0
    assert await front.asay("second") == "Noted."
    assert [m.text for m in model.last if m.type != "system"] == ["first", "Noted.", "second"]
    assert texts(front.memory.history("t")) == ["first", "Noted.", "second", "Noted."]
    assert front.memory.facts("t") == []


@every_backend
@every_front
def test_concurrent_turns_are_each_stored_once(open_front, kind, model):
    front = open_front(kind, budget=8000)
    model.delay = 0.005

    def turn(n):
        return front.say(f"m{n}") if n % 2 else asyncio.run(front.asay(f"m{n}"))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(turn, range(32)))
    assert sorted(said(front)) == sorted(f"m{n}" for n in range(32))
    assert len(front.memory.history("t")) == 64


@pytest.mark.parametrize("kind", ["subgraph", "middleware+host"])
def test_a_run_that_another_overtakes_still_gets_its_answer(open_front, kind, model):
    front, config = open_front(kind), on("t")
    first = "chat" if kind == "subgraph" else "MemoryMiddleware.before_agent"
    front.runnable.invoke({"messages": ["Slow"]}, config, interrupt_before=[first])
    waiting = front.runnable.get_state(config).config
    front.say("Quick")
    assert texts(front.runnable.invoke(None, waiting)["messages"]) == ["Slow", "Noted."]
    assert model.last[-1].text == "Slow"
    assert texts(front.memory.history("t")) == ["Slow", "Quick", "Noted.", "Noted."]


@every_backend
@every_front
def test_a_long_thread_stays_within_budget_and_is_summarised_and_recalled(open_front, kind, model):
    front = open_front(kind, budget=400)
    front.say("The parrot is called Zanzibar.")
    chatter(front, 25)
    front.say("What is the parrot called?")
    counter = front.memory.settings.gauge.counter
    for request in model.requests():
        assert_valid(request)
        assert counter.messages(request) <= 400
    assert "Notes on the earlier conversation" in flat(model.last)
    assert "called Zanzibar" in flat(model.last)
    assert front.memory.explain("t").recalled[0].text == said(front)[0]
    assert len(said(front)) == 27
    assert "<recalled>" not in flat(front.memory.history("t"))


@every_backend
@every_front
def test_threads_share_only_through_their_user(open_front, kind, model):
    front = open_front(kind)
    front.say("my pet is Zanzibar", "a1", "ann")
    front.memory.catch_up()
    for ids in (("b1", "bob"), ("ann", None)):
        front.say("What is my pet?", *ids)
        assert "Zanzibar" not in flat(model.last)
    with pytest.raises(UsageError, match="another user_id"):
        front.say("an intruder", "a1", "bob")
    front.say("What is my pet?", "a2", "ann")
    assert "pet: Zanzibar" in flat(model.last)
    front.say("And now?", "a1", "ann")
    assert said(front, "a1") == ["my pet is Zanzibar", "And now?"]


@on_sqlite
@every_front
@pytest.mark.parametrize("how", ["thread", "user", "text", "message", "everywhere"])
def test_what_is_forgotten_leaves_the_file_and_never_returns(open_front, kind, how, model, path):
    front = open_front(kind)
    for text in ("first", "my pet is Zanzibar"):
        front.say(text, user_id="u")
    front.memory.catch_up()
    choice = {
        "thread": {"thread_id": "t"},
        "user": {"user_id": "u"},
        "text": {"thread_id": "t", "containing": "Zanzibar"},
        "message": {"message_id": front.memory.history("t")[2].id},
        "everywhere": {"containing": "Zanzibar", "everywhere": True},
    }
    front.memory.forget(**choice[how])
    model.calls.clear()
    for text in ("What is my pet?", "Are you sure?"):
        front.say(text, user_id="u")
    front.memory.catch_up()
    assert not any("Zanzibar" in flat(request) for _, request in model.calls)
    assert said(front) == ["first"] * (how not in ("thread", "user")) + [
        "What is my pet?",
        "Are you sure?",
    ]
    assert b"Zanzibar" not in bytes_of(path)


@on_sqlite
@every_front
def test_forgetting_fails_the_turn_that_has_read_it(open_front, kind, model, path):
    front = open_front(kind)
    front.say("my pet is Zanzibar")

    def forget_then_repeat(request):
        forgetting = threading.Thread(target=front.memory.forget, args=["t"])
        forgetting.start()
        forgetting.join()
        return "Zanzibar."

    model.reply = forget_then_repeat
    with pytest.raises(StaleTurnError):
        front.say("What is my pet?")
    model.reply = "Noted."
    front.say("Hello again.")
    assert "Zanzibar" not in flat(model.last)
    assert said(front) == ["Hello again."]


@on_sqlite
@every_front
def test_no_turn_waits_for_upkeep(open_front, kind, model):
    front, gate = open_front(kind), threading.Event()
    extract, model.extract = model.extract, lambda request: gate.wait(60) and extract(request)
    for text in ("my city is Oslo", "my pet is Zanzibar"):
        front.say(text, user_id="u")
    gate.set()
    assert [fact.value for fact in front.memory.facts("t")] == ["Oslo", "Zanzibar"]


@every_backend
def test_one_thread_passes_from_each_front_end_to_every_other(open_front, model):
    fronts, expected = [open_front(kind, budget=8000) for kind in KINDS], []
    for first in fronts:
        for front in (front for second in fronts for front in (first, second)):
            expected += [f"m{len(expected)}", "Noted."]
            front.say(expected[-2])
            assert [m.text for m in model.last if m.type != "system"] == expected[:-1]
    assert texts(fronts[0].memory.history("t")) == expected


@every_backend
@every_front
def test_any_turn_can_be_edited_or_answered_again(open_front, kind, model):
    front = open_front(kind, budget=400)
    model.summary = model.condense = lambda request: " ".join(re.findall(r"n\d+n", flat(request)))
    for text in ("first", "my pet is Zanzibar"):
        front.say(text, user_id="u")
    chatter(front, 20)
    memory, original = front.memory, front.memory.history("t")

    model.reply = "Again."
    assert front.say(None, replacing=original[3].id) == "Again."
    assert texts(memory.history("t")) == ["first", "Noted.", "my pet is Zanzibar", "Again."]
    assert model.last[-1].text.endswith("my pet is Zanzibar")
    assert not re.search(r"n\d+n", flat(model.last))
    assert texts(memory.branches("t", original[3].id)) == ["Noted.", "Again."]

    front.say("my pet is Pemba", replacing=original[2].id)
    assert "Zanzibar" not in flat(model.last)
    assert [fact.value for fact in memory.facts("t")] == ["Pemba"]
    front.say("next")
    assert said(front) == ["first", "my pet is Pemba", "next"]

    memory.switch("t", original[3].id)
    assert memory.history("t") == original
    memory.catch_up()
    front.say("What is my pet?")
    assert "Zanzibar" in flat(model.last) and "Pemba" not in flat(model.last)
    assert "Notes on the earlier conversation" in flat(model.last)
