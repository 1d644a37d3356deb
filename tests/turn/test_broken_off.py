"""What a tool has done is not forgotten, however its turn ends."""

import asyncio
from contextlib import suppress
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    ModelFallbackMiddleware,
    ModelRetryMiddleware,
    PIIDetectionError,
    PIIMiddleware,
)
from langchain_core.messages import AIMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.types import Command, interrupt

import chatkeep
from tests.conftest import every_backend
from tests.support.fakes import Fake, assert_valid, calls, flat, on, texts
from tests.support.fronts import RUN_TOOLS
from tests.support.loops import script

RESUMING = [
    "graph",
    "graph+own",
    *(kind for kind in RUN_TOOLS if "+" in kind and kind[:6] != "graph+"),
]
DOWN = ConnectionResetError("down")


@pytest.fixture
def sent():
    return []


@pytest.fixture
def tools(sent):
    @tool
    def send(n: int):
        """Send an invoice."""
        sent.append(n)
        return f"Sent {n}."

    @tool
    def crash(n: int):
        """Fail."""
        raise OSError("disk")

    @tool
    def ask(n: int):
        """Wait for approval."""
        return interrupt("May I?")

    return [send, crash, ask]


def sending(count):
    return [calls("send", n=n) for n in range(count)]


def results(memory):
    return [message.text for message in memory.history("t") if message.type == "tool"]


def marks(memory):
    return [m.text for m in memory.history("t") if m.response_metadata.get("broken_off")]


def say(front, said, method):
    return front.say(said) if method == "sync" else asyncio.run(front.asay(said))


@pytest.mark.parametrize("method", ["sync", "async"])
@pytest.mark.parametrize("kind", RUN_TOOLS)
def test_a_new_message_sees_what_was_done(open_front, kind, model, tools, method):
    front = open_front(kind, tools=tools, budget=8000)
    script(model, *sending(30), DOWN, "Thirty.")
    with pytest.raises(Exception, match="down"):
        say(front, "Send the invoices.", method)
    assert marks(front.memory) == ["Sent 29."]
    say(front, "How far did you get?", method)
    assert_valid(model.last)
    assert all(text in flat(model.last) for text in ("the invoices.", "Sent 29.", "broken off"))
    assert results(front.memory) == [f"Sent {n}." for n in range(30)]
    assert len(front.memory.history("t")) == 63


@every_backend
@pytest.mark.parametrize("kind", RESUMING)
def test_resuming_runs_no_tool_again(open_front, kind, model, tools, sent):
    front = open_front(kind, tools=tools, budget=8000)
    script(model, *sending(3), DOWN, calls("send", n=3), DOWN, "All sent.", "Welcome.")
    with pytest.raises(Exception, match="down"):
        front.say("Send the invoices.")
    with pytest.raises(Exception, match="down"):
        front.runnable.invoke(None, on("t"))
    assert front.runnable.invoke(None, on("t"))["messages"][-1].text == "All sent."
    assert model.last[-1].text == "Sent 3." and sent == [0, 1, 2, 3]
    front.say("Thanks.")
    history = front.memory.history("t")
    assert len(history) == 12 and not marks(front.memory) and "broken off" not in flat(model.last)
    assert [len(front.memory.branches("t", message.id)) for message in history] == [1] * 12


@pytest.mark.parametrize(
    "kind", ["graph", "subgraph", "subgraph+own", "middleware", "middleware+own"]
)
@pytest.mark.parametrize("has_ids", [True, False])
@pytest.mark.parametrize("resent", [["Send."], ["Well?"], ["Send.", "Well?"]])
def test_a_clients_copy_does_not_cut_it_off(open_front, kind, model, tools, has_ids, resent):
    def copy(*questions):
        said = [("user", "Hello?"), ("assistant", "Hello."), *(("user", q) for q in questions)]
        return [{"role": r, "content": t} | ({"id": t} if has_ids else {}) for r, t in said]

    front = open_front(kind, tools=tools)
    script(model, AIMessage("Hello.", id="Hello."), *sending(1), DOWN, "Done.")
    front.say(copy()[:1])
    with pytest.raises(Exception, match="down"):
        front.say(copy("Send."))
    front.say(copy(*resent))
    assert "Sent 0." in flat(model.last)
    asked = ["Well?"] * ("Well?" in resent)
    expected = ["Hello?", "Hello.", "Send.", "", "Sent 0.", *asked, "Done."]
    assert texts(front.memory.history("t")) == expected


