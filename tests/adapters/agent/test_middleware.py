"""`memory.middleware()` in `create_agent`, beside LangChain's own middleware."""

import time
from datetime import timedelta

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelFallbackMiddleware,
    ModelRetryMiddleware,
    PIIDetectionError,
    PIIMiddleware,
    before_agent,
    before_model,
    dynamic_prompt,
    wrap_model_call,
)
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from pydantic import BaseModel

import chatkeep
from chatkeep.errors import StaleTurnError
from tests.conftest import on_sqlite
from tests.graph.test_subgraph import calling
from tests.support.fakes import Fake, assert_valid, calls, flat, on, texts
from tests.support.fronts import parent_of
from tests.support.servers import bytes_of

pytestmark = on_sqlite
every_saver = pytest.mark.parametrize("saver", [None, "ours", "host"])
either_order = pytest.mark.parametrize("first", [True, False])
APPROVE = Command(resume={"decisions": [{"type": "approve"}]})


@pytest.fixture
def memory(storage):
    with chatkeep.Memory(**storage, budget=1000, background=False) as memory:
        yield memory


@pytest.fixture
def agent(memory, model):
    host = InMemorySaver()

    def agent(*others, saver=None, first=True, chat=model, **options):
        ours = memory.middleware()
        return create_agent(
            chat,
            middleware=[ours, *others] if first else [*others, ours],
            checkpointer={"ours": memory.checkpointer, "host": host}.get(saver),
            **options,
        )

    return agent


def say(agent, *messages, thread_id="t", **ids):
    return agent.invoke({"messages": list(messages)}, on(thread_id, **ids))


@tool
def pay() -> str:
    """Pay the bill."""
    return "Paid."


def test_a_new_thread_gets_what_the_plain_agent_sends(agent, model):
    model.reply = lambda sent: "Done." if sent[-1].type == "tool" else call
    call, options = calls("pay"), {"tools": [pay], "system_prompt": "Be brief."}
    outputs = [say(a, "Pay.") for a in (create_agent(model, **options), agent(**options))]
    requests = [[m.model_dump(exclude={"id"}) for m in sent] for sent in model.requests()]
    assert requests[:2] == requests[2:]
    assert outputs[0].keys() == outputs[1].keys()
    assert texts(outputs[0]["messages"]) == texts(outputs[1]["messages"])


def test_the_prompt_and_tools_count_and_the_agents_model_keeps_memory(agent, memory, model):
    chat = agent(tools=[pay], system_prompt="Be brief. " * 100)
    for n in range(25):
        say(chat, f"my pet{n} is Rex{n}", user_id="u")
    explained = memory.explain("t")
    assert explained.parts["prompt"] > 200
    assert explained.parts["tools"] > 20
    assert explained.parts["summary"]
    assert explained.tokens <= 1000
    assert len(memory.facts("t")) == 25
    assert model.last[0].text == "Be brief. " * 100


def test_the_hosts_existing_thread_comes_over_once(memory, model):
    saver = InMemorySaver()
    plain = create_agent(model, checkpointer=saver)
    for text in ("The parrot is Zanzibar.", *(f"Filler {n}. " * 20 for n in range(30))):
        say(plain, text)
    ours = create_agent(model, middleware=[memory.middleware()], checkpointer=saver)
    say(ours, "Which parrot?")
    assert "The parrot is Zanzibar." in model.last[-1].text
    assert texts(say(ours, "Thanks.")["messages"]) == texts(memory.history("t"))
    assert len(memory.history("t")) == 66


def test_a_client_may_resend_its_whole_copy(agent, memory, model):
    copy, chat = [("system", "Speak like a pirate.")], agent()
    for n in range(20):
        copy.append(("user", f"Message {n}. " * 15))
        copy.append(("ai", say(chat, *copy)["messages"][-1].text))
        assert model.last[0].text == "Speak like a pirate."
    assert texts(memory.history("t")) == [text for _, text in copy]


@either_order
@pytest.mark.parametrize("saver", ["ours", "host"])
def test_approval_with_a_restart_in_between(agent, memory, model, saver, first):
    def restarted():
        approval = HumanInTheLoopMiddleware({"pay": True})
        return agent(approval, tools=[pay], saver=saver, first=first)

    say(restarted(), "Earlier.")
    model.reply = calling("pay")
    assert "__interrupt__" in say(restarted(), "Pay it.")
    assert len(memory.history("t")) == 2
    restarted().invoke(APPROVE, on("t"))
    assert texts(memory.history("t"))[2:] == ["Pay it.", "", "Paid.", "Got Paid."]
    assert texts(model.last) == ["Earlier.", "Noted.", "Pay it.", "", "Paid."]


