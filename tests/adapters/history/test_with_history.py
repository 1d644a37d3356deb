"""`with_history(db=...)`, run beside the real `RunnableWithMessageHistory`."""

import asyncio
import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.chat_history import InMemoryChatMessageHistory
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, message_chunk_to_message
from langchain_core.output_parsers import JsonOutputParser, StrOutputParser
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder, PromptTemplate
from langchain_core.runnables import ConfigurableFieldSpec, RunnableLambda, RunnableParallel
from langchain_core.runnables.history import RunnableWithMessageHistory
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph

import chatkeep
from chatkeep import UsageError
from chatkeep.models.tokens import TokenCounter
from tests.conftest import every_backend
from tests.support.fakes import Fake, assert_valid, flat, image, texts

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::PendingDeprecationWarning"
)

S = {"configurable": {"session_id": "s"}}
BOTH = {"input_messages_key": "input", "history_messages_key": "history"}
PROMPT = ChatPromptTemplate(
    [("system", "Be {tone}."), MessagesPlaceholder("history"), ("human", "{input}")]
)
PLAIN = PROMPT.partial(tone="kind")
LISTS = ChatPromptTemplate([MessagesPlaceholder("history"), MessagesPlaceholder("input")])
ONE_LIST = ChatPromptTemplate([("system", "Hi."), MessagesPlaceholder("input")])
TWO_KEYS = [ConfigurableFieldSpec(name, str) for name in ("user_id", "conversation_id")]

# The start of the chain, the wrapper's keys, and the input.
INPUTS = {
    "text": (None, {}, lambda: "hi"),
    "message": (None, {}, lambda: HumanMessage("hi")),
    "list": (None, {}, lambda: [SystemMessage("rule"), HumanMessage("a"), HumanMessage("b")]),
    "tuple": (None, {}, lambda: (HumanMessage("a"), HumanMessage([image()]))),
    "nested": (None, {}, lambda: [[HumanMessage("hi")]]),
    "only key": (None, {}, lambda: {"messages": [HumanMessage("hi")]}),
    "default key": (None, {}, lambda: {"input": "hi", "other": 1}),
    "prompt, no keys": (ONE_LIST, {}, lambda: [HumanMessage("hi")]),
    "input key": (ONE_LIST, {"input_messages_key": "input"}, lambda: {"input": "hi"}),
    "empty": (ONE_LIST, {"input_messages_key": "input"}, lambda: {"input": []}),
    "both keys": (PROMPT, BOTH, lambda: {"input": "hi", "tone": "kind", "history": ["junk"]}),
    "history key": (PLAIN, {"history_messages_key": "history"}, lambda: {"input": "hi"}),
    "both, lists": (LISTS, BOTH, lambda: {"input": [HumanMessage("hi")]}),
}
# The end of the chain, and the wrapper's keys.
OUTPUTS = {
    "message": (None, {}),
    "text": (StrOutputParser(), {}),
    "list": (RunnableLambda(lambda reply: [AIMessage("first"), AIMessage(reply.text)]), {}),
    "only key": (RunnableParallel(answer=StrOutputParser()), {}),
    "default key": (RunnableLambda(lambda reply: {"output": reply.text, "n": 1}), {}),
    "named key": (
        RunnableLambda(lambda r: {"a": AIMessage(r.text), "n": 1}),
        {"output_messages_key": "a"},
    ),
}


async def collect(chunks):
    return [chunk async for chunk in chunks]


def tokens_and_result(chain, value):
    events = asyncio.run(collect(chain.astream_events(value, S)))
    tokens = [e["data"]["chunk"].text for e in events if e["event"] == "on_chat_model_stream"]
    return [tokens, events[-1]["data"]["output"]]


