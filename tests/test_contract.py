"""The guarantees through every front end and kind of checkpointer, on each kind of storage."""

import asyncio
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langgraph.checkpoint.memory import InMemorySaver

from chatkeep import UsageError
from chatkeep.errors import IncompleteReplyError, RefusedError, RequestRefusedError, StaleTurnError
from tests.conftest import every_backend, every_database, on_sqlite
from tests.graph.test_tools import calling, pay
from tests.support.fakes import assert_valid, flat, on, texts
from tests.support.fronts import KINDS, RUN_TOOLS, every_front
from tests.support.servers import bytes_of


def said(front, thread_id="t"):
    return [m.text for m in front.memory.history(thread_id) if m.type == "human"]


def chatter(front, turns, **ids):
    """Enough to fill a budget of 400, or what a deep agent is given for that."""
    filler = "about nothing in particular. " * (12 if front.kind == "deep" else 1)
    for n in range(turns):
        front.say(f"Filler line n{n}n {filler}".strip(), **ids)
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
        await asyncio.wait_for(front.asay("cancelled"), 0.3)
    model.delay = 0
    assert (await front.asay("second")).text == "Noted."
    assert [m.text for m in model.last if m.type != "system"] == ["first", "Noted.", "second"]
    assert texts(front.memory.history("t")) == ["first", "Noted.", "second", "Noted."]
    assert front.memory.facts("t") == []


@every_backend
@every_front
@pytest.mark.slow
def test_concurrent_turns_are_each_stored_once(open_front, kind, model):
    front = open_front(kind, budget=8000)
    model.delay = 0.005

    def turn(n):
        said = HumanMessage(f"m{n}") if front.kind == "deep" else f"m{n}"  # It needs an id there.
        return front.say(said) if n % 2 else asyncio.run(front.asay(said))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(turn, range(32)))
    assert sorted(said(front)) == sorted(f"m{n}" for n in range(32))
    assert len(front.memory.history("t")) == 64


@pytest.mark.parametrize("kind", ["subgraph+own", "middleware+own"])
def test_a_run_that_another_overtakes_still_gets_its_answer(open_front, kind, model):
    front, config = open_front(kind), on("t")
    first = "chat" if kind == "subgraph+own" else "ChatkeepMiddleware.before_agent"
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
        assert counter.messages(request) <= front.budget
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


@every_database
def test_one_thread_passes_from_each_front_end_to_every_other(open_front, model):
    fronts, expected = [open_front(kind, budget=8000) for kind in KINDS], []
    for index, first in enumerate(fronts):
        for front in (front for second in fronts[index:] for front in (first, second)):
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
    assert front.say(None, replacing=original[3].id).text == "Again."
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


@pytest.mark.parametrize("method", ["stream", "astream"])
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "turn"])
async def test_a_reply_that_was_read_to_its_end_is_stored(open_front, kind, model, method):
    front, read = open_front(kind), ""
    model.reply, model.delay = "One two three.", 0.01
    stream = front.stream("hi", method)
    while True:
        token = front.token_in(next(stream) if method == "stream" else await anext(stream))
        read += token.text if token.type != "human" else ""
        if getattr(token, "chunk_position", None) == "last":
            break
    stream.close() if method == "stream" else await stream.aclose()
    assert texts(front.memory.history("t")) == ["hi", read] == ["hi", "One two three."]


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "turn"])
async def test_a_reply_that_was_left_part_way_leaves_no_trace(open_front, kind, model):
    front = open_front(kind)
    model.reply, model.delay = "word " * 20, 0.01
    stream = front.stream("lost", "astream")
    while "word" not in front.token_in(await anext(stream)).text:
        pass
    await stream.aclose()
    model.reply = "Noted."
    await front.asay("kept")
    assert said(front) == ["kept"] and "lost" not in flat(model.last)


@every_front
@pytest.mark.parametrize(
    ("reason", "error"), [("content_filter", RefusedError), ("error", IncompleteReplyError)]
)
def test_a_reply_that_ends_badly_leaves_no_trace(open_front, kind, model, reason, error):
    front = open_front(kind)
    model.reply = AIMessage("I would rather", response_metadata={"finish_reason": reason})
    with pytest.raises(error):
        front.say("taboo")
    model.reply = "Noted."
    front.say("kept")
    assert [m.text for m in model.last if m.type != "system"] == ["kept"]
    assert len(front.memory.history("t")) == 2


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "turn"])
@pytest.mark.parametrize("refusal", [ContextOverflowError("long"), RequestRefusedError("No.")])
def test_no_history_blocks_its_thread(open_front, kind, model, refusal):
    front = open_front(kind)
    front.memory.append("t", [("user", "taboo " * 100), ("ai", "word " * 100)])
    model.reply = lambda request: refusal if "taboo" in flat(request) else "Fits."
    assert front.say("Go on.").text == "Fits."