def test_an_approval_from_before_the_middleware_was_added_resumes(memory, model):
    options = {"tools": [pay], "checkpointer": InMemorySaver()}
    approval = HumanInTheLoopMiddleware({"pay": True})
    model.reply = calling("pay")
    say(create_agent(model, middleware=[approval], **options), "Pay it.")
    ours = create_agent(model, middleware=[memory.middleware(), approval], **options)
    ours.invoke(APPROVE, on("t"))
    assert texts(memory.history("t")) == ["Pay it.", "", "Paid.", "Got Paid."]


def test_an_approval_that_was_forgotten_runs_no_tool(agent, memory, model):
    model.reply, paid = calling("pay"), []
    counted = tool("pay", description="Pay.")(lambda: paid.append(1))
    chat = agent(HumanInTheLoopMiddleware({"pay": True}), tools=[counted], saver="host")
    say(chat, "Pay with 4111111.")
    memory.forget("t")
    with pytest.raises(StaleTurnError):
        chat.invoke(APPROVE, on("t"))
    model.reply = "Noted."
    say(chat, "Hello.")
    assert (paid, texts(model.last)) == ([], ["Hello."])


@pytest.mark.parametrize("how", ["user", "text", "age"])
def test_forgetting_reaches_a_paused_first_turn_in_our_checkpointer(
    agent, memory, model, how, path
):
    model.reply = calling("pay")
    chat = agent(HumanInTheLoopMiddleware({"pay": True}), tools=[pay], saver="ours")
    say(chat, "Pay for Zanzibar.", user_id="u")
    time.sleep(0.01)
    choice = {
        "user": {"user_id": "u"},
        "text": {"containing": "Zanzibar", "everywhere": True},
        "age": {"older_than": timedelta(milliseconds=5)},
    }
    assert memory.forget(**choice[how]).threads == ["t"]
    assert b"Zanzibar" not in bytes_of(path)


@either_order
@every_saver
def test_the_redacted_text_is_what_is_stored(agent, memory, model, saver, first):
    model.reply = "Write to help@example.com."
    chat = agent(PIIMiddleware("email", apply_to_output=True), saver=saver, first=first)
    say(chat, "I am at lin@example.com.")
    assert texts(memory.history("t")) == ["I am at [REDACTED_EMAIL].", "Write to [REDACTED_EMAIL]."]
    assert "lin@" not in str(list(memory.checkpointer.list(None)))


@either_order
@every_saver
@pytest.mark.parametrize("hook", [before_agent, before_model])
@pytest.mark.parametrize("nested", [False, True])
def test_blocked_input_is_never_sent(agent, memory, model, hook, saver, first, nested):
    @hook(can_jump_to=["end"])
    def guard(state, runtime):
        if "taboo" in state["messages"][-1].text:
            return {"messages": [AIMessage("I cannot.")], "jump_to": "end"}
        return None

    chat = agent(guard, saver=None if nested else saver, first=first)
    chat = parent_of(chat, InMemorySaver()) if nested else chat
    for text in ("taboo", "one", "taboo", "two"):
        say(chat, text)
    assert texts(model.last) == ["one", "Noted.", "two"]
    assert len(memory.history("t")) == 4


@every_saver
def test_input_that_a_guard_raised_on_is_never_sent(agent, model, saver):
    chat = agent(PIIMiddleware("email", strategy="block"), saver=saver)
    with pytest.raises(PIIDetectionError):
        say(chat, "lin@example.com")
    say(agent(saver=saver), "one", "two")
    assert texts(model.last) == ["one\n\ntwo"]


@either_order
def test_retries_and_fallbacks(agent, memory, model, first):
    failures = iter([RuntimeError("down")])
    model.reply = lambda sent: next(failures, "Retried.")
    say(agent(ModelRetryMiddleware(initial_delay=0), first=first), "a")
    model.reply, spare = RuntimeError("down"), Fake(reply="Spare.")
    say(agent(ModelFallbackMiddleware(spare), first=first), "b")
    assert texts(spare.last) == ["a", "Retried.", "b"]
    assert texts(memory.history("t")) == ["a", "Retried.", "b", "Spare."]


