"""Images, and histories that no provider would take as they are."""

import base64
import random

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from langchain_core.messages import (
    AIMessage,
    ChatMessage,
    FunctionMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)
from langgraph.checkpoint.memory import InMemorySaver

import chatkeep
from chatkeep.models.tokens import TokenCounter
from tests.conftest import on_sqlite
from tests.support.fakes import PIXEL, Fake, assert_valid, chatter, flat, image, on
from tests.support.provider import text_of

PHOTO = base64.b64encode(random.Random(0).randbytes(1_000_000)).decode()


@pytest.mark.parametrize(
    "block", [image(), {"type": "image", "base64": PIXEL, "mime_type": "image/png"}]
)
def test_an_image_is_sent_and_then_a_text_only_model_gets_a_placeholder(make, provider, block):
    content = [{"type": "text", "text": "What is this?"}, block]
    make(provider.model(), base_url=provider.url).invoke(HumanMessage(content), thread_id="t")
    assert provider.bodies[-1]["messages"][-1]["content"][1] == image()

    provider.vision = False
    graph = make(provider.model(), base_url=provider.url)
    chatter(graph, 3)
    assert text_of(provider.bodies[-1]["messages"][1]) == "What is this?\n[image]"
    assert len(provider.refusals) == 1
    assert graph.memory.history("t")[0].content == content


def test_one_threads_rejected_image_does_not_hide_anothers(make, provider):
    graph = make(provider.model(), base_url=provider.url)
    for thread_id, provider.vision in (("broken", False), ("fine", True)):
        graph.invoke(HumanMessage([image()], id="1"), thread_id=thread_id)
    assert provider.bodies[-1]["messages"][-1]["content"] == [image()]


def test_an_image_url_is_passed_on_and_never_fetched(make, provider):
    fetched = []
    provider.RequestHandlerClass = type(
        "Spy", (provider.RequestHandlerClass,), {"do_GET": fetched.append}
    )
    block = {"type": "image_url", "image_url": {"url": f"{provider.url}/cat.png"}}
    make(provider.model(), base_url=provider.url).invoke([block], thread_id="t")
    assert (provider.bodies[-1]["messages"][-1]["content"], fetched) == ([block], [])


@on_sqlite
def test_a_large_image_is_stored_once_and_kept_out_of_summaries(make, model, path):
    graph = make(budget=3000)
    graph.invoke([{"type": "text", "text": "Look"}, image(PHOTO)], thread_id="t", user_id="u")
    chatter(graph, 12)
    assert model.last[1].content[1] == image(PHOTO)
    assert graph.get_state(on("t")).values["messages"][0].content[1] == image(PHOTO)
    graph.close()
    assert path.stat().st_size < 1.3 * len(PHOTO)

    chatter(make(budget=3000), 30)
    chores = model.requests("summary") + model.requests("extract")
    assert "Look\n[image]" in flat(model.requests("summary")[0])
    assert not any(PHOTO[:40] in flat(request) for request in chores)


def test_an_old_image_that_does_not_fit_becomes_a_placeholder(make, model):
    graph = make(budget=600)
    graph.invoke([{"type": "text", "text": "Look"}, image()], thread_id="t")
    assert model.last[1].content[1] == image()
    graph.invoke("And?", thread_id="t")
    assert model.last[1].content == "Look\n[image]"


words = st.sampled_from(["", " ", "kayak", "北京 " * 9, "{x}\0\x1b[31m", "long kayak text. " * 60])
blocks = st.one_of(
    words,
    words.map(lambda text: {"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}),
    st.sampled_from(
        [
            image(),
            {"type": "image"},
            {"type": "thinking", "thinking": "hm", "signature": "s"},
            {"type": "reasoning", "summary": []},
            {"type": "tool_use", "id": "a", "name": "f", "input": {}},
            {"type": "file", "file": {"file_id": "f"}},
            {"untyped": True},
        ]
    ),
)
content = words | st.lists(blocks, max_size=3)
call_ids = st.sampled_from("abc")
tool_calls = st.lists(
    st.builds(dict, name=st.just("f"), args=st.just({}), id=call_ids | st.none()), max_size=3
)
names = st.sampled_from([None, "Ann", "张 三"])
messages = st.one_of(
    st.builds(HumanMessage, content, name=names),
    st.builds(AIMessage, content, name=names, tool_calls=tool_calls),
    st.builds(ToolMessage, content, tool_call_id=call_ids, name=names.map(lambda n: n and "f")),
    st.builds(SystemMessage, content),
    st.builds(ChatMessage, content=content, role=st.sampled_from(["user", "assistant", "agent"])),
    st.builds(FunctionMessage, content=content, name=st.just("f")),
)


@seed(20261231)
@settings(max_examples=300, deadline=None, database=None)
@given(st.lists(messages, max_size=14), st.integers(40, 4000))
@pytest.mark.slow
def test_any_history_and_any_budget_give_a_valid_request(history, budget):
    model = Fake()
    graph = chatkeep.create_graph(model, checkpointer=InMemorySaver(), budget=budget)
    graph.memory.append("t", history)
    stored = graph.memory.history("t")
    for _ in range(2):
        graph.invoke("kayak?", thread_id="t")
        assert_valid(model.last)
        assert model.last[-1].text.endswith("kayak?")
        assert TokenCounter().messages(model.last) <= budget
    assert graph.memory.history("t")[:-4] == stored
    assert [(m.type, m.content) for m in stored] == [(m.type, m.content) for m in history]
