"""Migrating: first only the wrapper changes, and then the store behind the app's own factory."""

import json
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain.agents import create_agent
from langchain_core.chat_history import BaseChatMessageHistory, InMemoryChatMessageHistory
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, messages_from_dict
from langchain_core.output_parsers import JsonOutputParser, PydanticOutputParser
from langchain_core.runnables import RunnableLambda, RunnablePassthrough
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

from chatkeep import Memory, UsageError, with_history
from tests.adapters.history.test_with_history import BOTH, PLAIN, S
from tests.conftest import every_backend
from tests.graph.test_tools import calling, weather
from tests.support.fakes import Fake, assert_valid, calls, flat, texts
from tests.support.provider import Reply

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::PendingDeprecationWarning"
)


@pytest.fixture
def memory(storage):
    with Memory(**storage) as memory:
        yield memory


@pytest.fixture(params=["one", "two", "two, with a budget"])
def app(request, memory):
    """A function that wraps a chain, and the app's factory."""
    own = defaultdict(InMemoryChatMessageHistory)

    def factory(session_id):
        return own[session_id] if request.param == "one" else memory.chat_history(session_id)

    budget = {"budget": 2000} if "budget" in request.param else {}
    return lambda chain, **keys: with_history(chain, factory, **budget, **keys), factory


def test_step_one_opens_no_database_whatever_the_environment_says(model, monkeypatch, path):
    monkeypatch.setenv("CHATKEEP_DB", str(path))
    history = InMemoryChatMessageHistory()
    with with_history(runnable=model, get_session_history=lambda: history) as chain:
        chain.invoke("no config")
        chain.bound.invoke("given", {"message_history": chain.get_session_history()})
    assert texts(history.messages)[::2] == ["no config", "given"]
    assert not path.exists()


def test_the_app_reads_and_clears_the_live_history(app, model):
    wrap, factory = app
    wrap(model).invoke("a", S)
    assert isinstance(factory("s"), BaseChatMessageHistory)
    assert texts(factory("s").messages) == ["a", "Noted."]
    factory("s").clear()
    wrap(model).invoke("b", S)
    assert texts(model.last) == ["b"]


def test_a_factory_that_raises_stops_the_turn(app, model):
    allowed = {"s": "s"}
    chain = with_history(model, lambda session_id: app[1](allowed[session_id]))
    chain.invoke("a", S)
    allowed.clear()
    with pytest.raises(KeyError):
        chain.invoke("b", S)
    assert len(model.calls) == 1


def test_two_bots_with_two_stores_and_one_session_id_stay_apart(model):
    for text in ("to HR", "to sales"):
        store = defaultdict(InMemoryChatMessageHistory)
        with_history(model, lambda session_id, store=store: store[session_id]).invoke(text, S)
    assert texts(model.last) == ["to sales"]


def test_a_failed_save_is_raised(model):
    class Full(InMemoryChatMessageHistory):
        def add_messages(self, messages):
            raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        with_history(model, lambda session_id: Full()).invoke("hi", S)


@pytest.mark.parametrize(
    "setting", [{"budget": 900}, {"memory_model": Fake()}, {"message_filter": list}]
)
def test_memory_settings_over_the_apps_own_history_show_the_line_to_add(model, setting):
    chain = with_history(model, lambda session_id: InMemoryChatMessageHistory(), **setting)
    with pytest.raises(UsageError, match=r"return memory.chat_history\(session_id, import_from="):
        chain.invoke("hi", S)


@every_backend
def test_step_two_imports_once_and_its_turns_take_turns(memory):
    class OnDisk:
        reads = 0

        @property
        def messages(self):
            OnDisk.reads += 1
            return messages_from_dict(
                [{"type": t, "data": {"content": t}} for t in ("human", "ai")]
            )

    def factory(session_id):
        return memory.chat_history(session_id, import_from=OnDisk())

    chain = with_history(Fake(reply=lambda request: str(len(request))), factory)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: chain.invoke("hi", S), range(8)))
    assert texts(factory("s").messages)[1::2] == ["ai", *map(str, range(3, 19, 2))]
    assert OnDisk.reads == 1


@pytest.mark.parametrize("on_memory", [True, False])
def test_the_memory_settings_apply_wherever_they_are_given(storage, model, on_memory):
    settings = {"budget": 500, "memory_model": model}
    memory = Memory(**storage, **(settings if on_memory else {}))
    chain = with_history(
        PLAIN | model,
        lambda s: memory.chat_history(s, "u"),
        **BOTH,
        **({} if on_memory else settings),
    )
    for n in range(40):
        chain.invoke({"input": f"Filler line {n}." if n else "my pet is Rex"}, S)
    assert "pet: Rex" in flat(model.last) and "Notes on" in flat(model.last)
    assert memory.explain("s").tokens <= 500


