"""Talking to a memory model that is always right."""

import json

import pytest
from langchain_core.messages import HumanMessage

from tests.support.fakes import flat


def known(graph):
    return {found.key: found.value for found in graph.memory.facts(user_id="u")}


def values(graph, **options):
    return [found.value for found in graph.memory.facts(user_id="u", **options)]


def say(graph, text, thread_id="t", **options):
    state = graph.invoke(text, thread_id=thread_id, user_id="u", **options)
    graph.memory.catch_up()
    return state


def asked(graph, question):
    """The request for a question in a new thread."""
    return flat(graph.preview(question, thread_id="unused", user_id="u"))


def item(key, value, quote):
    return {"key": key, "value": value, "quote": quote}


@pytest.fixture
def tell(graph, model):
    """Say something in which the model finds these changes. It quotes the whole text for each."""

    def tell(text, *add, end=(), forget=(), name=None, thread_id="t", **options):
        model.extract = json.dumps(
            {
                "add": [item(*pair, text) for pair in add],
                "end": [item(*pair, text) for pair in end],
                "forget": [{"words": words, "quote": text} for words in forget],
            }
        )
        state = say(graph, HumanMessage(text, name=name), thread_id, **options)
        return state["messages"][-2].id

    return tell
