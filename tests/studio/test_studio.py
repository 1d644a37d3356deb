"""`langgraph dev` and `chatkeep studio`, through `langgraph_sdk`."""

import itertools
import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from uuid import uuid4

import httpx
import pytest
from langchain_core.messages import AIMessage
from langgraph_sdk import get_sync_client

from chatkeep import Memory
from chatkeep.cli.studio import CONFIG
from tests.conftest import every_database
from tests.support.fakes import texts
from tests.support.provider import Refusal, job, text_of, usual_answer
from tests.support.servers import ROOT, free_port, listening, wait_until

pytestmark = pytest.mark.slow


@contextmanager
def serving(command, cwd, log):
    port = free_port()
    with log.open("w") as output:
        server = subprocess.Popen(
            [sys.executable, "-m", *map(str, command), "--no-browser", "--port", str(port)],
            cwd=cwd,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        wait_until(lambda: listening(port) or server.poll() is not None)
        assert server.poll() is None, log.read_text()
        with get_sync_client(url=f"http://127.0.0.1:{port}", api_key=None) as client:
            yield client
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        server.wait(60)
        print(log.read_text()[-5000:])


def saying(text):
    return {"messages": [{"type": "human", "content": text}]}


def assert_only_known_sites_are_served(client, thread, named):
    url = client.http.client.base_url.join(f"/threads/{thread}/state")
    for headers, status in [
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "https://smith.langchain.com.other.example"}, 403),
        ({"Host": "other.example"}, 403),
        ({"Origin": "https://smith.langchain.com"}, 200),
        ({"Origin": "http://localhost:3000"}, 200),
        ({"Origin": named}, 200),
    ]:
        assert httpx.get(url, headers=headers).status_code == status, headers


def test_the_command_serves_what_langgraph_json_does():
    assert json.loads((ROOT / "langgraph.json").read_text()) == CONFIG


@every_database
def test_langgraph_dev(provider, storage, tmp_path, monkeypatch):
    monkeypatch.setenv("CHATKEEP_MODEL", "test-model")
    monkeypatch.setenv("CHATKEEP_BASE_URL", provider.url)
    monkeypatch.setenv("CHATKEEP_DB", str(storage["db"]))
    monkeypatch.setenv("CHATKEEP_ORIGINS", "https://mine.example")
    with (
        serving(["langgraph_cli", "dev", "--no-reload"], ROOT, tmp_path / "log") as client,
        Memory(**storage) as memory,
    ):
        (assistant,) = client.assistants.search()
        schemas = client.assistants.get_schemas(assistant["assistant_id"])
        assert set(schemas["input_schema"]["properties"]) == {"messages"}
        assert "respond" in {
            node["id"] for node in client.assistants.get_graph("chatkeep")["nodes"]
        }

        thread = client.threads.create()["thread_id"]
        events = client.runs.stream(
            thread, "chatkeep", input=saying("one"), stream_mode="messages-tuple"
        )
        assert (
            "".join(e.data[0]["content"] for e in events if e.event == "messages")
            == "Fine, thank you."
        )

        assert_only_known_sites_are_served(client, thread, "https://mine.example")

        def refuse(body):
            raise Refusal(402, message="Insufficient Balance")

        provider.answer = refuse
        with pytest.raises(Exception, match="account has no credit"):
            client.runs.wait(thread, "chatkeep", input=saying("failed"))

        reached, released = threading.Event(), threading.Event()
        provider.answer = lambda body: reached.set() or str(released.wait(60))
        client.runs.create(thread, "chatkeep", input=saying("rolled back"))
        assert reached.wait(60)
        provider.answer = usual_answer
        client.runs.wait(thread, "chatkeep", input=saying("two"), multitask_strategy="rollback")
        released.set()
        assert texts(memory.history(thread))[::2] == ["one", "two"]

        # Studio's regenerate and edit buttons.
        states = client.threads.get_history(thread, limit=100)
        asked = next(state for state in states if state["next"] == ["recall"])
        provider.answer = lambda body: "Again."
        client.runs.wait(thread, "chatkeep", checkpoint=asked["checkpoint"])
        assert texts(memory.history(thread))[2:] == ["two", "Again."]
        first = client.threads.get_state(thread)["values"]["messages"][0]
        client.threads.update_state(thread, {"messages": [first | {"content": "edited"}]})
        assert texts(memory.history(thread))[::2] == ["edited", "two"]

        client.threads.copy(thread)
        client.threads.delete(thread)
        (copy,) = memory.threads()
        assert (copy.thread_id != thread, copy.messages) == (True, 4)


