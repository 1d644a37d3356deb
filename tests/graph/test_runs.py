"""What only the graph's own runs can do, on each storage, with upkeep in the background or not."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.base import id as checkpoint_ids

from chatkeep import UsageError
from chatkeep.errors import ThreadBusyError
from tests.conftest import every_backend_and_mode
from tests.support.fakes import Fake, assert_valid, chatter, flat, on, texts

pytestmark = every_backend_and_mode


def said(graph, thread_id="t"):
    return [m.text for m in graph.memory.history(thread_id) if m.type == "human"]


def test_a_failed_turn_leaves_no_trace(graph, model):
    graph.invoke("first", thread_id="t", user_id="u")
    model.reply = RuntimeError("down")
    with pytest.raises(RuntimeError, match="down"):
        graph.invoke("my city is Oslo", thread_id="t")
    assert graph.memory.facts("t") == []
    assert texts(graph.get_state(on("t")).values["messages"]) == ["first", "Noted."]
    model.reply = "Noted."
    graph.invoke("my city is Oslo", thread_id="t")
    assert said(graph) == ["first", "my city is Oslo"]
    assert_valid(model.last)


def test_refused_text_reaches_no_later_request(make, model):
    model.reply = lambda request: ValueError("no") if "taboo" in flat(request) else "Noted."
    graph = make(budget=400)
    with pytest.raises(ValueError, match="no"):
        graph.invoke("my word is taboo", thread_id="t", user_id="u")
    assert graph.memory.threads() == []
    model.calls.clear()
    chatter(graph, 25, user_id="u")
    assert model.requests("summary")
    assert not any("taboo" in flat(request) for _, request in model.calls)


def test_an_abandoned_stream_is_gone_and_frees_the_thread(make, model):
    produced = []
    model.reply, model.delay, model.on_token = "word " * 500, 0.002, lambda: produced.append(1)
    graph = make(lock_timeout=5)
    for count, _ in enumerate(graph.stream("lost", thread_id="t", stream_mode="messages")):
        if count == 2:
            break
    assert len(produced) < 500
    graph.invoke("kept", thread_id="t")
    assert said(graph) == ["kept"]


async def test_cancelled_and_abandoned_async_turns_are_gone(graph, model):
    model.reply, model.delay = "word " * 50, 0.01
    async for _ in graph.astream("lost", thread_id="t", stream_mode="messages"):
        break
    model.delay = 3
    for wait in (0, 0.001, 0.003, 0.2):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(graph.ainvoke("cancelled", thread_id="t"), wait)
    model.delay = 0
    await graph.ainvoke("kept", thread_id="t")
    assert said(graph) == ["kept"]


def test_a_turn_seen_to_commit_is_stored_though_the_reader_stops(graph):
    for update in graph.stream("hi", thread_id="t"):
        if "commit" in update:
            break
    assert said(graph) == ["hi"]


def test_a_half_read_stream_makes_the_next_turn_time_out_clearly(make):
    graph = make(lock_timeout=0.2)
    stream = graph.stream("held", thread_id="t")
    next(stream)
    with pytest.raises(ThreadBusyError, match="half-read"):
        graph.invoke("waits", thread_id="t")
    graph.invoke("elsewhere", thread_id="other")
    list(stream)
    assert said(graph) == ["held"]


def test_concurrent_sync_and_async_turns_all_count_and_see_each_other(make):
    graphs = [make(Fake(reply=lambda request: str(len(request)), delay=0.001)) for _ in range(2)]

    def turn(n):
        graph = graphs[n % 2]
        if n % 4 < 2:
            return graph.invoke(f"m{n}", thread_id="t")
        return asyncio.run(graph.ainvoke(f"m{n}", thread_id="t"))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(turn, range(64)))
    history = texts(graphs[0].memory.history("t"))
    assert sorted(history[::2]) == sorted(f"m{n}" for n in range(64))
    assert history[1::2] == [str(2 * n) for n in range(1, 65)]


def test_different_threads_never_wait_for_each_others_model_calls(graph, model):
    everyone = threading.Barrier(40)  # More than the connections and the workers.
    model.reply = lambda request: str(everyone.wait(60))
    with ThreadPoolExecutor(40) as pool:
        list(pool.map(lambda n: graph.invoke("hi", thread_id=n), range(40)))
    assert len(graph.memory.threads()) == 40


def test_every_message_stays_readable_and_searchable(make):
    graph = make(budget=300)
    odd = 'nul \0 " OR * NEAR( %s ? {x} 北京'
    graph.invoke(odd, thread_id="t")
    chatter(graph, 30)
    assert said(graph)[0] == odd
    assert len(said(graph)) == 31
    assert texts(graph.memory.search(odd, thread_id="t")) == [odd]
    assert len(graph.get_state(on("t")).values["messages"]) < 30


def test_threads_share_only_through_their_user(graph, model):
    graph.invoke("my pet is Zanzibar", thread_id="a1", user_id="ann")
    for ids in ({"thread_id": "b1", "user_id": "bob"}, {"thread_id": "ann"}):
        graph.invoke("What is my pet?", **ids)
        assert "Zanzibar" not in flat(model.last)
    graph.memory.catch_up()
    graph.invoke("What is my pet?", thread_id="a2", user_id="ann")
    assert "pet: Zanzibar" in model.last[0].text
    assert "my pet is Zanzibar" in model.last[-1].text
    assert [(t.thread_id, t.user_id) for t in graph.memory.threads()] == [
        ("a2", "ann"),
        ("ann", None),
        ("b1", "bob"),
        ("a1", "ann"),
    ]


def test_a_thread_keeps_its_user(graph):
    graph.invoke("my pet is Zanzibar", thread_id="t")
    graph.invoke("now signed in", thread_id="t", user_id="ann")
    assert [fact.value for fact in graph.memory.facts(user_id="ann")] == ["Zanzibar"]
    assert graph.memory.search("Zanzibar", user_id="ann")
    for attempt in (
        lambda: graph.invoke("hi", thread_id="t", user_id="bob"),
        lambda: graph.preview("hi", thread_id="t", user_id="bob"),
        lambda: graph.get_state(on("t", user_id="bob")),
        lambda: graph.memory.append("t", ["hi"], user_id="bob"),
        lambda: graph.memory.search("pet", "t", "bob"),
        lambda: graph.memory.forget("t", "bob"),
    ):
        with pytest.raises(UsageError, match="another user_id"):
            attempt()
    assert len(said(graph)) == 2


def test_an_edit_changes_history_search_and_facts(graph):
    for text in ("my city is Oslo", "my pet is Zanzibar", "drop me"):
        messages = graph.invoke(text, thread_id="t", user_id="u")["messages"]
    first = graph.memory.history("t")[0]
    edits = [
        HumanMessage("I like Lima", id=messages[0].id),
        *(RemoveMessage(m.id) for m in messages[4:]),
    ]
    graph.update_state(on("t"), {"messages": edits})
    assert said(graph) == ["I like Lima", "my pet is Zanzibar"]
    assert graph.memory.history("t")[0].response_metadata == first.response_metadata
    assert graph.memory.search("Oslo", thread_id="t") == []
    assert texts(graph.memory.search("Lima", thread_id="t")) == ["I like Lima"]
    assert [fact.value for fact in graph.memory.facts("t")] == ["Zanzibar"]
    assert graph.get_state(on("t")).next == ()


@pytest.mark.parametrize("as_node", [None, "respond", "__start__"])
async def test_an_edit_as_any_node_counts(graph, as_node):
    await graph.aupdate_state(on("t"), {"messages": [HumanMessage("a"), AIMessage("b")]}, as_node)
    await graph.ainvoke("c", thread_id="t")
    assert texts(graph.memory.history("t")) == ["a", "b", "c", "Noted."]


def test_a_fork_and_the_way_back_move_the_live_branch(make, model):
    graph = make(budget=400, keep_checkpoints=100)
    graph.invoke("start", thread_id="t", user_id="u")
    early = graph.get_state(on("t")).config
    graph.invoke("my pet is Zanzibar", thread_id="t")
    chatter(graph, 25)
    late, original = graph.get_state(on("t")).config, said(graph)

    graph.invoke("What is my pet?", early)
    assert "Zanzibar" not in flat(model.last)
    assert said(graph) == ["start", "What is my pet?"]
    assert graph.memory.facts("t") == []

    graph.invoke("Name my pet again.", late)
    assert "my pet is Zanzibar" in model.last[-1].text
    assert said(graph) == [*original, "Name my pet again."]
    assert graph.memory.threads()[0].messages == 2 * len(said(graph))


def test_a_reply_can_be_made_again_from_a_step_checkpoint(graph, model):
    graph.invoke("q", thread_id="t", durability="sync")
    before = next(s for s in graph.get_state_history(on("t")) if s.next == ("respond",))
    model.reply = "Second try."
    graph.invoke(None, before.config)
    assert texts(graph.memory.history("t")) == ["q", "Second try."]


@pytest.mark.parametrize("node", ["recall", "trim", "respond", "commit"])
def test_a_breakpoint_pauses_the_turn(graph, node):
    graph.invoke("q", thread_id="t", interrupt_before=[node])
    assert (graph.get_state(on("t")).next, said(graph)) == ((node,), [])
    graph.invoke(None, thread_id="t")
    assert texts(graph.memory.history("t")) == ["q", "Noted."]


def test_a_clock_set_back_loses_nothing(make, monkeypatch):
    graph = make(keep_checkpoints=3)
    graph.invoke("before", thread_id="t")
    real = time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: real() - 60 * 10**9)
    monkeypatch.setattr(checkpoint_ids, "_last_v6_timestamp", None)
    for n in range(5):
        graph.invoke(f"after {n}", thread_id="t")
    assert len(said(graph)) == 6
    assert len(graph.get_state(on("t")).values["messages"]) == 12
    assert len(graph.checkpointer.get(on("t"))["channel_values"]["messages"]) == 12


def test_appended_messages_join_the_state_with_their_times(graph, model):
    graph.invoke("a", thread_id="t")
    old = HumanMessage("b", response_metadata={"created_at": "2023-05-08T13:56:00+08:00"})
    graph.memory.append("t", [old, AIMessage("c")])
    assert texts(graph.get_state(on("t")).values["messages"]) == ["a", "Noted.", "b", "c"]
    graph.invoke("d", thread_id="t")
    assert texts(model.last[1:]) == ["a", "Noted.", "b", "c", "d"]
    assert graph.memory.history("t")[2].response_metadata == old.response_metadata
    with pytest.raises(UsageError, match="ISO 8601"):
        graph.memory.append("t", [HumanMessage("x", response_metadata={"created_at": "Monday"})])


def test_a_value_that_the_saver_cannot_encode_does_not_block_the_thread(make):
    graph = make(Fake(reply=AIMessage("Big.", response_metadata={"n": 2**70})))
    chatter(graph, 2)
    assert graph.get_state(on("t")).values["messages"][1].response_metadata == {"n": 2**70}


def test_the_summary_can_be_set_and_cleared_but_not_broken(graph, model):
    graph.invoke("a", thread_id="t")
    with pytest.raises(UsageError, match="must be text"):
        graph.update_state(on("t"), {"summary": ["x"]})
    for summary in ("They like kayaks.", None):
        graph.update_state(on("t"), {"summary": summary})
        graph.invoke("b", thread_id="t")
        assert ("kayaks" in model.last[0].text) == bool(summary)


def test_changing_a_returned_message_changes_nothing_until_it_is_sent_as_an_edit(graph, model):
    graph.invoke("a", thread_id="t")["messages"][0].content = "tampered"
    first = graph.invoke("b", thread_id="t")["messages"][0]
    assert texts(model.last[1:]) == ["a", "Noted.", "b"]
    first.content = "edited"
    graph.update_state(on("t"), {"messages": [first]})
    assert said(graph) == ["edited", "b"]
