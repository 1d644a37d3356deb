"""`langgraph dev` and `chatkeep studio`, through `langgraph_sdk`."""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import httpx
import pytest
from langchain_core.messages import AIMessage
from langgraph_sdk import get_sync_client

from chatkeep import Memory
from chatkeep.cli.studio import CONFIG
from tests.conftest import every_database
from tests.support.fakes import texts
from tests.support.provider import Refusal, text_of, usual_answer
from tests.support.servers import ROOT, free_port, listening, wait_until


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
        with pytest.raises(Exception, match="OutOfCredit"):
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
            assert len(client.threads.get_history(thread["thread_id"])) == 1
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