@pytest.mark.parametrize("kind", ["graph", "subgraph", "middleware", "middleware+ours"])
def test_a_tool_that_fails_does_not_undo_the_one_beside_it(open_front, kind, model, tools):
    front = open_front(kind, tools=tools)
    script(model, calls("send", "crash", n=0), "Only one.")
    with pytest.raises(OSError, match="disk"):
        front.say("Do both.")
    front.say("Well?")
    assert_valid(model.last)
    assert "Sent 0." in flat(model.last) and results(front.memory) == ["Sent 0."]


@pytest.mark.parametrize("kind", ["graph", "middleware"])
def test_a_result_that_a_command_gives_as_a_dict_is_kept_too(open_front, kind, model, tools):
    @tool
    def post(n: int, call: Annotated[str, InjectedToolCallId]):
        """Post a letter."""
        result = {"role": "tool", "content": "Posted.", "tool_call_id": call}
        return Command(update={"messages": [result]})

    script(model, calls("post", "crash", n=0))
    front = open_front(kind, tools=[post, *tools])
    with pytest.raises(OSError, match="disk"):
        front.say("Go.")
    assert "Posted." in results(front.memory)


@pytest.mark.parametrize("kind", ["graph", "middleware+ours", "middleware+own", "deep+ours"])
@pytest.mark.parametrize("beside", [False, True])
def test_a_pause_that_is_abandoned_keeps_its_finished_tools(open_front, kind, model, tools, beside):
    front = open_front(kind, tools=tools)
    steps = [calls("send", "ask", n=0)] if beside else [*sending(1), calls("ask", n=0)]
    script(model, *steps, "Fine.")
    front.say("Send, and ask.")
    assert front.memory.history("t") == []
    front.say("Never mind.")
    assert_valid(model.last)
    assert "Sent 0." in flat(model.last) and results(front.memory)[0] == "Sent 0."
    said = [message.text for message in front.memory.history("t") if message.type == "human"]
    assert said == ["Send, and ask.", "Never mind."]


@pytest.mark.parametrize("kind", ["graph", "middleware+ours"])
def test_a_stream_that_is_left_after_a_tool_keeps_it(open_front, kind, model, tools, sent):
    front = open_front(kind, tools=tools)
    model.reply = lambda request: "Fine." if "Well?" in request[-1].text else calls("send", n=0)
    stream = front.runnable.stream({"messages": ["Send."]}, on("t"), stream_mode="updates")
    next(update for update in stream if "tools" in update)
    stream.close()
    front.say("Well?")
    assert results(front.memory) == ["Sent 0."] * len(sent)


def test_a_turn_that_is_cancelled_keeps_it(open_front, model, tools, sent):
    front = open_front("graph", tools=tools)
    model.reply, model.delay = lambda request: calls("send", n=len(sent)), 0.2

    async def cancelled():
        task = asyncio.create_task(front.asay("Send."))
        while not sent:
            await asyncio.sleep(0.05)
        await asyncio.sleep(0.05)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(cancelled())
    assert results(front.memory) == [f"Sent {n}." for n in sent]


@pytest.mark.parametrize("kind", ["graph", "subgraph+own", "middleware", "middleware+own"])
def test_only_chatkeeps_own_tools_leave_no_trace(open_front, kind, model):
    front = open_front(kind, tools=[chatkeep.search_memory])
    script(model, calls("search_memory", query="kayak"), DOWN, "Hello.")
    with pytest.raises(Exception, match="down"):
        front.say("The kayak?")
    front.say("Hello?")
    assert texts(front.memory.history("t")) == ["Hello?", "Hello."]


@pytest.mark.parametrize("kind", ["graph", "subgraph+own", "middleware", "middleware+own"])
@pytest.mark.parametrize("earlier", [0, 1])
def test_a_turn_that_forgetting_stopped_leaves_no_trace(open_front, kind, model, tools, earlier):
    front = open_front(kind, tools=tools)

    def forget(request):
        front.memory.forget(user_id="u")
        return DOWN

    script(model, *["Hello."] * earlier, *sending(1), forget, "Hello.")
    for _ in range(earlier):
        front.say("Hello?", user_id="u")
    with pytest.raises(Exception, match="down"):
        front.say("Send it.", user_id="u")
    assert front.memory.history("t") == []
    front.say("Hello?", user_id="u")
    assert "Sent" not in flat(model.last) and results(front.memory) == []