def test_studio_lists_and_continues_threads_under_their_own_ids(provider, path, tmp_path):
    name = "用户/张三 #1"
    command = ["chatkeep", "studio", "--db", path.name, "--model", "x", "--base-url", provider.url]
    command += ["--allow-origin", "https://mine.example"]
    with Memory(path) as memory:
        memory.append(name, ["I am allergic to peanuts.", AIMessage("Noted.")])
        with serving(command, path.parent, tmp_path / "log") as client:
            (thread,) = wait_until(lambda: client.threads.search(metadata={"graph_id": "chatkeep"}))
            assert thread["metadata"]["thread_name"] == name
            assert_only_known_sites_are_served(client, thread["thread_id"], "https://mine.example")
            state = client.threads.get_state(thread["thread_id"])
            assert len(state["values"]["messages"]) == 2
            assert len(client.threads.get_history(thread["thread_id"])) == 3
            client.runs.wait(
                thread["thread_id"],
                "chatkeep",
                input=saying("More"),
                checkpoint=state["checkpoint"],
            )
            assert text_of(provider.bodies[-1]["messages"][1]) == "I am allergic to peanuts."
            assert [(t.thread_id, t.messages) for t in memory.threads()] == [(name, 4)]

            assert "More" in str(client.threads.search())
            memory.forget(name, containing="More")
            wait_until(lambda: (listed := client.threads.search()) and "More" not in str(listed))
            assert client.runs.list(thread["thread_id"]) == []
            assert len(memory.history(name)) == 2
            memory.forget(name)
            wait_until(lambda: not client.threads.search())


class Tab:
    """What Agent Chat UI sends, and what it makes of the answers."""

    def __init__(self, client, thread=None):
        self.client, self.thread = client, thread or client.threads.create()["thread_id"]
        self.refresh()

    def refresh(self):
        self.states = self.client.threads.get_history(self.thread, limit=10)
        self.messages = self.states[0]["values"]["messages"] if self.states else []

    @property
    def shown(self):
        return [text_of(message) for message in self.messages]

    def first_state(self, position):
        wanted = self.messages[position]["id"]
        holding = (
            s for s in self.states[::-1] if wanted in [m["id"] for m in s["values"]["messages"]]
        )
        return next(holding)

    def alternatives(self, position):
        parent = self.first_state(position)["parent_checkpoint"]
        beside = (state for state in self.states if state["parent_checkpoint"] == parent)
        return sorted(text_of(state["values"]["messages"][-1]) for state in beside)

    def run(self, message, checkpoint):
        events = self.client.runs.stream(
            self.thread,
            "chatkeep",
            input=message and {"messages": [message]},
            checkpoint=checkpoint and {k: v for k, v in checkpoint.items() if k != "thread_id"},
            stream_mode=["values", "messages-tuple", "custom"],
            on_disconnect="continue",
        )
        sizes = [len(event.data["messages"]) for event in events if event.event == "values"]
        self.refresh()
        assert sizes == sorted(sizes) and sizes[-1] == len(self.messages)

    def send(self, text):
        message = {"id": str(uuid4()), "type": "human", "content": [{"type": "text", "text": text}]}
        self.run(message, self.states[0]["checkpoint"] if self.states else None)

    def replace(self, position, text=None):
        message = text and {"type": "human", "content": text}
        self.run(message, self.first_state(position)["parent_checkpoint"])


def test_a_chat_client_sees_edits_and_lists_whole_threads(provider, path, tmp_path):
    command = ["chatkeep", "studio", "--db", path, "--model", "x", "--base-url", provider.url]
    replies = (f"Reply {n}." for n in itertools.count())
    provider.answer = lambda body: next(replies) if job(body) == "reply" else usual_answer(body)
    with Memory(path) as memory:
        with memory.db.transaction():
            for n in range(2000):
                memory.append(f"old {n}", [f"Topic {n}"], "lin")
        said = [(role, f"{role} {n}") for n in range(150) for role in ("user", "ai")]
        memory.append("imported", [("user", "My parrot is Zanzibar."), *said[1:]], "lin")
        memory.rename("old 1999", "Renamed")
        command += ["--budget", 1000, "--user", "lin"]
        with serving(command, path.parent, tmp_path / "log") as client:
            listed = client.threads.search(metadata={"graph_id": "chatkeep"}, limit=100)
            titles = [thread["values"]["messages"][0]["content"] for thread in listed]
            assert (titles[:3], len(titles)) == (
                ["My parrot is Zanzibar.", "Renamed", "Topic 1998"],
                100,
            )

            imported = Tab(client, listed[0]["thread_id"])
            assert len(imported.shown) == 300
            imported.replace(5)
            assert imported.shown[3:] == ["ai 1", "user 2", "Reply 0."]
            assert imported.alternatives(5) == ["Reply 0.", "ai 2"]

            tab = Tab(client)
            tab.send("What is my parrot called?")
            assert "Zanzibar" in str(next(b for b in provider.bodies[::-1] if job(b) == "reply"))
            for n in range(8):
                tab.send(f"Message {n}. " * 25)
            assert len(tab.shown) == 18
            assert memory.explain(tab.thread).summary
            assert memory.explain(tab.thread).tokens <= 1000

            memory.append(tab.thread, ["From the terminal.", ("ai", "Yes.")])
            tab.send("From a stale tab.")
            assert tab.alternatives(18) == ["From a stale tab.", "From the terminal."]

            tab.replace(0, "Edited.")
            assert tab.shown == texts(memory.history(tab.thread)) == ["Edited.", "Reply 11."]
            assert tab.alternatives(0) == ["Edited.", "What is my parrot called?"]
            other = next(s for s in tab.states if "From the terminal." in str(s["values"]))
            tab.run({"type": "human", "content": "Back."}, other["checkpoint"])
            assert tab.shown[18:] == ["From the terminal.", "Yes.", "Back.", "Reply 12."]
