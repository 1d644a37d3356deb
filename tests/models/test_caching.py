"""What each vendor is told to cache, also beside LangChain's own middleware."""

import json

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_aws.middleware.prompt_caching import BedrockPromptCachingMiddleware
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder
from langchain_openai import ChatOpenAI

from tests.models.test_vendors import server, weather  # noqa: F401
from tests.support.fakes import Fake, on
from tests.support.vendors import KEY, VENDORS

CACHING = {"anthropic": AnthropicPromptCachingMiddleware, "bedrock": BedrockPromptCachingMiddleware}


def lifetimes(value):
    """Of every marker in a request's body."""
    if isinstance(value, list):
        return [ttl for item in value for ttl in lifetimes(item)]
    if not isinstance(value, dict):
        return []
    own = [value[key].get("ttl", "5m") for key in ("cache_control", "cachePoint") if key in value]
    return own + lifetimes(list(value.values()))


@pytest.fixture
def memory(open_front):
    return open_front("turn", budget=8000).memory


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("name", CACHING)
def test_a_longer_lifetime_is_not_mixed_with_ours(server, memory, name, order):  # noqa: F811
    server.answer = lambda body: VENDORS[name].say("Fine.")
    middleware = [CACHING[name](ttl="1h"), memory.middleware()][::order]
    model = VENDORS[name].model(server.url)
    agent = create_agent(model, [weather], system_prompt="Be brief.", middleware=middleware)
    for text in "abc":
        agent.invoke({"messages": [text]}, on("t"))
    assert set(found := lifetimes(server.bodies[-1])) == {"1h"} and len(found) <= 4


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("name", CACHING)
def test_a_fallback_gets_no_other_vendors_markers(server, memory, name, order):  # noqa: F811
    def answer(body):
        return VENDORS[name].error(400, "No.") if "gpt" not in str(body) else spare.say("Fine.")

    server.answer, spare = answer, VENDORS["openai"]
    middleware = [ModelFallbackMiddleware(spare.model(server.url)), memory.middleware()][::order]
    agent = create_agent(VENDORS[name].model(server.url), middleware=middleware)
    for text in "abc":
        assert agent.invoke({"messages": [text]}, on("t"))["messages"][-1].text == "Fine."
    assert lifetimes(server.bodies[-2]) and not lifetimes(server.bodies[-1])


@pytest.mark.parametrize("kind", ["graph", "middleware"])
@pytest.mark.parametrize("name", CACHING)
def test_the_marker_advances_in_a_tool_loop(server, open_front, name, kind):  # noqa: F811
    vendor = VENDORS[name]
    again = json.loads(json.dumps(vendor.call).replace('_1"', '_2"'))
    server.play(vendor.call, again, vendor.say("Fine."))
    open_front(kind, vendor.model(server.url), tools=[weather], memory_model=Fake()).say("Go")
    for body in server.bodies[1:]:
        # A marker beside the messages stands for one on the last of them.
        assert "cache_control" in body or lifetimes(body["messages"][-1])
        assert len(lifetimes(body)) <= 4
    assert len(server.bodies) == 3


def test_a_templates_passing_wording_is_not_marked(server, make):  # noqa: F811
    server.answer = lambda body: VENDORS["anthropic"].say("Fine.")
    prompt = ChatPromptTemplate([MessagesPlaceholder("messages"), ("human", "Answer: {input}")])
    graph = make(VENDORS["anthropic"].model(server.url), system_prompt=prompt, memory_model=Fake())
    for text in "ab":
        graph.invoke(text, thread_id="t")
    assert [bool(lifetimes(m)) for m in server.bodies[-1]["messages"]] == [False, True, False]


@pytest.mark.parametrize("kind", ["graph", "middleware"])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "by thread"),
        ({"model_kwargs": {"prompt_cache_key": "mine"}}, "mine"),
        ({"base_url": "https://llm.example/v1"}, None),
    ],
)
def test_only_openai_gets_a_cache_key(server, open_front, kind, options, expected):  # noqa: F811
    server.answer = lambda body: VENDORS["openai"].say("Fine.")
    clients = vars(VENDORS["openai"].model(server.url))
    model = ChatOpenAI(model="gpt-5.2", api_key=KEY, **options).model_copy(
        update={name: clients[name] for name in ("client", "root_client")}
    )
    front = open_front(kind, model, memory_model=Fake())
    for thread_id in ("private-a", "private-a", "private-b"):
        front.say("Hello.", thread_id)
    first, second, other = (body.get("prompt_cache_key") for body in server.bodies)
    if expected == "by thread":
        assert first == second != other and "private" not in first
    else:
        assert first == other == expected