@either_order
def test_a_dynamic_prompt_does_not_replace_the_facts(agent, memory, model, first):
    memory.set_fact("home", "Oslo", user_id="u")
    say(agent(dynamic_prompt(lambda request: "Dynamic."), first=first), "Hi.", user_id="u")
    assert model.last[0].text == "Dynamic."
    assert "home: Oslo" in flat(model.last)


@every_saver
def test_structured_output_reaches_the_caller_and_the_next_request(agent, model, saver):
    class City(BaseModel):
        name: str

    model.reply = lambda sent: calls("City", name="Oslo")
    chat = agent(response_format=ToolStrategy(City), saver=saver)
    for text in ("Which city?", "Again?"):
        assert say(chat, text)["structured_response"] == City(name="Oslo")
    assert_valid(model.last)
    assert "Oslo" in flat(model.last)


@pytest.mark.parametrize("caller", ["ours", "plain", "names the thread"])
def test_an_agent_called_as_a_tool_stays_out_of_its_callers_thread(agent, memory, model, caller):
    memory.set_fact("home", "Oslo", user_id="u")
    expert = Fake(reply="Expert view.")
    inner, config = agent(chat=expert), on("t", user_id="u") if "names" in caller else None

    @tool
    def ask() -> str:
        """Ask the expert."""
        return inner.invoke({"messages": ["Inner question."]}, config)["messages"][-1].text

    model.reply = calling("ask")
    say(create_agent(model, [ask]) if caller == "plain" else agent(tools=[ask]), "Q", user_id="u")
    expected = [] if caller == "plain" else ["Q", "", "Expert view.", "Got Expert view."]
    assert texts(memory.history("t")) == expected
    assert "home: Oslo" in flat(expert.last)


@every_saver
async def test_search_memory_finds_and_its_quotations_are_not_stored(agent, memory, model, saver):
    memory.append("old", ["The parrot is Zanzibar."], "u")
    memory.append("other", ["The parrot is Pemba."], "someone else")
    search = calls("search_memory", query="parrot")
    model.reply = lambda sent: search if sent[-1].type == "human" else "Found."
    chat = agent(tools=[chatkeep.search_memory], saver=saver)
    await chat.ainvoke({"messages": ["Look."]}, on("t", user_id="u"))
    assert "Zanzibar" in model.last[-1].text
    assert "Pemba" not in flat(model.last)
    memory.forget("old")
    model.reply = "Noted."
    say(chat, "And?")
    assert "Zanzibar" not in flat([*model.last, *memory.history("t")])
    assert "Zanzibar" not in str(list(memory.checkpointer.list(None)))


async def test_search_memory_in_a_turn_a_subgraph_and_nowhere(memory, make, model):
    memory.append("old", ["The parrot is Zanzibar."], "u")
    with memory.turn("a", "u"):
        assert "Zanzibar" in chatkeep.search_memory.invoke("parrot")
        with memory.turn("b"), pytest.raises(chatkeep.UsageError, match="several turns"):
            chatkeep.search_memory.invoke("parrot")
    async with memory.turn("a", "u"):
        assert "Zanzibar" in await chatkeep.search_memory.ainvoke("parrot")
    with pytest.raises(chatkeep.UsageError, match=r"memory\.middleware"):
        chatkeep.search_memory.invoke("parrot")
    search = calls("search_memory", query="parrot")
    model.reply = lambda sent: search if sent[-1].type == "human" else "Found."
    say(parent_of(make(tools=[chatkeep.search_memory])), "Look.", user_id="u")
    assert "Zanzibar" in model.last[-1].text


def test_our_checkpointer_keeps_only_the_last_turn(agent, memory):
    chat = agent(saver="ours")
    for n in range(5):
        state = say(chat, f"m{n}")
    assert texts(state["messages"]) == ["m4", "Noted."]
    assert len(list(chat.get_state_history(on("t")))) == 1
    assert len(memory.history("t")) == 10


def test_a_missing_thread_id_is_named(agent):
    with pytest.raises(chatkeep.UsageError, match="thread id is missing"):
        agent().invoke({"messages": ["hi"]})


async def test_our_checkpointer_passes_langgraphs_conformance_suite(memory):
    @checkpointer_test(name="host")
    async def saver():
        yield memory.checkpointer

    assert (await validate(saver)).passed_all_base()