@pytest.mark.parametrize("blocked", [{"apply_to_tool_results": True}, {"apply_to_output": True}])
def test_a_turn_that_a_guard_stopped_leaves_no_trace(open_front, model, blocked):
    @tool
    def look():
        """Look someone up."""
        return "It is ada@example.com."

    memory, guard = open_front("turn").memory, PIIMiddleware("email", strategy="block", **blocked)
    middleware = [memory.middleware(), guard]
    agent = create_agent(model, [look], middleware=middleware, checkpointer=memory.checkpointer)
    script(model, calls("look"), "Write to ada@example.com.")
    with pytest.raises(PIIDetectionError):
        agent.invoke({"messages": ["Who?"]}, on("t"))
    model.reply = "Hello."
    guard.apply_to_tool_results = False
    agent.invoke({"messages": ["Hello?"]}, on("t"))
    assert texts(memory.history("t")) == ["Hello?", "Hello."]


@pytest.mark.parametrize("other", ["crash", "ask"])
def test_a_result_that_no_guard_has_seen_is_not_kept(open_front, model, tools, other):
    @tool
    def look(n: int):
        """Look someone up."""
        return "It is ada@example.com."

    memory, guard = open_front("turn").memory, PIIMiddleware("email", apply_to_tool_results=True)
    options = {"middleware": [memory.middleware(), guard], "checkpointer": memory.checkpointer}
    agent = create_agent(model, [look, *tools], **options)
    script(model, calls("look", other, n=0), "Fine.")
    with suppress(OSError):
        agent.invoke({"messages": ["Who?"]}, on("t"))
    agent.invoke({"messages": ["Well?"]}, on("t"))
    assert "The tool ran." in flat(model.last)
    assert "ada@" not in flat([*model.last, *memory.history("t")])


@pytest.mark.parametrize("order", [1, -1])
def test_a_failure_that_other_middleware_mends_is_one_whole_turn(open_front, model, tools, order):
    memory, spare = open_front("turn").memory, ModelFallbackMiddleware(Fake(reply="All sent."))
    script(model, *sending(1), DOWN)
    agent = create_agent(model, tools, middleware=[spare, memory.middleware()][::order])
    agent.invoke({"messages": ["Send."]}, on("t"))
    assert texts(memory.history("t")) == ["Send.", "", "Sent 0.", "All sent."]
    assert not marks(memory)


@pytest.mark.parametrize("order", [1, -1])
def test_retries_that_give_up_keep_the_work_and_not_the_error(open_front, model, tools, order):
    memory, retry = open_front("turn").memory, ModelRetryMiddleware(max_retries=1, initial_delay=0)
    script(model, *sending(1), DOWN, DOWN)
    agent = create_agent(model, tools, middleware=[retry, memory.middleware()][::order])
    agent.invoke({"messages": ["Send."]}, on("t"))
    assert texts(memory.history("t")) == ["Send.", "", "Sent 0."] and marks(memory)


@pytest.mark.parametrize("kind", ["graph", "middleware"])
def test_a_broken_off_replacement_stays_off_the_live_branch(open_front, kind, model, tools):
    front = open_front(kind, tools=tools)
    script(model, "First.", *sending(1), DOWN)
    front.say("Send.")
    reply = front.memory.history("t")[-1]
    with pytest.raises(Exception, match="down"):
        front.say(None, replacing=reply.id)
    assert texts(front.memory.history("t")) == ["Send.", "First."]
    assert texts(front.memory.branches("t", reply.id)) == ["First.", "Sent 0."]


def test_an_approved_tool_is_not_run_again_when_the_reply_fails(make, model, tools):
    graph = make(tools=tools)
    script(model, calls("ask", n=0), DOWN, AIMessage("Done."))
    graph.invoke("Go", thread_id="t")
    with pytest.raises(Exception, match="down"):
        graph.invoke(Command(resume="yes"), thread_id="t")
    assert texts(graph.invoke(None, thread_id="t")["messages"]) == ["Go", "", "yes", "Done."]
