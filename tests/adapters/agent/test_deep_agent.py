"""What is particular to deep agents. The contract suite runs them too."""

import pytest
from deepagents import create_deep_agent
from deepagents.backends import FilesystemBackend
from langchain.agents.middleware import PIIMiddleware
from langgraph.checkpoint.memory import InMemorySaver

import chatkeep
from tests.adapters.agent.test_middleware import APPROVE, pay, say
from tests.support.fakes import Fake, calls, flat, on, texts

every_saver = pytest.mark.parametrize("saver", ["ours", "own"])


@pytest.fixture
def memory(path):
    with chatkeep.Memory(path, budget=8000, background=False) as memory:
        yield memory


@pytest.fixture
def agent(memory, model):
    savers = {"ours": memory.checkpointer, "own": InMemorySaver()}

    def agent(*others, saver=None, chat=model, **options):
        ours = [memory.middleware(), *others]
        return create_deep_agent(chat, middleware=ours, checkpointer=savers.get(saver), **options)

    return agent


def test_its_own_memory_files_apply_too(agent, memory, model, tmp_path):
    (tmp_path / "AGENTS.md").write_text("Never delete production data.")
    memory.set_fact("home", "Oslo", user_id="u")
    backend = FilesystemBackend(root_dir=tmp_path, virtual_mode=True)
    say(agent(memory=["/AGENTS.md"], backend=backend), "Hello.", user_id="u")
    assert "Never delete production data." in model.last[0].text
    assert "home: Oslo" in flat(model.last)


@every_saver
@pytest.mark.parametrize("form", [str, lambda text: [text], lambda text: [("user", text)]])
def test_messages_without_ids_are_stored_once_and_as_redacted(agent, memory, model, saver, form):
    chat = agent(PIIMiddleware("email"), saver=saver)
    for text in ("I am lin@example.com", "My code is 4471", *(f"Turn {n}" for n in range(6))):
        chat.invoke({"messages": form(text)}, on("t"))
        if text == "Turn 2":
            memory.forget("t", containing="4471")
    assert texts(memory.history("t"))[::2] == [
        "I am [REDACTED_EMAIL]",
        *(f"Turn {n}" for n in range(6)),
    ]
    assert "lin@" not in flat(model.last) and "4471" not in flat(model.last)


@pytest.mark.parametrize("forgotten_at", [0, 20])
def test_its_summariser_brings_nothing_back(agent, memory, forgotten_at):
    def reply(sent):
        is_summary = len(sent) == 1 and "<messages>" in sent[0].text
        summaries.append(is_summary)
        return "The code is 4471." if is_summary and "4471" in sent[0].text else "Noted."

    model, summaries = Fake(reply=reply, profile={"max_input_tokens": 16000}), []
    chat = agent(saver="own", chat=model)
    for n in range(30):
        say(chat, "My code is 4471" if n == 0 else f"Turn {n} " + "word " * 600)
        if n == forgotten_at:
            memory.forget("t", containing="4471")
            model.calls.clear()
    assert any(summaries)
    assert not any(
        "4471" in flat(sent) for sent in model.requests() if forgotten_at == 0 or len(sent) > 1
    )
    assert len(memory.history("t")) == 58


@every_saver
def test_an_approval_and_a_subagent(agent, memory, model, saver):
    task = calls("task", description="Find bees.", subagent_type="general-purpose")
    script = iter([task, "In the hive.", calls("pay"), "Done."])
    model.reply = lambda sent: next(script)
    options = {"saver": saver, "tools": [pay], "interrupt_on": {"pay": True}}
    assert "__interrupt__" in say(agent(**options), "Go.")
    agent(**options).invoke(APPROVE, on("t"))
    assert texts(memory.history("t")) == ["Go.", "", "In the hive.", "", "Paid.", "Done."]
