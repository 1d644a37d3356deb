"""Stores and files that other programs wrote: checkpoints, tables, documents and app exports."""

import json
import operator
import socketserver
import sqlite3
import threading
import zipfile
from contextlib import closing, contextmanager
from datetime import datetime
from typing import Annotated, TypedDict

import psycopg
import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph

from chatkeep import Memory, export_history, import_history
from chatkeep.transfer.sources import json_stream
from tests.support.fakes import flat, on, texts
from tests.transfer.test_import import PAIR, PAIR_TEXTS, histories, saved, stored_rows


@pytest.fixture
def memory(graph):
    return graph.memory


def times(memory, thread_id="t"):
    stored = (message.response_metadata["created_at"] for message in memory.history(thread_id))
    return list(map(datetime.fromisoformat, stored))


def at(text):
    return datetime.fromisoformat(text).astimezone()


@contextmanager
def stock_saver(kind, request, tmp_path):
    if kind == "sqlite":
        with SqliteSaver.from_conn_string(str(tmp_path / "old.db")) as saver:
            yield saver, tmp_path / "old.db"
    else:
        url = request.getfixturevalue("postgres").new_database()
        with PostgresSaver.from_conn_string(url) as saver:
            saver.setup()
            saver.conn.execute(
                "CREATE TABLE message_store (id serial, session_id text, message text)"
            )
            yield saver, url


def run_stock_graph(saver, **state):
    schema = TypedDict("State", dict.fromkeys(state, Annotated[list, operator.add]))
    reply = {next(iter(state)): [AIMessage("Hi")]}
    graph = StateGraph(schema).add_node("reply", lambda state: reply).add_edge(START, "reply")
    for _ in range(2):
        graph.compile(saver).invoke(state, on("t"))


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
@pytest.mark.parametrize("key", ["messages", "chat_history"])
@pytest.mark.parametrize("said", [("user", "我叫小明"), HumanMessage("我叫小明"), PAIR[0]])
def test_a_stock_checkpointer(memory, request, tmp_path, kind, key, said):
    with stock_saver(kind, request, tmp_path) as (saver, source):
        run_stock_graph(saver, **{key: [said], "documents": [{"page": 1}]})
    assert import_history(source, memory).problems == []
    assert histories(memory) == {"t": PAIR_TEXTS * 2}
    assert [message.type for message in memory.history("t")] == ["human", "ai"] * 2


def test_with_two_lists_of_messages_it_asks_which(memory, request, tmp_path):
    with stock_saver("sqlite", request, tmp_path) as (saver, source):
        run_stock_graph(saver, chat=[PAIR[0]], scratch=[PAIR[1]])
    assert "--state-key" in import_history(source, memory).problems[0].cause
    import_history(source, memory, state_key="chat")
    assert histories(memory) == {"t": PAIR_TEXTS * 2}


@pytest.mark.parametrize(
    "key", ["id INTEGER PRIMARY KEY, session_id", "session_id TEXT PRIMARY KEY"]
)
@pytest.mark.parametrize("cell", [PAIR, {"messages": PAIR}, [list(m.values()) for m in PAIR]])
def test_a_table_with_a_whole_history_in_each_row(memory, tmp_path, key, cell):
    with closing(sqlite3.connect(tmp_path / "old.db")) as old, old:
        old.execute(f"CREATE TABLE chats ({key}, messages, created_at DEFAULT CURRENT_TIMESTAMP)")
        sql = "INSERT INTO chats (session_id, messages, created_at) VALUES ('t', ?, ?)"
        old.execute(sql, [json.dumps(cell), "2025-03-04 09:15:00"])
    assert import_history(tmp_path / "old.db", memory).problems == []
    assert histories(memory) == {"t": PAIR_TEXTS}
    assert times(memory) == [at("2025-03-04T09:15Z")] * 2


def test_langchain_postgres_rows_keep_their_times(memory, postgres):
    url = postgres.new_database()
    with psycopg.connect(url) as old:
        old.execute(
            "CREATE TABLE c (id serial, session_id text, message jsonb, created_at timestamptz)"
        )
        for n, row in enumerate(stored_rows()):
            old.execute(
                "INSERT INTO c VALUES (%s, 't', %s, %s)", (n, row, f"2024-05-0{n + 1} 8:00Z")
            )
    assert import_history(url, memory).problems == []
    assert times(memory) == [at("2024-05-01T08:00Z"), at("2024-05-02T08:00Z")]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("2025/3/4 9:15", "2025-03-04T09:15"),
        ("4 March 2025, 9:15 PM", "2025-03-04T21:15"),
        ("Tue, 04 Mar 2025 09:15:00 GMT", "2025-03-04T09:15Z"),
        ("Tue Mar 04 2025 09:15:00 GMT+0800 (China Standard Time)", "2025-03-04T09:15+08:00"),
        ("13.02.2025 09:15", "2025-02-13T09:15"),
        ("2/13/25 9:15 AM", "2025-02-13T09:15"),
        ("2025年3月4日 下午3:15", "2025-03-04T15:15"),
        ("20250304", "2025-03-04"),
        (1741079700, "2025-03-04T09:15Z"),
        ("1741079700000", "2025-03-04T09:15Z"),
        (45720.5, "2025-03-04T12:00"),
    ],
)
def test_times_as_people_and_spreadsheets_write_them(memory, tmp_path, written, meant):
    source = saved(tmp_path, "t.json", [PAIR[0] | {"timestamp": written}])
    assert import_history(source, memory).problems == []
    assert times(memory) == [at(meant)]


