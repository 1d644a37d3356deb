"""A reply that was read to its end is stored, however the reader then leaves."""

import asyncio
import threading
from contextlib import aclosing, closing

import pytest

from chatkeep import with_history
from tests.conftest import every_backend_and_mode
from tests.graph.test_graph import Demand
from tests.support.fakes import Fake, on, texts

REPLY = "one two three"
IDS = {"thread_id": "t", "user_id": "u"}


@pytest.fixture
def slow_memory():
    released = threading.Event()
    yield Fake(extract=lambda request: str(released.wait(30)))
    released.set()


@every_backend_and_mode
@pytest.mark.parametrize("delay", [0, 0.02])
@pytest.mark.parametrize(("last", "stored"), [("two", []), ("three", ["hi", REPLY])])
@pytest.mark.parametrize("way", ["stream", "astream", "events", "chain", "async chain"])
async def test_leaving_at_a_token(make, storage, way, last, stored, delay):
    model = Fake(reply=REPLY, delay=0.2 if way == "events" else delay)
    graph = make(model)
    chain = with_history(model, lambda session_id: graph.memory.chat_history(session_id))
    if way in ("stream", "chain"):
        chunks = (chunk for chunk, _ in graph.stream("hi", stream_mode="messages", **IDS))
        with closing(chain.stream("hi", session_id="t") if way == "chain" else chunks) as chunks:
            next(chunk for chunk in chunks if last in chunk.text)
    else:
        start, token = {
            "astream": (lambda: graph.astream("hi", stream_mode="messages", **IDS), lambda c: c[0]),
            "events": (lambda: graph.astream_events("hi", **IDS), lambda e: e["data"].get("chunk")),
            "async chain": (lambda: chain.astream("hi", session_id="t"), lambda chunk: chunk),
        }[way]
        if (way, last) == ("events", "two"):  # Its run does not wait for the reader.
            model.reply += " four five"
        async with aclosing(start()) as chunks:
            async for chunk in chunks:
                if last in getattr(token(chunk), "text", ""):
                    break
    async with graph.memory.turn("t"):
        assert texts(graph.memory.history("t")) == stored


@pytest.mark.parametrize("storage", ["sqlite"], indirect=True)
async def test_the_stream_ends_with_the_reply_however_slow_the_memory_model(make, slow_memory):
    graph = make(Fake(reply=REPLY), memory_model=slow_memory)
    async with asyncio.timeout(10):
        tokens = [c.text async for c, _ in graph.astream("hi", stream_mode="messages", **IDS)]
    assert "".join(tokens) == graph.memory.history("t")[-1].text == REPLY


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_the_chunk_that_ends_the_reply_comes_after_the_commit(make, version):
    graph = make(Fake(reply=REPLY))
    for chunk in graph.stream("hi", stream_mode=["messages"], version=version, **IDS):
        token = (chunk[1] if version == "v1" else chunk["data"])[0]
        if token.chunk_position == "last":
            assert len(graph.memory.history("t")) == 2
            return
    pytest.fail("no chunk ended the reply")


def test_a_pause_that_the_reader_has_seen_is_stored(graph):
    for update in graph.stream("hi", thread_id="t", interrupt_before=["respond"]):
        if "__interrupt__" in update:
            break
    assert graph.get_state(on("t")).next == ("respond",)


@every_backend_and_mode
async def test_events_carry_only_the_replys_tokens(make, model):
    model.reply, model.interpret = REPLY, '{"kind": "chat"}'
    graph = make(budget=300, request_fields=Demand)
    for n in range(12):
        events = [e async for e in graph.astream_events(f"my n{n} is here, at length", **IDS)]
        tokens = [e["data"]["chunk"].text for e in events if e["event"] == "on_chat_model_stream"]
        assert "".join(tokens) == REPLY
    graph.memory.catch_up()
    assert model.requests("summary") and model.requests("extract")
