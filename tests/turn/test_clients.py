"""Clients that resend their copy: nothing is lost or doubled, and nothing forgotten returns."""

import itertools
import random
import re
from dataclasses import dataclass

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage

from chatkeep import UsageError
from tests.graph.test_tools import weather
from tests.support.fakes import calls, flat, on, texts
from tests.support.fronts import TAKE_COPIES

WITHOUT_CHECKPOINTS = ["graph", "turn", "subgraph", "middleware", "deep"]
ALTERATIONS = [str, "Let me look. {}".format, lambda text: text[:-1], "**{}**\n".format]


@dataclass
class Exchange:
    question: str
    reply: str = ""
    question_id: str | None = None
    reply_id: str | None = None
    generated: bool = True
    forgotten: bool = False


class Client:
    """Each reply has a word of its own, and so has each question but those that people repeat."""

    def __init__(self, front, pick):
        self.front, self.pick, self.copy = front, pick, []
        self.words = (f"w{n}x" for n in itertools.count())
        self.has_ids, self.keeps_reply_ids = pick.random() < 0.5, pick.random() < 0.5
        self.reach = pick.choice([3, 1000])
        self.prompt = pick.choice([[], [SystemMessage("Be kind.")]])
        self.alter = pick.choice(ALTERATIONS)

    def new(self):
        word = next(self.words)
        text = self.pick.choice(["Thanks", "Go on", f"About {word}", f"And {word}?"])
        return Exchange(text, question_id=f"id-{word}" if self.has_ids else None)

    def messages(self, earlier, asked):
        said, no_id = list(self.prompt), self.pick.choice([{}, {"id": None}])
        for e in earlier[-self.reach :]:
            said.append(
                HumanMessage(e.question, **{"id": e.question_id} if e.question_id else no_id)
            )
            said.append(
                AIMessage(self.alter(e.reply), **{"id": e.reply_id} if e.reply_id else no_id)
            )
        return [*said, HumanMessage(asked.question, id=asked.question_id)]

    def send(self, earlier, asked):
        model = self.front.model
        if self.pick.random() < 0.15:  # It fails, and is tried again.
            model.reply = ConnectionError()
            with pytest.raises(ConnectionError):
                self.front.say(self.messages(earlier, asked))
        model.reply = asked.reply = f"So {next(self.words)}."
        reply = self.front.say(self.messages(earlier, asked))
        asked.reply_id = reply.id if self.keeps_reply_ids else None
        self.copy = [*earlier, asked]

    def say(self):
        self.send(self.copy, self.new())

    def can_go_back(self):
        """A copy with nothing of the thread before its last message looks like a new message."""
        return len(self.copy) > 1 and all(e.generated and not e.forgotten for e in self.copy[-2:])

    def edit(self):
        if self.can_go_back():
            edited = Exchange(f"Rather {next(self.words)}", question_id=self.copy[-1].question_id)
            self.send(self.copy[:-1], edited)

    def regenerate(self):
        if self.can_go_back():
            self.send(self.copy[:-1], self.copy[-1])

    def say_after_an_exchange_elsewhere(self):
        if self.has_ids or not any(e.forgotten for e in self.copy):
            word = next(self.words)
            elsewhere = Exchange(f"Offline {word}", f"Yes {word}.", generated=False)
            elsewhere.question_id = f"id-{word}" if self.has_ids else None
            if self.copy and not self.copy[-1].forgotten:
                self.send([*self.copy, elsewhere], self.new())

    def forget(self):
        if kept := [e for e in self.copy if not e.forgotten]:
            doomed = self.pick.choice([kept, *([e] for e in kept)])
            word = re.search(r"w\d+x", doomed[0].reply)[0]
            self.front.memory.forget("t", containing=word if len(doomed) == 1 else None)
            for exchange in doomed:
                exchange.forgotten = True


@pytest.mark.parametrize("kind", WITHOUT_CHECKPOINTS)
@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(n, marks=pytest.mark.slow) for n in range(6, 40))]
)
def test_any_client(open_front, model, kind, seed):
    pick = random.Random(f"{kind} {seed}")
    front = open_front(kind, budget=pick.choice([200, 8000]))
    client = Client(front, pick)
    actions = [
        client.edit,
        client.regenerate,
        client.say_after_an_exchange_elsewhere,
        client.forget,
    ]
    for _ in range(25):
        model.calls.clear()
        pick.choice([*actions, *[client.say] * 4])()
        kept = [e for e in client.copy if not e.forgotten]
        history = [m for m in front.memory.history("t") if m.type != "system"]
        assert texts(history[::2]) == [e.question for e in kept]
        words = [re.findall(r"w\d+x", e.question + e.reply) for e in kept]
        assert re.findall(r"w\d+x", flat(history)) == [word for pair in words for word in pair]
        for _, request in model.calls:
            assert set(re.findall(r"w\d+x", flat(request))) <= set(itertools.chain(*words))
        assert all("Be kind." in r[0].text for r in model.requests()) or not client.prompt