CALLS = {
    "invoke": lambda chain, value: chain.invoke(value, S),
    "ainvoke": lambda chain, value: asyncio.run(chain.ainvoke(value, S)),
    "stream": lambda chain, value: list(chain.stream(value, S)),
    "astream": lambda chain, value: asyncio.run(collect(chain.astream(value, S))),
    "events": tokens_and_result,
    "batch": lambda chain, value: chain.batch([value], [S]),
    "abatch": lambda chain, value: asyncio.run(chain.abatch([value], S)),
    "top-level id": lambda chain, value: chain.invoke(value, {"session_id": "s"}),
    "with_config": lambda chain, value: chain.with_config(S).invoke(value),
    "piped": lambda chain, value: list((RunnableLambda(lambda x: x) | chain).stream(value, S)),
    "inherited": lambda chain, value: RunnableLambda(lambda x: chain.invoke(x)).invoke(value, S),
}


def essence(value):
    """All but the random ids, and the chunk type that the old wrapper stores by mistake."""
    if isinstance(value, list):
        return [essence(item) for item in value]
    if isinstance(value, dict):
        return {key: essence(item) for key, item in value.items()}
    if not hasattr(value, "content"):
        return value
    message = message_chunk_to_message(value)
    return message.type, message.content, None if "lc_" in (message.id or "lc_") else message.id


@pytest.fixture
def wrap(storage):
    chains = []
    yield (
        lambda chain, **keys: (
            chains.append(chatkeep.with_history(chain, **storage, **keys)) or chains[-1]
        )
    )
    for chain in chains:
        chain.close()


def old_wrapper(chain, **keys):
    store = defaultdict(InMemoryChatMessageHistory)
    return RunnableWithMessageHistory(chain, lambda session_id: store[session_id], **keys)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("shape", INPUTS)
@pytest.mark.slow
def test_it_does_what_the_old_wrapper_does(wrap, shape, output, call):
    (start, input_keys, value), (end, output_keys) = INPUTS[shape], OUTPUTS[output]
    seen = []
    for wrapper in (old_wrapper, wrap):
        model = Fake(reply="Two words.")
        chain = start | model if start else model
        chain = wrapper(chain | end if end else chain, **input_keys, **output_keys)
        results = [CALLS[call](chain, value()) for _ in range(2)]
        seen.append(essence([results, model.requests(), chain.get_session_history("s").messages]))
    assert seen[0] == seen[1]
    assert len(seen[1][2]) >= 2


def test_a_string_template_gets_the_very_same_text(wrap):
    prompts = []
    for wrapper in (old_wrapper, wrap):
        model = Fake()
        chain = PromptTemplate.from_template("{history}\n{input}") | model | StrOutputParser()
        chain = wrapper(chain, **BOTH)
        for text in "abc":
            chain.invoke({"input": text}, S)
        prompts.append(re.sub(r", id='[^']*'", "", model.last[0].text))
    assert prompts[0] == prompts[1]


@pytest.mark.parametrize("keys", [{}, {"input_messages_key": "input"}, BOTH])
def test_the_input_schema_is_the_old_one(wrap, model, keys):
    old, new = (wrapper(model, **keys).get_input_jsonschema() for wrapper in (old_wrapper, wrap))
    assert old | {"title": ""} == new | {"title": ""}
    assert [spec.id for spec in wrap(model).config_specs] == ["session_id"]


@pytest.mark.parametrize("output", [None, {"a": "x", "b": "y"}, 42, ConfigurableFieldSpec])
def test_an_output_that_cannot_be_saved_raises(wrap, output):
    chain = wrap(lambda messages: output)
    with pytest.raises(UsageError, match="output_messages_key"):
        chain.invoke("hi", S)
    assert chain.memory.threads() == []


@pytest.mark.parametrize(
    ("value", "config", "message"),
    [
        ("hi", {}, "session_id"),
        ("hi", {"configurable": {"session_id": None}}, "session_id"),
        (42, S, "Expected"),
        ({"a": "x", "b": "y"}, S, "input_messages_key"),
        ([[HumanMessage("a")], [HumanMessage("b")]], S, "one list"),
    ],
)
def test_a_wrong_call_raises_a_value_error_first(wrap, model, value, config, message):
    with pytest.raises(ValueError, match=message):
        wrap(model).invoke(value, config)
    assert model.calls == []


