"""What `memory.checkpointer` keeps grows only with the text."""

import pytest
from langchain_core.messages import HumanMessage

from tests.conftest import every_backend
from tests.support.fakes import calls, on, texts
from tests.support.loops import reader, reading, script


def kept_bytes(memory):
    saver, serde = memory.checkpointer, memory.checkpointer.serde
    kept = ((saved.checkpoint, saved.pending_writes) for saved in saver.list(None))
    return sum(len(serde.dumps_typed(value)[1]) for value in kept)


@every_backend
@pytest.mark.parametrize("kind", ["subgraph+ours", "deep+ours"])
@pytest.mark.slow
def test_many_turns(open_front, kind, model):
    front, sizes = open_front(kind), []
    for n in range(72):
        front.say(HumanMessage(f"Line {n}. " + "Some more words. " * 30))
        sizes.append(kept_bytes(front.memory) if n in (23, 71) else 0)
    assert sizes[71] < 4 * sizes[23]
    assert len(list(front.runnable.get_state_history(on("t")))) < 20
    assert len(front.memory.history("t")) == 144


@every_backend
@pytest.mark.parametrize("kind", ["middleware+ours", "subgraph+ours", "deep+ours"])
@pytest.mark.slow
def test_a_long_turn_while_it_runs(open_front, kind, model):
    front, sizes = open_front(kind, tools=[reader(lambda n: 2000)]), []

    def measure(request):
        sizes.append(kept_bytes(front.memory))
        return "Done."

    script(model, *reading(range(120)), measure)
    front.say(HumanMessage("Read them all."))
    assert sizes[0] < 20 * 120 * 2500
    assert len(front.runnable.get_state(on("t")).values["messages"]) == 242


@every_backend
def test_a_deep_agent_keeps_its_files_and_messages_through_pruning(open_front, model):
    front = open_front("deep+ours", tools=[reader(lambda n: 80)])
    for n in range(3):
        write = calls("write_file", file_path=f"/{n}.md", content=f"Note {n}.")
        script(model, write, *reading(range(40 * n)), "Saved.")
        front.say(HumanMessage(f"Save note {n}."))
        state = front.runnable.get_state(on("t")).values
        assert sorted(state["files"]) == [f"/{number}.md" for number in range(n + 1)]
        assert texts(state["messages"]) == texts(front.memory.history("t"))[-4 - 80 * n :]
    assert len(list(front.runnable.get_state_history(on("t")))) == 2
