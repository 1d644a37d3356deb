"""Turns, failures, edits, branches, upkeep and reopening in any order, against a plain list."""

import itertools
import json
import re
import shutil
import tempfile
import threading
from pathlib import Path

import pytest
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver

import chatkeep
from tests.support.fakes import Fake, assert_valid, flat, on, texts
from tests.support.fronts import KINDS, Front

KEPT = 6


class Thread(RuleBasedStateMachine):
    """Turns go through one front end. What only the graph can do goes through a graph beside it."""

    def __init__(self, kind, background):
        super().__init__()
        self.kind, self.background, self.saver = kind, background, InMemorySaver()
        self.folder = Path(tempfile.mkdtemp())
        self.model = Fake(summary=self.note, condense=self.note, extract=self.learn)
        self.summaries_work, self.gate = True, threading.Event()
        self.gate.set()
        self.words = (f"w{n}x" for n in itertools.count())
        self.expected, self.gone, self.snapshots = [], set(), []
        self.left, self.states = [], []
        self.open()

    def open(self):
        self.graph = chatkeep.create_graph(
            self.model,
            db=self.folder / "db",
            budget=250,
            keep_checkpoints=KEPT,
            background=self.background,
            checkpointer=self.saver if self.kind == "graph+own" else None,
        )
        storage = {"db": self.folder / "db", "background": self.background}
        self.front = Front(self.kind, self.model, storage, 250, own_saver=self.saver)

    def close(self):
        self.gate.set()
        self.front.memory.close()
        self.graph.close()

    def note(self, request):
        """A summary that quotes all that it read, so that a stale one shows."""
        self.gate.wait(60)
        words = re.findall(r"w\d+x", request[-1].text)
        return " ".join(["Of", *words]) if self.summaries_work else RuntimeError()

    def learn(self, request):
        self.gate.wait(60)
        words = re.findall(r"w\d+x", request[-1].text)
        return json.dumps({"add": [{"quote": w, "key": w, "value": w} for w in words]})

    def teardown(self):
        self.close()
        shutil.rmtree(self.folder)

    def new_text(self):
        return next(self.words) + " padding" * 8

    def become(self, expected):
        self.gone = (self.gone | set(self.expected)) - set(expected)
        self.expected = expected
        self.states.append(expected)
        self.snapshots = [*self.snapshots[-2:], (self.graph.get_state(on("t")).config, expected)]

    def answer(self, config, history):
        text, self.model.reply = self.new_text(), self.new_text()
        self.graph.invoke(text, config) if config else self.front.say(text)
        assert_valid(self.model.last)
        self.become([*history, text, self.model.reply])
        assert set(re.findall(r"w\d+x", flat(self.model.last))) <= self.live_words()

    @rule()
    def turn(self):
        self.answer(None, self.expected)

    @rule()
    def failed_turn(self):
        self.model.reply = RuntimeError()
        with pytest.raises(RuntimeError):
            self.front.say(self.new_text())

    @rule()
    def abandoned_turn(self):
        self.model.reply = "never finished"
        stream = self.graph.stream(self.new_text(), thread_id="t", stream_mode="messages")
        next(stream)
        stream.close()

    @rule(works=st.booleans())
    def summaries_change(self, works):
        self.summaries_work = works

    @precondition(lambda self: self.background)
    @rule()
    def upkeep_stalls(self):
        """The worker has read the thread, and writes only after the rules that follow."""
        self.gate.clear()

    @rule()
    def upkeep_finishes(self):
        self.gate.set()
        self.graph.memory.catch_up()
        self.front.memory.catch_up()
        assert {fact.value for fact in self.graph.memory.facts("t")} <= self.live_words()

    def live_words(self):
        return {text.split()[0] for text in self.expected}

    @rule()
    def append(self):
        pair = [self.new_text(), self.new_text()]
        self.graph.memory.append("t", [HumanMessage(pair[0]), AIMessage(pair[1])])
        self.snapshots = [s for s in self.snapshots if self.graph.checkpointer.get(s[0])]
        self.become([*self.expected, *pair])

    @precondition(lambda self: self.expected)
    @rule(pick=st.integers(0, 100), remove=st.booleans())
    def edit(self, pick, remove):
        if not (window := self.graph.get_state(on("t")).values["messages"]):
            return
        target = window[pick % len(window)]
        new = [] if remove else [self.new_text()]
        change = RemoveMessage(target.id) if remove else type(target)(new[0], id=target.id)
        self.graph.update_state(on("t"), {"messages": [change]})
        at = self.expected.index(target.text)
        self.become([*self.expected[:at], *new, *self.expected[at + 1 :]])

    def question(self, pick):
        """One that was answered by itself, at any depth, with its place in the history."""
        history = self.graph.memory.history("t")
        kinds = "".join(message.type[0] for message in history)
        places = [found.start() for found in re.finditer("(?<!h)ha", kinds)]
        return (places[pick % len(places)], history) if places else (None, history)

    @rule(pick=st.integers(0, 100), edits=st.booleans())
    def replace(self, pick, edits):
        at, history = self.question(pick)
        if at is None:
            return
        before, text = self.expected, self.new_text() if edits else None
        self.model.reply = self.new_text()
        self.front.say(text, replacing=history[at].id)
        assert_valid(self.model.last)
        self.become([*before[:at], text or before[at], self.model.reply])
        sent = set(re.findall(r"w\d+x", flat(self.model.last)))
        assert sent <= self.live_words()
        self.left.append((at + (not edits), before))

    @precondition(lambda self: self.left)
    @rule(pick=st.integers(0, 100))
    def switch(self, pick):
        """To a branch that was left, if its fork is still on the live one."""
        at, old = self.left[pick % len(self.left)]
        history = self.graph.memory.history("t")
        if len(history) <= at or self.expected[:at] != old[:at] or self.expected[at] == old[at]:
            return
        others = self.graph.memory.branches("t", history[at].id)
        if target := next((m for m in others if m.text == old[at]), None):
            self.graph.memory.switch("t", target.id)
            now = texts(self.graph.memory.history("t"))
            assert now[: at + 1] == old[: at + 1] and now in self.states
            self.become(now)

    @precondition(lambda self: self.snapshots)
    @rule(pick=st.integers(0, 2))
    def fork(self, pick):
        config, history = self.snapshots[pick % len(self.snapshots)]
        if history is self.expected or self.graph.checkpointer.get(config):  # Only it saves any.
            self.answer(config, history)

    @precondition(lambda self: self.expected)
    @rule(pick=st.integers(0, 100))
    def forget(self, pick):
        target = self.expected[pick % len(self.expected)]
        self.graph.memory.forget("t", containing=target)
        left = texts(self.graph.memory.history("t"))
        assert target not in left
        assert left == [text for text in self.expected if text in left]
        self.snapshots, self.left = [], []
        self.become(left)

    @rule()
    def reopen(self):
        self.close()
        self.open()

    @invariant()
    def matches_the_list(self):
        memory = self.graph.memory
        assert texts(memory.history("t")) == self.expected
        assert sum(thread.messages for thread in memory.threads()) == len(self.expected)
        state = self.graph.get_state(on("t")).values
        assert set(re.findall(r"w\d+x", state.get("summary", ""))) <= self.live_words()
        window = texts(state.get("messages", []))
        assert window == self.expected[len(self.expected) - len(window) :]
        for text in [*self.expected[-3:], *sorted(self.gone)[-3:]]:
            found = texts(memory.search(text.split()[0], thread_id="t"))
            assert (text in found) == (text in self.expected)


def run(kind, background, examples):
    chosen = settings(
        max_examples=examples,
        stateful_step_count=40,
        deadline=None,
        database=None,
        phases=[Phase.generate],
    )
    run_state_machine_as_test(seed(20261231)(lambda: Thread(kind, background)), settings=chosen)


def test_a_few_sequences():
    run("graph", background=True, examples=8)


@pytest.mark.slow
@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_many_sequences(kind, background):
    run(kind, background, examples=40 if kind == "graph" else 10)