async def test_nothing_is_saved_after_an_error_a_cancellation_or_an_abandoned_stream(wrap, model):
    chain = wrap(model, lock_timeout=5)
    model.reply = "one two three four five"
    for _ in chain.stream("lost", S):
        break
    async for _ in chain.astream("lost", S):
        break
    model.delay = 4
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(chain.ainvoke("lost", S), 0.2)
    answers = iter([RuntimeError(), RuntimeError(), "Second try."])
    model.delay, model.reply = 0, lambda request: next(answers)
    assert isinstance(chain.batch(["lost"], S, return_exceptions=True)[0], RuntimeError)
    chain.with_retry(wait_exponential_jitter=False).invoke("kept", S)
    assert texts(chain.memory.history("s")) == ["kept", "Second try."]


@pytest.mark.parametrize(
    ("value", "content"),
    [
        ([("human", "hi")], "hi"),
        (("human", "hi"), "hi"),
        ([{"role": "user", "content": "hi"}], "hi"),
        ([image()], [image()]),
    ],
)
def test_everything_is_stored_as_a_whole_message(wrap, model, value, content):
    chain = wrap(ONE_LIST | model, input_messages_key="input")
    list(chain.stream({"input": value}, S))
    stored = [(type(message), message.content) for message in chain.memory.history("s")]
    assert stored == [(HumanMessage, content), (AIMessage, "Noted.")]


def test_a_parser_that_streams_fuller_versions_saves_the_last(wrap):
    chain = wrap(Fake(reply='{"output": "one two three"}') | JsonOutputParser())
    assert len(list(chain.stream("hi", session_id="s"))) > 1
    assert chain.memory.history("s")[-1].text == "one two three"


def test_its_tokens_reach_a_graph_that_calls_it(wrap):
    chain = wrap(Fake(reply="one two"))
    outer = StateGraph(MessagesState).add_node(
        "ask", lambda state: {"messages": [chain.invoke("hi", S)]}
    )
    chunks = outer.add_edge(START, "ask").compile().stream({"messages": []}, stream_mode="messages")
    assert [chunk.text for chunk, _ in chunks if chunk.text] == ["one ", "two"]
    assert len(chain.memory.history("s")) == 2


@every_backend
async def test_the_session_history_is_a_live_view(wrap, model):
    chain = wrap(model)
    history = chain.get_session_history("s")
    history.add_user_message("a")
    await history.aadd_messages([AIMessage("b")])
    chain.invoke("c", thread_id="s")
    assert texts(await history.aget_messages()) == ["a", "b", "c", "Noted."]
    history.clear()
    chain.invoke("d", S)
    assert texts(model.last) == ["d"]


def test_several_keys_never_collide(wrap, model):
    chain = wrap(model, history_factory_config=TWO_KEYS)
    pairs = [
        ("a", "b&user_id=c"),
        ("c&user_id=a", "b"),
        ("a:b", "c"),
        ("a", "b:c"),
        ("a", "%26"),
        ("a", "&"),
    ]
    for user_id, conversation_id in pairs:
        chain.invoke("hi", {"user_id": user_id, "conversation_id": conversation_id})
    assert [thread.messages for thread in chain.memory.threads()] == [2] * 6
    assert len(chain.get_session_history(user_id="a", conversation_id="&").messages) == 2
    assert len(chain.memory.threads("a")) == 4
    with pytest.raises(ValueError, match=r"Missing keys \['conversation_id'\]"):
        chain.invoke("hi", {"user_id": "a"})


def test_a_budget_gives_the_chain_trimming_recall_and_summaries(wrap, model):
    prompt = PROMPT.partial(tone="very " * 100)
    chain = wrap(prompt | model, **BOTH, budget=800, memory_model=model)
    chain.invoke({"input": "my parrot is Zanzibar"}, S)
    for n in range(60):
        chain.invoke({"input": f"Filler line {n} about nothing."}, S)
    chain.invoke({"input": "The parrot?"}, S)
    for request in model.requests():
        assert_valid(request)
        assert TokenCounter().messages(request) <= 800
    assert model.last[-1].text == "The parrot?"
    for remembered in ("[messages 1-", "- parrot: Zanzibar", "user: my parrot is Zanzibar"):
        assert remembered in flat(model.last)
    assert len(chain.memory.history("s")) == 124


