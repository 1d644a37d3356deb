"""Between compactions a request only grows, and what is withdrawn leaves it at once."""

import itertools
import random
from datetime import datetime, timedelta

import pytest
from langchain_core.messages import AIMessage

from chatkeep.models.tokens import TokenCounter
from chatkeep.request.clock import Clock
from chatkeep.request.repair import tool_calls
from tests.support.fakes import assert_valid, chatter, flat
from tests.support.fronts import every_front
from tests.support.loops import document, extends, opened, reader, reading, refs_in, run, script

size = TokenCounter().messages


def all_extend(requests):
    return all(extends(later, earlier) for earlier, later in itertools.pairwise(requests))


@every_front
def test_facts_and_excerpts_stay_where_they_were_first_sent(open_front, kind, model):
    front = open_front(kind, budget=32_000)
    front.memory.append("old", ["The kayak is at pier nine.", AIMessage("Good.")], "u")
    for said in ("Hello.", "my city is Porto", "Where is the kayak?", "Where is that kayak?", "OK"):
        front.say(said, user_id="u")
        front.memory.catch_up()
    assert all_extend(model.requests())
    assert [flat(model.last).count(text) for text in ("- city: Porto", "pier nine")] == [1, 1]
    explained = front.memory.explain("t")
    assert "pier nine" in explained.recalled[0].text and not explained.compacted


def test_a_hundred_turns_with_facts_extend_one_another_across_restarts(make, model):
    for session in range(4):
        graph = make(budget=32_000)
        graph.invoke(f"my key{session} is Porto{session}", thread_id="t", user_id="u")
        chatter(graph, 24, start=24 * session)
    assert all_extend(model.requests()) and "- key3: Porto3" in flat(model.last)


def test_a_new_day_is_told_once_and_stays(make, model, monkeypatch):
    graph = make()
    for days in (0, 1, 1):
        now = datetime.now().astimezone() + timedelta(days)
        monkeypatch.setattr(Clock, "at", classmethod(lambda cls, zone, now=now: cls(zone, now)))
        monkeypatch.setattr("chatkeep.storage.archive.now", now.isoformat)
        graph.invoke("Hello.", thread_id="t")
    assert all_extend(model.requests())
    assert flat(model.last).count(f"Today is {now:%A %Y-%m-%d}.") == 1


WITHDRAWALS = {
    "erased": lambda front: front.memory.forget("old"),
    "deleted": lambda front: front.memory.delete_fact("boat", user_id="u"),
    "edited away": lambda front: front.say(
        "Never mind.", "old", replacing=front.memory.history("old")[0].id
    ),
}


@pytest.mark.parametrize("kind", ["graph", "middleware", "turn"])
@pytest.mark.parametrize("withdraw", WITHDRAWALS.values(), ids=WITHDRAWALS)
def test_what_is_withdrawn_leaves_the_next_request(open_front, kind, model, withdraw):
    front = open_front(kind)
    front.say("my boat is Halcyon", "old", "u")
    front.memory.catch_up()
    for said in ("Which boat?", "Thanks."):
        front.say(said, user_id="u")
    assert "user: my boat is Halcyon" in flat(model.last) and "- boat: " in flat(model.last)
    withdraw(front)
    front.say("Thanks again.")
    claims = [line for line in flat(model.last).splitlines() if "Halcyon" in line]
    assert all("[Outdated." in line for line in claims)
    assert front.memory.explain("t").compacted


def test_a_fact_that_is_deleted_during_a_turn_leaves_its_next_step(open_front, model):
    front = open_front("graph", tools=[reader(lambda n: 80)])
    front.memory.set_fact("boat", "Halcyon", user_id="u")

    def delete(request):
        assert "Halcyon" in flat(request)
        front.memory.delete_fact("boat", user_id="u")
        return reading([0])[0]

    script(model, delete, "Done.")
    front.say("Go", user_id="u")
    assert "Halcyon" not in flat(model.last)


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.slow
def test_any_mix_of_budgets_sizes_and_steps(open_front, model, seed):
    chance = random.Random(seed)
    budget = chance.choice([1000, 2500, 8000, 32_000])
    kind = ("graph", "middleware", "turn")[seed % 3]
    largest = chance.choice([0.3, 1.5, 6]) * budget
    sizes = [int(80 + chance.random() ** 2 * largest) for _ in range(400)]
    tools, numbers, previous, gone = [reader(sizes.__getitem__)], itertools.count(), [], set()
    front = open_front(kind, budget=budget, tools=tools)
    # The prompt, the tools, the newest call, a pointer to earlier turns, and two records.
    memory, overhead = front.memory, 40 + 220 + 65 + 30 + 2 * (65 + budget // 32)
    for name in ("Quillon", "Vesper", "Marrow"):
        memory.append(name, [f"The vault keeper is {name}."], "u")
    for turn in range(6):
        steps = [next(numbers) for _ in range(chance.choice([0, 1, 3, 12, 40]))]
        padding = "And one more thing. " * chance.choice([0, 0, budget // 100, budget // 25])
        task, answer = f"Task {turn}. {padding}Who is the vault keeper?", f"{padding}Answer {turn}."
        script(model, *reading(steps), answer)
        before = len(model.requests())
        run(front, task, tools, user_id="u")
        requests = model.requests()[before:]
        for step, request in zip([None, *steps], requests, strict=True):
            assert_valid(request)
            assert size(request) <= budget and task in flat(request)
            assert not any(name in flat(request) for name in gone)
            newest = [] if step is None else [document(step, sizes[step])]
            needed = [*previous, *newest]
            if size(list(map(AIMessage, [task, *needed]))) + overhead <= budget:
                assert all(text in flat(request) for text in needed)
        made = {c["id"]: c["args"]["n"] for m in requests[-1] for c in tool_calls(m)}
        for stub in (m for m in requests[-1] if m.type == "tool" and "cut from" in m.text):
            n = made[stub.tool_call_id]
            assert opened(front, refs_in(stub.text)[0]) == document(n, sizes[n])
        if before and not steps and not memory.explain("t").compacted:
            assert extends(requests[0], model.requests()[before - 1])
        for n, (earlier, later) in zip(steps, itertools.pairwise(requests), strict=True):
            # A compaction comes only if the step does not fit, or if something had been squeezed.
            grown = size([*earlier, later[-2], AIMessage(document(n, sizes[n]))]) + overhead
            was_squeezed = (
                any(len(m.text) > 400 and "cut from" in m.text for m in earlier)
                or size(earlier) + overhead > budget * 0.75
            )
            assert extends(later, earlier) or was_squeezed or grown > budget
        previous = [task, answer]
        if chance.random() < 0.3:
            gone.add(name := chance.choice(["Quillon", "Vesper", "Marrow"]))
            memory.forget(name)
        memory.catch_up()
