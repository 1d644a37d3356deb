"""Generated apps give the same requests, outputs and stored histories as under the old class."""

import asyncio
from collections import defaultdict

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from langchain_core.chat_history import InMemoryChatMessageHistory
from langchain_core.runnables import ConfigurableFieldSpec, RunnableLambda
from langchain_core.runnables.history import RunnableWithMessageHistory

from chatkeep import Memory, with_history
from tests.adapters.history.test_with_history import INPUTS, OUTPUTS, collect, essence
from tests.support.fakes import Fake

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::PendingDeprecationWarning"
)


class LastFour(InMemoryChatMessageHistory):
    def add_messages(self, messages):
        self.messages = [*self.messages, *messages][-4:]


def specs(*names):
    return {"history_factory_config": [ConfigurableFieldSpec(name, object) for name in names]}


# Each takes a function from an id to a history, and gives a factory with the keys that it needs.
FACTORIES = {
    "session id": lambda of: (lambda session_id: of(session_id), {}),
    "another name": lambda of: (lambda anything: of(anything), {}),
    "no argument": lambda of: (lambda: of("all"), {}),
    "own key": lambda of: (lambda tenant: of(tenant), specs("tenant")),
    "two keys": lambda of: (
        lambda session_id, tenant: of(tenant + session_id),
        specs("tenant", "session_id"),
    ),
    "not an id": lambda of: (lambda session_id, llm: of(session_id), specs("session_id", "llm")),
}
MIDDLES = {
    "plain": lambda model: model,
    "bound": lambda model: model.bind(stop=["x"]),
    "retried": lambda model: model.with_retry(stop_after_attempt=1),
    "with a fallback": lambda model: Fake(reply=RuntimeError()).with_fallbacks([model]),
    "in a function": lambda model: RunnableLambda(lambda value: model.invoke(value)),
}


def tokens(chain, value, config):
    events = asyncio.run(collect(chain.astream_events(value, config)))
    streamed = [e["data"]["chunk"].text for e in events if e["event"] == "on_chat_model_stream"]
    return [events[0]["name"], streamed, events[-1]["data"]["output"]]


CALLS = {
    "invoke": lambda chain, value, config: chain.invoke(value, config),
    "ainvoke": lambda chain, value, config: asyncio.run(chain.ainvoke(value, config)),
    "stream": lambda chain, value, config: list(chain.stream(value, config)),
    "astream": lambda chain, value, config: asyncio.run(collect(chain.astream(value, config))),
    "events": tokens,
    "batch": lambda chain, value, config: chain.batch([value], [config]),
    "abatch": lambda chain, value, config: asyncio.run(chain.abatch([value], config)),
    "flat config": lambda chain, value, config: chain.invoke(value, config["configurable"]),
    "with_config": lambda chain, value, config: chain.with_config(config).invoke(value),
    "piped": lambda chain, value, config: list(
        (RunnableLambda(lambda x: x) | chain).stream(value, config)
    ),
    "inherited": lambda chain, value, config: RunnableLambda(lambda x: chain.invoke(x)).invoke(
        value, config
    ),
}


def choice(table):
    return st.sampled_from(sorted(table))


apps = st.tuples(choice(INPUTS), choice(MIDDLES), choice(OUTPUTS), choice(FACTORIES))
steps = st.lists(
    st.tuples(choice([*CALLS, "clear", "add", "fail"]), choice("ab")), min_size=2, max_size=6
)


def observe(wrapper, history_of, app, steps):
    shape, middle, output, factory = app
    (start, input_keys, value), (end, output_keys) = INPUTS[shape], OUTPUTS[output]
    model, (factory, factory_keys) = Fake(), FACTORIES[factory](history_of)
    chain = MIDDLES[middle](model)
    chain = start | chain if start else chain
    chain = wrapper(
        chain | end if end else chain, factory, **input_keys, **output_keys, **factory_keys
    )
    seen = []
    for n, (action, name) in enumerate(steps):
        config = {"configurable": {"session_id": name, "tenant": name, "llm": Fake()}}
        model.reply = RuntimeError() if action == "fail" else f"Reply {n}."
        if action == "clear":
            history_of(name).clear()
        elif action == "add":
            history_of(name).add_ai_message("Added.")
        elif action == "fail":
            with pytest.raises(RuntimeError):
                chain.invoke(value(), config)
        else:
            seen.append(CALLS[action](chain, value(), config))
    stored = [list(history_of(name).messages) for name in ("a", "b", "aa", "bb", "all")]
    return essence([seen, model.requests(), stored])


@seed(20261231)
@settings(max_examples=300, deadline=None, database=None)
@given(apps, st.sampled_from([InMemoryChatMessageHistory, LastFour]), steps)
@pytest.mark.slow
def test_over_the_apps_own_histories(app, kind, steps):
    old, new = (
        observe(wrapper, defaultdict(kind).__getitem__, app, steps)
        for wrapper in (RunnableWithMessageHistory, with_history)
    )
    assert old == new


@seed(20261231)
@settings(max_examples=150, deadline=None, database=None)
@given(apps, steps)
@pytest.mark.slow
def test_over_chatkeeps_histories(app, steps):
    in_memory = defaultdict(InMemoryChatMessageHistory).__getitem__
    with Memory(":memory:") as memory:
        new = observe(with_history, memory.chat_history, app, steps)
    assert observe(RunnableWithMessageHistory, in_memory, app, steps) == new