@pytest.mark.parametrize(
    "written", ["03/04/2025", "March 4", "9:15", "2025-03-04 9:15 CST", "soon", 7]
)
def test_an_unclear_time_is_named_and_its_message_is_kept(memory, tmp_path, written):
    source = saved(tmp_path, "t.json", [PAIR[0] | {"created_at": written}])
    (problem,) = import_history(source, memory).problems
    assert str(written) in problem.cause and problem.where.endswith("item 1")
    assert histories(memory) == {"t": PAIR_TEXTS[:1]}


@pytest.mark.parametrize(("order", "meant"), [("dmy", "2025-04-03"), ("mdy", "2025-03-04")])
def test_importing_again_with_the_order_mends_the_times(memory, tmp_path, order, meant):
    source = saved(tmp_path, "t.json", [PAIR[0] | {"created_at": "03/04/2025"}])
    assert "--date-order" in import_history(source, memory).problems[0].cause
    assert import_history(source, memory, date_order=order).problems == []
    assert times(memory) == [at(meant)]


class JsonRedis(socketserver.StreamRequestHandler):
    """Debian's Redis has no JSON module. This answers the two commands that read its documents."""

    def handle(self):
        documents = self.server.documents
        while header := self.rfile.readline():
            parts = [
                self.rfile.readline() and self.rfile.readline()[:-2] for _ in range(int(header[1:]))
            ]
            if parts[0] == b"SCAN":
                keys = list(documents) if {b"ReJSON-RL", b"chat:*"} <= set(parts) else []
                self.wfile.write(
                    b"*2\r\n$1\r\n0\r\n*%d\r\n" % len(keys) + b"".join(map(bulk, keys))
                )
            elif parts[0] == b"JSON.GET":
                self.wfile.write(bulk(json.dumps(documents[parts[1].decode()])))
            else:
                self.wfile.write(b"+OK\r\n")


def bulk(text):
    return b"$%d\r\n%s\r\n" % (len(text.encode()), text.encode())


def test_the_json_documents_of_langchain_redis(memory):
    with socketserver.TCPServer(("127.0.0.1", 0), JsonRedis) as server:
        server.documents = {
            f"chat:a:b:{9 - n}": json.loads(row)
            | {"session_id": "a:b", "timestamp": 1741079700.5 + n}
            for n, row in enumerate(stored_rows(3))
        }
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"redis://127.0.0.1:{server.server_address[1]}?protocol=2"
        assert import_history(url, memory).problems == []
    assert histories(memory) == {"a:b": ["m0", "m1", "m2"]}
    assert times(memory, "a:b")[0] == at("2025-03-04T09:15:00.5Z")


@pytest.mark.parametrize("chunk", [1, 7, 65536])
@pytest.mark.parametrize("wrap", [lambda messages: messages, lambda m: {"n": 12.75, "messages": m}])
def test_whatever_pythons_json_writes_is_read(memory, tmp_path, monkeypatch, chunk, wrap):
    monkeypatch.setattr(json_stream, "_CHUNK", chunk)
    odd = {"score": float("nan"), "most": float("-inf"), "big": 2**80, "half": "\ud83d"}
    (tmp_path / "t.json").write_text(json.dumps(wrap([PAIR[0] | odd, PAIR[1]])))
    assert import_history(tmp_path / "t.json", memory).problems == []
    assert histories(memory) == {"t": PAIR_TEXTS}


@pytest.mark.parametrize("depth", [230, 800, 5000])
@pytest.mark.parametrize("name", ["deep.json", "deep.jsonl"])
def test_a_file_that_is_nested_too_deeply_is_the_only_one_named(memory, tmp_path, depth, name):
    nested = "[" * depth + "]" * depth
    (tmp_path / name).write_text(f'{{"role": "user", "content": "x", "extra": {nested}}}')
    saved(tmp_path, "good.json", PAIR)
    (problem,) = import_history(tmp_path, memory).problems
    assert name in problem.where
    assert histories(memory) == {"good": PAIR_TEXTS}


ASKED, ANSWER, WHEN = "My goat is called Juniper", "A fine name.", 1741079700