@either_order
@every_saver
@pytest.mark.parametrize("after_a_tool", [False, True])
def test_the_words_of_a_retry_that_gave_up_are_no_reply(
    agent, memory, model, saver, first, after_a_tool
):
    def reply(sent):
        if sent[-1].text == "two" and after_a_tool:
            return calls("pay")
        return ConnectionError("line is down") if sent[-1].text in ("two", "Paid.") else "Fine."

    model.reply, retry = reply, ModelRetryMiddleware(max_retries=1, initial_delay=0)
    chat = agent(retry, saver=saver, first=first, tools=[pay])
    outputs = [say(chat, text)["messages"][-1].text for text in ("one", "two", "three")]
    assert "line is down" in outputs[1]
    assert "line is down" not in flat([*model.last, *memory.history("t")])


def test_a_reply_that_other_middleware_gives_without_a_model_is_stored(agent, memory):
    say(agent(wrap_model_call(lambda request, handler: AIMessage("Cached."))), "Hello.")
    assert texts(memory.history("t")) == ["Hello.", "Cached."]


@tool
def to_billing(runtime: ToolRuntime) -> Command:
    """Hand over to billing."""
    done = ToolMessage("Transferred.", tool_call_id=runtime.tool_call_id)
    update = {"messages": [*runtime.state["messages"], done]}
    return Command(goto="billing", graph=Command.PARENT, update=update)


@pytest.mark.parametrize("hands_over", [True, False])
def test_the_next_agent_gets_what_it_would_without_chatkeep(memory, hands_over):
    call, requests = calls("to_billing"), []
    for ours in ([], [memory.middleware()]):
        front, billing = Fake(reply=call if hands_over else "A draft."), Fake()
        parent = StateGraph(MessagesState).add_edge(START, "front")
        parent.add_node("front", create_agent(front, [to_billing], middleware=ours))
        parent.add_node("billing", create_agent(billing, middleware=ours))
        if not hands_over:
            parent.add_edge("front", "billing")
        say(parent.compile(memory.checkpointer if ours else None), "Refund invoice 88.")
        requests.append([(message.type, message.text) for message in billing.last])
    assert requests[0] == requests[1]
    assert texts(memory.history("t")) == [*(text for _, text in requests[0]), "Noted."]


def test_a_paused_server_turn_goes_on_as_it_would_without_chatkeep(agent, memory, model):
    search = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {}}
    paused = AIMessage([search], response_metadata={"finish_state": "suspended"})
    model.reply = lambda sent: paused if sent[-1].type == "human" else "Found."
    for chat in (create_agent(model, [pay]), agent(tools=[pay])):
        so_far = say(chat, "Search.")["messages"]
        assert say(chat, *so_far)["messages"][-1].text == "Found."
        assert [message.content for message in model.last] == ["Search.", [search]]
    assert memory.history("t")[-1].text == "Found."


def test_an_agent_in_a_parent_leaves_no_trace_of_an_abandoned_approval(agent, model):
    saver, approval = InMemorySaver(), HumanInTheLoopMiddleware({"pay": True})
    for model.reply, text in ((calling("pay"), "Pay it."), ("Noted.", "Never mind.")):
        say(parent_of(agent(approval, tools=[pay]), saver), text)
    assert texts(model.last) == ["Never mind."]


def test_running_from_an_earlier_checkpoint_answers_again(agent, memory, model):
    chat = agent(saver="host")
    for text in ("one", "two", "three"):
        say(chat, text)
    starts = [s for s in chat.get_state_history(on("t")) if s.next == ("__start__",)]
    model.reply = "Again."
    chat.invoke(None, starts[1].config)
    assert texts(memory.history("t")) == ["one", "Noted.", "two", "Again."]


@pytest.mark.parametrize("strategy", ["redact", "mask", "hash"])
@pytest.mark.parametrize("position", range(2))
def test_a_resent_copy_does_not_undo_a_redaction(agent, memory, model, strategy, position):
    chat, copy = agent(PIIMiddleware("email", strategy=strategy)), []
    for n in range(4):
        copy.append(("user", "I am at lin@example.com today" if n == position else f"Line {n}"))
        copy.append(("ai", f"Altered {n}: {say(chat, *copy)['messages'][-1].text[:2]}"))
    assert len(memory.history("t")) == 8
    assert "lin@example" not in flat([*memory.history("t"), *model.last])