@every_front
def test_an_opening_system_message_stays_in_force_and_the_newest_comes_last(
    open_front, kind, model
):
    front, rule = open_front(kind, budget=400), "You are Pelican. Never quote prices."

    def instructions():
        return "".join(message.text for message in model.last if message.type == "system")

    front.say([SystemMessage(rule), HumanMessage("Hello.")])
    for language in ("French", "German", "French"):
        front.say([SystemMessage(f"Answer in {language}."), HumanMessage("Go on.")])
        assert instructions().endswith(f"Answer in {language}.")
    chatter(front, 25)
    assert "Notes on the earlier conversation" in flat(model.last)
    assert all(flat(request).count(rule) == 1 for request in model.requests())
    assert instructions().endswith("Answer in French.")
    assert [m.type for m in front.memory.history("t")].count("system") == 4


@every_front
def test_a_time_zone_dates_the_request(open_front, kind, model):
    zone = "Pacific/Kiritimati"
    open_front(kind, timezone=zone).say("What day is it?")
    assert f"Today is {datetime.now(ZoneInfo(zone)):%A %Y-%m-%d}." in flat(model.last)


@every_front
def test_an_unknown_setting_is_an_error(open_front, kind):
    with pytest.raises(UsageError, match="no keyword bugdet="):
        open_front(kind, bugdet=500)


@pytest.mark.parametrize("user_id", [None, "u"])
@pytest.mark.parametrize("kind", RUN_TOOLS)
def test_a_tool_may_set_a_fact_in_a_threads_first_turn(open_front, kind, model, user_id):
    def remember():
        """Remember the diet."""
        front.memory.set_fact("diet", "vegan", thread_id="t")

    model.reply = calling("remember")
    front = open_front(kind, tools=[remember])
    front.memory.append("earlier", ["Hello."], "u")
    front.memory.forget("earlier", containing="Hello")
    front.say("Remember this.", user_id=user_id)
    assert (said(front), front.memory.thread("t").user_id) == (["Remember this."], user_id)
    assert [fact.value for fact in front.memory.facts("t")] == ["vegan"]


@on_sqlite
@pytest.mark.parametrize("kind", ["graph", *(kind for kind in RUN_TOOLS if "+" in kind)])
def test_an_abandoned_pause_leaves_no_trace(open_front, kind, model):
    saver = InMemorySaver()
    model.reply = calling("pay")
    open_front(kind, tools=[pay], own_saver=saver).say("Refund order 7.")
    model.reply = "Noted."
    front = open_front(kind, tools=[pay], own_saver=saver)  # As after a restart.
    front.say("What time is it?")
    assert texts(front.memory.history("t")) == ["What time is it?", "Noted."]
    assert "Refund" not in flat(model.last)


@every_front
@pytest.mark.parametrize("between", [0, 2])
def test_a_message_that_is_delivered_again_is_refused(open_front, kind, model, between):
    front, booking = open_front(kind), HumanMessage("Book a table.", id="w1")
    front.say(booking)
    for n in range(between):
        front.say(HumanMessage(f"For {n}.", id=f"n{n}"))
    before = front.memory.history("t")
    with pytest.raises(UsageError, match="already stored"):
        front.say(booking)
    assert (front.memory.history("t"), len(model.requests())) == (before, between + 1)
    front.say("Thanks.")
    assert said(front) == [*texts(before[::2]), "Thanks."]


@every_front
def test_a_repeated_exchange_among_new_ones_drops_nothing(open_front, kind):
    front, thanks = open_front(kind), [("user", "Thanks"), ("ai", "You're welcome.")]
    front.memory.append("t", thanks)
    front.say([("user", "My order is 7731"), ("ai", "Found it."), *thanks, ("user", "When?")])
    assert said(front) == ["Thanks", "My order is 7731", "Thanks", "When?"]


@pytest.mark.parametrize("kind", [kind for kind in KINDS if "+" not in kind])
def test_an_app_may_send_one_message_object_many_times(open_front, kind, model):
    front, rule, nudge = open_front(kind), SystemMessage("Be kind."), HumanMessage("Go on.")
    front.say([rule, HumanMessage("My code is 4711")])
    front.memory.forget("t", containing="4711")
    for _ in range(3):
        front.say([rule, nudge])
        assert "Be kind." in flat(model.last)
    assert said(front) == ["Go on."] * 3