def chatgpt():
    def node(parent, role, *parts, kind="text", **more):
        content = {"content_type": kind, "parts": list(parts)}
        message = {"author": {"role": role}, "create_time": WHEN, "content": content, **more}
        return {"parent": parent, "message": message}

    hidden = {"metadata": {"is_visually_hidden_from_conversation": True}}
    mapping = {
        "root": {"parent": None, "message": None},
        "context": node("root", "user", "HIDDEN", **hidden),
        "asked": node("context", "user", ASKED, create_time=None),
        "thought": node("asked", "assistant", "HIDDEN", kind="thoughts"),
        "call": node("thought", "assistant", "HIDDEN", recipient="web"),
        "result": node("call", "tool", "HIDDEN"),
        "answer": node("result", "assistant", ANSWER + "\ue200cite\ue202turn0search1\ue201"),
        "other": node("asked", "assistant", "HIDDEN"),
    }
    header = {"id": "t", "title": "Goat", "create_time": WHEN, "current_node": "answer"}
    return header | {"mapping": mapping}


def claude():
    def message(uuid, parent, sender, *content):
        ids = {"uuid": uuid, "parent_message_uuid": parent, "created_at": "2025-03-04T09:15:00Z"}
        return ids | {"sender": sender, "text": "HIDDEN", "content": list(content)}

    thinking = {"type": "thinking", "thinking": "HIDDEN"}
    messages = [
        message("1", "0", "human", {"type": "text", "text": ASKED}),
        message("2", "1", "assistant", {"type": "text", "text": "HIDDEN"}),
        message("3", "1", "assistant", thinking, {"type": "text", "text": ANSWER}),
    ]
    return {"uuid": "t", "name": "Goat", "chat_messages": messages}


def open_webui():
    thought = f'<details type="reasoning" done="true">HIDDEN</details>\n{ANSWER}'
    messages = {
        "1": {"role": "user", "content": ASKED, "parentId": None, "timestamp": WHEN},
        "2": {"role": "assistant", "content": thought, "parentId": "1", "timestamp": WHEN},
        "3": {"role": "assistant", "content": "HIDDEN", "parentId": "1", "timestamp": WHEN},
    }
    return {
        "id": "t",
        "title": "Goat",
        "chat": {"history": {"messages": messages, "currentId": "2"}},
    }


def open_webui_with_output_items():
    def item(kind, text):
        return {"type": kind, "content": [{"type": "output_text", "text": text}]}

    chat = open_webui()
    output = [item("reasoning", "HIDDEN"), {"type": "function_call"}, item("message", ANSWER)]
    chat["chat"]["history"]["messages"]["2"] |= {"content": "", "output": output}
    return chat


def sharegpt():
    turns = [{"from": "human", "value": ASKED}, {"from": "gpt", "value": ANSWER}]
    return {"id": "t", "title": "Goat", "conversations": [t | {"timestamp": WHEN} for t in turns]}


def as_archive(folder, conversation):
    with zipfile.ZipFile(folder / "export.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("conversations-000.json", json.dumps([conversation]))
        archive.writestr("user.json", '{"id": "u"}')
        archive.writestr("dalle-generations/a.webp", b"RIFF\xff")
    return folder / "export.zip"


def unpacked(folder, conversation):
    with zipfile.ZipFile(as_archive(folder, conversation)) as archive:
        archive.extractall(folder / "export")
    return folder / "export"


@pytest.mark.parametrize(
    "app", [chatgpt, claude, open_webui, open_webui_with_output_items, sharegpt]
)
@pytest.mark.parametrize(
    "save",
    [
        as_archive,
        unpacked,
        lambda folder, one: saved(folder, "all.json", [one]),
        lambda folder, one: saved(folder, "one.json", one),
        lambda folder, one: saved(folder, "all.jsonl", one),
    ],
)
def test_an_apps_export_can_be_asked_about(graph, model, memory, tmp_path, app, save):
    assert import_history(save(tmp_path, app()), memory, user_id="me").problems == []
    assert [(m.type, m.text) for m in memory.history("t")] == [("human", ASKED), ("ai", ANSWER)]
    assert (memory.threads()[0].title, times(memory)) == ("Goat", [at("2025-03-04T09:15Z")] * 2)
    graph.invoke("What is my goat called?", thread_id="new", user_id="me")
    assert "Juniper" in flat(model.last) and "2025-03-04" in flat(model.last)


def test_a_title_is_exported_and_forgotten(memory, tmp_path):
    import_history(saved(tmp_path, "x.json", [claude() | {"name": "Vet bills"}]), memory)
    export_history(tmp_path / "out", memory)
    with Memory(":memory:") as copy:
        import_history(tmp_path / "out", copy)
        assert copy.threads()[0].title == "Vet bills"
    assert memory.forget("t", containing="vet bills").threads == ["t"]
    assert "Vet" not in str(memory.threads())
    assert texts(memory.history("t")) == [ASKED, ANSWER]


def test_a_damaged_archive_or_conversation_is_named(memory, tmp_path):
    archive = as_archive(tmp_path, chatgpt())
    archive.write_bytes(archive.read_bytes()[:-40])
    saved(tmp_path, "x.json", [{"mapping": {"a": {"message": {"content": {}}}}}, claude()])
    causes = [problem.cause for problem in import_history(tmp_path, memory).problems]
    assert len(causes) == 2 and "Download it again" in causes[0] and "author" in causes[1]
    assert histories(memory) == {"t": [ASKED, ANSWER]}
