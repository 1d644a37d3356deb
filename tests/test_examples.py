"""Every file in examples/, and every Python block in the docs."""

import json
import re
import runpy
import shutil

import pytest
from fastapi.testclient import TestClient
from streamlit.testing.v1 import AppTest
from typer.main import get_command

import chatkeep
from chatkeep.cli import app
from chatkeep.models import providers
from tests.support.provider import job, text_of, usual_answer
from tests.support.servers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
DEMAND = json.dumps({"demand_type": "Refund", "specific_requirements": "a window seat"})


@pytest.fixture(autouse=True)
def sandbox(provider, monkeypatch, tmp_path, isolated):
    """Every provider is the loopback server, which replies with all that it was told."""

    def answer(body):
        told = " | ".join(map(text_of, body["messages"]))
        told = re.sub(r"\n\nToday is \w+ [\d-]+\.", "", told)
        if "JSON" in told and job(body) != "extract":
            return DEMAND
        return told[-200:] if job(body) == "reply" else usual_answer(body)

    connect = providers.connect
    monkeypatch.setattr(
        providers,
        "connect",
        lambda p, name, url, key, **o: connect(p, name, provider.url, "k", **o),
    )
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setenv("OPENAI_API_KEY", "k")
    monkeypatch.chdir(tmp_path)
    provider.answer, provider.profile = answer, "llamacpp"


PRINTS = {
    "01": r"(You handle Refund requests. Take care of: a window seat.*\n){2}",
    "02": r"(\{.*'high'\}\nYou handle refund requests, with high priority.*\n){2}",
    "03": r"(?s).*小明有两只猫.*他有几只宠物？\n",
    "04": r"(?s)ImportReport\(threads=1, imported=2.*好的.*他有几只宠物？\n",
    "05": r"(?s).*They talked.\n",
    "06": r"(You describe pictures. \| 这是什么颜色？\n){2}",
    "07": r".*mango.*\nBe brief. \| Which fruit do I like\?\n",
    "08": r"[1-5]\d\d of 600 tokens.*\n",
    "09": r"(?s)(?!.*voucher).*late.\\n\\nIt was due.*",
    "10": r"Returns are free for 30 days. 4\n",
}


@pytest.mark.parametrize(
    "file", sorted((ROOT / "examples").glob("[0-9]*.py")), ids=lambda f: f.stem
)
def test_example(file, capsys, provider):
    runpy.run_path(str(file))
    assert re.fullmatch(PRINTS[file.name[:2]], capsys.readouterr().out)
    assert provider.refusals == []


STEP_ONE = """
import streamlit as st
from langchain_core.chat_history import InMemoryChatMessageHistory
from langchain_openai import ChatOpenAI
import chatkeep

msgs = st.session_state.setdefault("messages", InMemoryChatMessageHistory())
chat = chatkeep.with_history(ChatOpenAI(), lambda session_id: msgs)
if st.button("Clear"):
    msgs.clear()
if text := st.chat_input():
    chat.invoke(text, {"configurable": {"session_id": "any"}})
for message in msgs.messages:
    st.chat_message(message.type).write(message.text)
"""


@pytest.mark.parametrize(
    "script", [STEP_ONE, (ROOT / "examples/streamlit_chat.py").read_text()], ids=["one", "two"]
)
def test_streamlits_visitors_stay_apart_after_each_step(script, provider, monkeypatch):
    monkeypatch.setenv("CHATKEEP_DB", "shared.db")
    first, second = (AppTest.from_string(script, default_timeout=60).run() for _ in range(2))

    def send(visitor, text):
        assert not visitor.chat_input[0].set_value(text).run().exception
        return str(provider.bodies[-1])

    send(first, "My card is 4111.")
    assert "4111" not in send(second, "Which card?")
    assert "4111" in send(first, "Which card?")
    assert (len(first.run().chat_message), len(second.run().chat_message)) == (4, 2)
    first.button[0].click().run()
    assert "4111" not in send(first, "Which card?")


def test_the_web_server_streams_and_keeps_users_apart(postgres, monkeypatch):
    monkeypatch.setenv("CHATKEEP_DB", postgres.new_database())
    monkeypatch.setenv("APP_SECRET", "s")
    server = runpy.run_path(str(ROOT / "examples" / "server.py"))

    def send(token, text):
        reply = client.post(
            "/threads/t", json={"text": text}, headers={"Authorization": f"Bearer {token}"}
        )
        pieces = re.findall(r'data: (".*")', reply.text)
        return reply, "".join(map(json.loads, pieces))

    with TestClient(server["app"]) as client, server["graph"]:
        ann, bob = map(server["token_for"], ("ann", "bob"))
        assert send(ann, "The code is 4711.")[0].text.endswith("event: stored\ndata: true\n\n")
        assert "4711" in send(ann, "Which code?")[1]
        assert "4711" not in send(bob, "Which code?")[1]
        assert send(bob.replace("bob", "ann"), "Which code?")[0].status_code == 401

        client.headers["Authorization"] = f"Bearer {ann}"
        client.patch("/threads/t", json={"title": "Codes"})
        assert client.get("/threads").json() == [{"name": "t", "title": "Codes"}]
        asked, reply = client.get("/threads/t", params={"limit": 2}).json()
        earlier = client.get("/threads/t", params={"before": asked["id"]}).json()
        assert earlier[0]["text"] == "The code is 4711."
        assert "stored" in client.post("/threads/t", json={"replacing": reply["id"]}).text
        assert (
            len(client.get("/threads/t/branches", params={"message_id": reply["id"]}).json()) == 2
        )
        client.put("/threads/t/branch", json={"message_id": reply["id"]})
        assert client.get("/threads/t").json()[-1] == reply
        assert client.get("/threads/t", params={"before": "none"}).status_code == 400
        client.delete("/threads/t")
        assert client.get("/threads").json() == []


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text("utf-8")], ids=lambda p: p.name
)
def test_the_python_in_a_page_runs(page, provider, tmp_path):
    shutil.copy(ROOT / "tests/data/legacy/sql_default.db", tmp_path / "chat_history.db")
    namespace = {"__name__": "docs"}
    for block in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        exec(block, namespace)
    assert provider.bodies
    assert provider.refusals == []


def test_the_command_line_page_has_every_command_and_option():
    page = (ROOT / "docs/cli.md").read_text("utf-8")
    commands = get_command(app).commands
    options = {
        o for command in commands.values() for p in command.params for o in p.opts if o[:2] == "--"
    }
    assert all(f"`chatkeep {name}" in page for name in commands)
    assert (
        options <= set(re.findall(r"--[a-z][a-z-]*", page)) <= {*options, "--no-browser", "--help"}
    )


def test_the_readme_draws_the_compiled_graph(make):
    graph = make(tools=[chatkeep.search_memory], request_fields=lambda text: {})
    drawn = graph.get_graph().draw_mermaid(with_styles=False).replace("\t", "  ")
    assert drawn in (ROOT / "README.md").read_text("utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
