"""Summaries and facts are capped, think as little as they can, and have no tools."""

import json

import pytest
from langchain_anthropic import ChatAnthropic

from tests.support.fakes import facts_of
from tests.support.vendors import KEY, VENDORS, StandIn

SEARCH = {
    "type": "function",
    "function": {"name": "web_search", "description": "Search.", "parameters": {"type": "object"}},
}
THINKING = {"type": "enabled", "budget_tokens": 9000}
# The options that make each vendor think hard, and what upkeep must send instead.
CASES = {
    "openai": (
        {"reasoning_effort": "high", "model_kwargs": {"web_search_options": {}}},
        ['"max_tokens": 2000', '"reasoning_effort": "none"'],
    ),
    "responses": (
        {"reasoning": {"effort": "high"}},
        ['"max_output_tokens": 2000', '"effort": "none"'],
    ),
    "anthropic": ({"thinking": THINKING}, ['"max_tokens": 2000']),
    "gemini": ({"thinking_budget": 9000}, ['"maxOutputTokens": 2000', "LOW"]),
    "bedrock": ({"additional_model_request_fields": {"thinking": THINKING}}, ['"maxTokens": 2000']),
    "ollama": ({}, ['"num_predict": 2000', '"think": false']),
    "deepseek": ({}, ['"max_tokens": 2000', '"thinking": {"type": "disabled"}']),
}


def upkeep_request(make, vendor, model_at):
    with StandIn() as server:
        server.answer = lambda body: vendor.say(facts_of(("home", "Porto")))
        graph = make(model_at(server.url))
        graph.invoke("I live in Porto.", thread_id="t", user_id="u")
        assert graph.memory.catch_up()
        assert [fact.value for fact in graph.memory.facts(user_id="u")] == ["Porto"]
    reply, extraction = map(json.dumps, server.bodies)
    assert "web_search" in reply
    assert "web_search" not in extraction
    return extraction


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("fallback", [False, True])
def test_on_each_vendor(make, name, fallback):
    vendor, (options, wanted) = VENDORS[name], CASES[name]

    def model_at(url):
        model = vendor.model(url, **options).bind_tools([SEARCH])
        return model.with_fallbacks([model]) if fallback else model

    sent = upkeep_request(make, vendor, model_at)
    assert [part for part in wanted if part not in sent] == []
    assert "9000" not in sent
    assert '"high"' not in sent


def test_on_a_claude_that_cannot_stop_thinking(make):
    def model_at(url):
        model = ChatAnthropic(model="claude-opus-5-5", base_url=url, api_key=KEY, effort="max")
        return model.bind_tools([{"type": "web_search_20260209", "name": "web_search"}])

    body = json.loads(upkeep_request(make, VENDORS["anthropic"], model_at))
    assert (body["max_tokens"], body["output_config"]) == (2000, {"effort": "low"})
    assert "cache_control" in body["system"][0]