def test_with_a_budget_too_long_is_retried_and_then_is_the_chains_own_error(wrap, provider):
    chain = wrap(ChatOpenAI(base_url=provider.url, api_key="k"), budget=8000)
    chain.memory.append("s", [m for _ in range(40) for m in ("word " * 50, AIMessage("Yes."))])
    provider.window = 1000
    assert chain.invoke("hi", S).text == "Fine, thank you."
    with pytest.raises(Exception, match="maximum context length") as raised:
        chain.invoke("word " * 2000, S)
    assert not isinstance(raised.value, chatkeep.ChatkeepError)


class OldStore:
    def __init__(self):
        self.reads = []

    def __call__(self, user_id, conversation_id):
        store = self

        class Stored:
            @property
            def messages(self):
                store.reads.append((user_id, conversation_id))
                return [HumanMessage("old"), AIMessage("older")]

        return Stored()


@every_backend
def test_the_old_store_is_read_exactly_once_and_never_after_an_erasure(wrap, model):
    old = OldStore()
    chains = [wrap(model, import_from=old, history_factory_config=TWO_KEYS) for _ in range(2)]
    keys = {"user_id": "u", "conversation_id": "1"}
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: chains[n % 2].invoke("new", keys), range(8)))
    history = chains[0].get_session_history(**keys)
    assert texts(history.messages) == ["old", "older", *["new", "Noted."] * 8]

    history.clear()
    assert history.messages == []
    chains[0].memory.forget(user_id="u")
    chains[1].invoke("fresh", keys | {"conversation_id": "never used"})
    assert texts(model.last) == ["fresh"]
    assert old.reads == [("u", "1")]


def test_an_old_store_that_fails_is_tried_again(wrap, model):
    stores = iter([object(), [HumanMessage("old")]])
    chain = wrap(model, import_from=lambda session_id: next(stores))
    with pytest.raises(AttributeError):
        chain.invoke("new", S)
    chain.invoke("new", S)
    assert texts(model.last) == ["old", "new"]


async def test_an_async_only_old_store_is_read_on_the_callers_loop(wrap, model):
    loop = asyncio.get_running_loop()

    class AsyncOnly:
        async def aget_messages(self):
            return [HumanMessage(str(asyncio.get_running_loop() is loop))]

    chain = wrap(model, import_from=lambda session_id: AsyncOnly())
    await chain.ainvoke("new", S)
    assert str(chain.get_session_history("s")) == "Human: True\nHuman: new\nAI: Noted."


def test_the_old_factory_runs_its_checks_on_every_turn(wrap, model):
    allowed = {"s"}

    def factory(session_id):
        if session_id not in allowed:
            raise PermissionError
        return [HumanMessage("old")]

    chain = wrap(model, import_from=factory)
    chain.invoke("a", S)
    allowed.clear()
    for attempt in (lambda: chain.invoke("b", S), lambda: chain.get_session_history("s")):
        with pytest.raises(PermissionError):
            attempt()
    assert texts(chain.memory.history("s")) == ["old", "a", "Noted."]


class OwnList:
    def __init__(self):
        self.messages, self.limit = [], 4


@pytest.mark.parametrize("kind", [InMemoryChatMessageHistory, OwnList])
def test_a_history_that_lives_only_in_this_process_is_refused(wrap, model, kind):
    chain = wrap(model, import_from=lambda session_id: kind())
    with pytest.raises(
        UsageError, match=r"with_history\(chain, get_s.*id of their own.*chat_history"
    ):
        chain.invoke("hi", S)
    with pytest.raises(UsageError, match="only in this process"):
        chain.memory.chat_history("any", import_from=kind())
    assert model.calls == []