def test_a_chain_may_rewrite_its_own_history(app, model):
    wrap, factory = app

    def shorten(value, config):
        history = config["configurable"]["message_history"]
        last = history.messages[-1:]
        history.clear()
        factory("s").add_messages(last)

    chain = wrap(RunnablePassthrough.assign(done=shorten) | PLAIN | model, **BOTH)
    for text in "abc":
        chain.invoke({"input": text}, S)
    assert texts(factory("s").messages) == ["Noted.", "c", "Noted."]


class Recipe(BaseModel):
    dish: str
    minutes: int


RECIPE = {"dish": "薏米 risotto", "minutes": 40}


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("parser", "expected"),
    [
        (PydanticOutputParser(pydantic_object=Recipe), Recipe(**RECIPE)),
        (JsonOutputParser(), RECIPE),
    ],
)
def test_parsed_output_reaches_the_caller_and_the_next_request(
    app, model, parser, expected, streamed
):
    model.reply = json.dumps(RECIPE)
    chain = app[0](model | parser)
    for _ in range(2):
        assert (
            list(chain.stream("Dish?", S))[-1] if streamed else chain.invoke("Dish?", S)
        ) == expected
    assert (model.last[1].type, json.loads(model.last[1].text)) == ("ai", RECIPE)


@pytest.mark.parametrize("include_raw", [False, True])
def test_an_answer_through_a_tool_call_reaches_the_next_request(app, provider, include_raw):
    call = {"name": "Recipe", "arguments": json.dumps(RECIPE)}
    provider.answer = lambda body: Reply(tool_calls=[call], finish="tool_calls")
    model = ChatOpenAI(base_url=provider.url, api_key="k")
    chain = app[0](
        model.with_structured_output(Recipe, method="function_calling", include_raw=include_raw)
    )
    for _ in range(2):
        output = chain.invoke("Dish?", S)
        assert (output["parsed"] if include_raw else output) == Recipe(**RECIPE)
    assert "risotto" in provider.bodies[-1]["messages"][1]["content"]


def test_a_stored_call_that_nothing_answers_is_shown_as_the_answer(memory, model):
    model.reply = calls("Recipe", **RECIPE)
    chain = model | RunnableLambda(lambda raw: {"raw": raw, "n": 1})
    chain = with_history(chain, memory.chat_history, output_messages_key="raw", budget=2000)
    for _ in range(2):
        chain.invoke("Dish?", S)
    assert_valid(model.last)
    assert "薏米 risotto" in model.last[1].text


def test_the_app_may_answer_tool_calls_itself(app, model):
    model.reply, chain = calling("weather"), app[0](model)
    call = chain.invoke("Weather?", S).tool_calls[0]
    chain.invoke(ToolMessage("Sunny.", tool_call_id=call["id"]), S)
    assert [message.type for message in model.last] == ["human", "ai", "tool"]


@pytest.mark.parametrize("streamed", [False, True])
def test_a_wrapped_agent_stores_only_its_new_messages(app, model, streamed):
    wrap, factory = app
    model.reply = calling("weather")
    factory("s").add_messages(
        [m for n in range(150) for m in (HumanMessage(f"kayak {n}"), AIMessage("OK"))]
    )
    keys = {"input_messages_key": "messages", "output_messages_key": "messages"}
    chain = wrap(create_agent(model, [weather]), **keys)
    for _ in range(2):
        value = {"messages": [HumanMessage("kayak 3?")]}
        list(chain.stream(value, S)) if streamed else chain.invoke(value, S)
    assert texts(factory("s").messages)[300:] == ["kayak 3?", "", "Sunny.", "Done."] * 2


@pytest.mark.parametrize("setting", [{"summary_words": 50}, {"timezone": "Asia/Shanghai"}, {}])
def test_a_setting_acts_alike_wherever_it_is_given(model, setting):
    requests = []
    for on_memory, on_chain in ((setting, {}), ({}, setting)):
        with Memory(":memory:", **on_memory) as memory:
            memory.append("s", [m for n in range(300) for m in (f"line {n} " * 30, ("ai", "ok"))])
            with_history(model, memory.chat_history, **on_chain).invoke("hi", S)
        requests.append(texts(model.last))
    assert requests[0] == requests[1]
    assert (len(requests[0]) == 601) == (not setting)


@pytest.mark.parametrize("other", [{"db": ":memory:"}, {"budget": 500}])
def test_an_unknown_keyword_beside_chatkeeps_own_is_an_error(model, other):
    with pytest.raises(UsageError, match="no keyword summary_word="):
        with_history(model, lambda session_id: None, summary_word=50, **other)


def test_cleared_messages_may_be_added_again_with_their_ids(memory):
    history, kept = memory.chat_history("s"), [HumanMessage("a", id="q"), AIMessage("b", id="a")]
    history.add_messages(kept)
    history.clear()
    history.add_messages(kept)
    assert history.messages == kept