@pytest.mark.parametrize("kind", [kind for kind in TAKE_COPIES if kind != "turn"])
def test_a_reply_as_it_was_streamed_is_known_and_what_was_forgotten_stays_gone(
    open_front, model, kind
):
    call = calls("weather").model_copy(update={"content": "Let me look. "})
    model.reply = lambda sent: "Sunny." if sent[-1].type == "tool" else call
    front, copy = open_front(kind, tools=[weather]), []
    for text in ("My code is 4711", "Second", "Third", "Fourth"):
        copy.append(("user", text))
        front.say(list(copy))
        copy.append(("ai", "Let me look. Sunny."))
        if text == "Second":
            front.memory.forget("t", containing="4711")
    history = front.memory.history("t")
    assert [m.text for m in history if m.type == "human"] == ["Second", "Third", "Fourth"]
    assert "4711" not in flat(model.last)


@pytest.mark.parametrize("kind", TAKE_COPIES)
@pytest.mark.parametrize("city", ["Lima", "Graz"])
def test_a_copy_that_was_cut_back_starts_a_branch(open_front, model, kind, city):
    front, start = open_front(kind), [("user", "Hello."), ("ai", "Noted.")]
    front.say(start[:1], user_id="u")
    model.reply = "Discarded."
    front.say([*start, ("user", "my city is Graz")])
    model.reply = "Kept."
    front.say([*start, ("user", f"my city is {city}")])
    memory = front.memory
    assert texts(memory.history("t")) == ["Hello.", "Noted.", f"my city is {city}", "Kept."]
    assert "Discarded" not in flat(model.last) and ("Graz" in flat(model.last)) == (city == "Graz")
    assert [fact.value for fact in memory.facts("t")] == [city]
    assert len(memory.branches("t", memory.history("t")[2 if city == "Lima" else 3].id)) == 2


def test_examples_that_a_client_always_sends_cut_nothing_off(graph):
    for text in ("One", "Two", "Three"):
        graph.invoke([("user", "2+2"), ("ai", "4"), ("user", text)], thread_id="t")
    assert texts(graph.memory.history("t"))[::2] == ["2+2", "One", "Two", "Three"]


def test_a_copy_does_not_cut_off_what_the_app_has_appended(graph):
    graph.invoke("One", thread_id="t")
    graph.memory.append("t", [("user", "By mail"), ("ai", "Received.")])
    graph.invoke([("user", "One"), ("ai", "Noted."), ("user", "Two")], thread_id="t")
    assert texts(graph.memory.history("t"))[::2] == ["One", "By mail", "Two"]


@pytest.mark.parametrize("with_ids", [False, True])
def test_a_copy_does_not_undo_an_edit(graph, model, with_ids):
    copy = graph.invoke("Call 4711", thread_id="t")["messages"]
    graph.update_state(on("t"), {"messages": [HumanMessage("Call me", id=copy[0].id)]})
    graph.invoke([*(m if with_ids else (m.type, m.text) for m in copy), "Next"], thread_id="t")
    assert texts(graph.memory.history("t"))[::2] == ["Call me", "Next"]
    assert "4711" not in flat(model.last)


def test_a_copy_may_change_its_system_prompt(graph, model):
    copy = []
    for language in ("French", "French", "German", "French"):
        copy.append(("user", f"Line {len(copy)}"))
        graph.invoke([("system", f"Answer in {language}."), *copy], thread_id="t")
        copy.append(("ai", "Noted."))
        assert model.last[0].text.endswith(f"Answer in {language}.")
    assert [m.type for m in graph.memory.history("t")].count("system") == 3


def test_after_forgetting_only_exchanges_with_ids_are_taken_as_new(graph, caplog):
    forgotten = graph.invoke("My code is 4711", thread_id="t")["messages"][0]
    graph.memory.forget("t")
    graph.invoke([("user", "Offline"), ("ai", "Yes."), ("user", "One")], thread_id="t")
    assert "give each message an id" in caplog.text
    graph.invoke([HumanMessage("Offline", id="q"), ("ai", "Yes."), "Two"], thread_id="t")
    assert texts(graph.memory.history("t"))[::2] == ["One", "Offline", "Two"]
    with pytest.raises(UsageError, match="was forgotten"):
        graph.invoke(forgotten, thread_id="t")


@pytest.mark.parametrize("kind", WITHOUT_CHECKPOINTS)
def test_a_late_retry_of_a_whole_copy_rewinds_nothing(open_front, kind):
    front, copy = open_front(kind), []
    for n in range(4):
        copy.append(HumanMessage(f"Line {n}", id=f"q{n}"))
        copy.append(front.say(list(copy)))
    with pytest.raises(UsageError, match="already stored"):
        front.say(copy[:3])
    assert len(front.memory.history("t")) == 8


@pytest.mark.parametrize("kind", WITHOUT_CHECKPOINTS)
def test_a_run_of_inputs_that_failed_is_whole_when_it_is_tried_again(open_front, model, kind):
    front, inputs = open_front(kind), [HumanMessage(text, id=text) for text in "ab"]
    model.reply = ConnectionError()
    with pytest.raises(ConnectionError):
        front.say(inputs)
    model.reply = "Noted."
    front.say(inputs)
    assert texts(front.memory.history("t")) == ["a", "b", "Noted."]
