"""Importing old stores, and exporting."""

import json
import pickle
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import ormsgpack
import psycopg
import pytest
import redis
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, messages_to_dict

import chatkeep
from chatkeep import UsageError, export_history, import_history
from tests.conftest import every_database
from tests.support import servers
from tests.support.fakes import calls, chatter, flat, image, on, texts

SAMPLES = Path(__file__).parents[1] / "data" / "legacy"
EXPECTED = json.loads((SAMPLES / "expected.json").read_bytes())
OPTIONS = {
    "community_file_gbk.json": {"encoding": "gbk"},
    "sql_custom_columns.db": {"session_column": "conversation_id", "message_column": "payload"},
}
PAIR = [{"role": "user", "content": "我叫小明"}, {"role": "assistant", "content": "Hi"}]
PAIR_TEXTS = ["我叫小明", "Hi"]


@pytest.fixture
def memory(graph):
    return graph.memory


@pytest.fixture
def samples(tmp_path):
    return shutil.copytree(SAMPLES, tmp_path / "samples")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def histories(memory):
    return {t.thread_id: texts(memory.history(t.thread_id)) for t in memory.threads()}


def saved(folder, name, value):
    (folder / name).write_text(json.dumps(value, ensure_ascii=False), encoding="utf-8")
    return folder / name


def stored_rows(count=2):
    messages = [(HumanMessage, AIMessage)[n % 2](f"m{n}") for n in range(count)]
    return [json.dumps(record) for record in messages_to_dict(messages)]


@pytest.mark.parametrize("name", EXPECTED)
def test_every_sample_imports_as_expected_and_can_be_continued(graph, model, samples, name):
    before = contents(samples)
    planned = import_history(samples / name, graph.memory, dry_run=True, **OPTIONS.get(name, {}))
    assert graph.memory.threads() == []
    assert import_history(samples / name, graph.memory, **OPTIONS.get(name, {})) == planned
    assert (planned.problems, model.calls, contents(samples)) == ([], [], before)
    found = {t.thread_id: graph.memory.history(t.thread_id) for t in graph.memory.threads()}
    assert {key: [[m.type, m.text] for m in messages] for key, messages in found.items()} == {
        key: [[kind.replace("AIMessageChunk", "ai"), text] for kind, text in messages]
        for key, messages in EXPECTED[name].items()
    }
    again = import_history(samples / name, graph.memory, **OPTIONS.get(name, {}))
    assert (again.imported, again.already_there) == (0, planned.imported)
    for thread_id, messages in found.items():
        graph.invoke("next", thread_id=thread_id)
        assert all(message.text in "\n".join(texts(model.last)) for message in messages)


def test_a_folder_with_broken_files_names_each_and_imports_the_rest(memory, samples):
    folder = samples / "broken"
    shutil.copy(samples / "community_file_gbk.json", folder)
    (folder / "half.json").write_text(json.dumps(PAIR)[:-20])
    (folder / ".DS_Store").write_bytes(b"\0\1")
    saved(folder, "good.json", PAIR)
    report = import_history(folder, memory)
    assert histories(memory) == {"good": PAIR_TEXTS}
    causes = {Path(where).name: cause for where, cause in report.problems}
    expected = {
        "community_file_gbk.json": "--encoding",
        "half.json": "cut off",
        "truncated.json": "cut off",
        "zero_bytes.json": "empty",
    }
    assert causes.keys() == expected.keys()
    assert all(expected[name] in causes[name] for name in expected)


def lines(*values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.json", "\n" + json.dumps(PAIR, indent=2, ensure_ascii=False) + "\n\n"),
        ("t.JSON", lines({"model": "x", "messages": PAIR})),
        ("t.jsonl", lines(PAIR[0]) + "\n" + lines(PAIR[1])),
        ("t", lines(*PAIR)),
        ("t.jsonl", json.dumps(PAIR, indent=1)),
        ("x.jsonl", lines(*({"session_id": "t", **message} for message in PAIR))),
        ("x.jsonl", lines({"id": "t", "messages": PAIR})),
        ("x.json", lines([{"conversation_id": "t", "messages": PAIR}])),
        ("x.json", lines({"t": PAIR})),
        ("t.json", lines([{**PAIR[0], "role": "Ｕser:"}, {**PAIR[1], "role": "model"}])),
        ("t.json", lines([HumanMessage("我叫小明").to_json(), AIMessage("Hi").model_dump()])),
    ],
    ids=range(11),
)
def test_files_as_people_save_them(memory, tmp_path, name, text, encoding, newline):
    (tmp_path / name).write_text(text, encoding=encoding, newline=newline)
    assert import_history(tmp_path / name, memory).problems == []
    assert histories(memory) == {"t": PAIR_TEXTS}


def test_a_broken_row_is_named_and_the_rest_goes_on(memory, tmp_path):
    text = lines(PAIR[0]) + '{"role": "us\n' + lines({"role": "user"}, 7, PAIR[1])
    (tmp_path / "t.jsonl").write_text(text, encoding="utf-8")
    report = import_history(tmp_path / "t.jsonl", memory)
    assert [where.rpartition(", ")[2] for where, _ in report.problems] == [
        "line 2",
        "line 3",
        "line 4",
    ]
    assert histories(memory) == {"t": PAIR_TEXTS}


def test_importing_again_adds_only_the_new_turns(memory, tmp_path):
    import_history(saved(tmp_path, "t.json", PAIR * 2), memory)
    report = import_history(saved(tmp_path, "t.json", PAIR * 3), memory)
    assert (report.imported, report.already_there) == (2, 4)
    assert histories(memory) == {"t": PAIR_TEXTS * 3}
    assert len(memory.search("小明", thread_id="t")) == 3


def test_an_interrupted_import_resumes(memory, tmp_path):
    def interrupt(stage, count):
        if stage == "imported":
            raise KeyboardInterrupt

    source = saved(tmp_path, "t.json", PAIR * 3000)
    with pytest.raises(KeyboardInterrupt):
        import_history(source, memory, on_progress=interrupt)
    report = import_history(source, memory)
    assert (report.already_there, report.imported) == (5000, 1000)


def test_an_id_that_is_taken_is_refused_and_never_interleaved(graph, tmp_path):
    graph.invoke("mine", thread_id="t")
    source = saved(tmp_path, "t.json", PAIR * 2)
    assert "--prefix" in import_history(source, graph.memory).problems[0].cause
    import_history(source, graph.memory, prefix="old/")
    assert histories(graph.memory) == {"t": ["mine", "Noted."], "old/t": PAIR_TEXTS * 2}


@pytest.mark.parametrize("containing", [None, "小明"])
def test_what_was_forgotten_is_not_imported_again(memory, tmp_path, containing):
    source = saved(tmp_path, "t.json", PAIR)
    import_history(source, memory)
    memory.forget("t", containing=containing)
    assert import_history(source, memory).forgotten == 1
    assert memory.history("t") == []


def test_a_huge_import_costs_its_first_turn_one_call_and_can_be_summarised(make, model, tmp_path):
    history = [{"role": "user", "content": "my name is Lin"}, PAIR[1], *PAIR * 400]
    graph = make(budget=2000)
    import_history(saved(tmp_path, "t.json", history), graph.memory)
    graph.invoke("hello", thread_id="t")
    assert len(model.calls) == 1
    graph.summarize("t")
    assert "my name is Lin" in flat(model.requests("summary")[0])
    graph.invoke("hello", thread_id="t")
    assert "They talked." in model.last[0].text
    assert "- name: Lin" in model.last[0].text
    assert texts(model.last)[-3:-1] == ["hello", "Noted."]


def test_stored_data_never_runs_code(memory, samples, tmp_path):
    marker = tmp_path / "ran"

    class Bomb:
        def __reduce__(self):
            return open, (str(marker), "w")

    constructor = ormsgpack.Ext(1, ormsgpack.packb(["builtins", "open", [str(marker), "w"]]))
    packed = ormsgpack.packb({"channel_values": {"messages": [constructor]}})
    with closing(sqlite3.connect(samples / "langgraph_sqlite.db")) as source, source:
        for row in (("a", "pickle", pickle.dumps(Bomb())), ("b", "msgpack", packed)):
            source.execute("INSERT INTO checkpoints VALUES (?, '', 'z', NULL, ?, ?, '{}')", row)
    assert import_history(samples / "langgraph_sqlite.db", memory).refused == 2
    named = {
        "lc": 1,
        "type": "constructor",
        "id": ["builtins", "open"],
        "kwargs": {"file": str(marker), "mode": "w"},
    }
    assert import_history(saved(tmp_path, "t.json", [named]), memory).refused == 1
    assert not marker.exists()
    assert set(histories(memory)) == {"1", "已清空"}


def test_a_database_can_import_its_own_old_table(samples):
    path = samples / "sql_default.db"
    assert import_history(f"sqlite:///{path}", path).imported == 25


def test_unknown_columns_and_missing_sources_say_what_to_do(memory, samples):
    (problem,) = import_history(samples / "sql_custom_columns.db", memory).problems
    assert "--session-column" in problem.cause
    assert "conversation_log(id, conversation_id, payload)" in problem.cause
    with pytest.raises(UsageError, match="no file or folder"):
        import_history(samples / "nothing.db", memory)
    assert not (samples / "nothing.db").exists()


def test_redis(memory, redis_url):
    with redis.Redis.from_url(redis_url) as client:
        client.lpush("message_store:用户:1", *stored_rows(2500))
        client.lpush("other:1", *stored_rows())
        client.set("message_store:not a list", "x")
    assert import_history(redis_url, memory).problems == []
    assert histories(memory) == {"用户:1": [f"m{n}" for n in range(2500)]}


@pytest.mark.parametrize(
    ("table", "columns"),
    [
        ("message_store", "session_id text, message text"),
        ("message_store", "session_id text, message jsonb"),
        ("chats", "session_id uuid, message jsonb, created_at timestamptz DEFAULT now()"),
    ],
)
def test_postgres(memory, postgres, table, columns):
    url, session = postgres.new_database(), "3f2b8c1e-5a4d-4e6f-9b7a-0c1d2e3f4a5b"
    with psycopg.connect(url) as source:
        source.execute(f"CREATE TABLE {table} (id serial PRIMARY KEY, {columns})")
        for row in stored_rows():
            source.execute(
                f"INSERT INTO {table} (session_id, message) VALUES (%s, %s)", (session, row)
            )
        source.execute(f"UPDATE {table} SET id = id WHERE id = 1")  # Now it is stored last.
    assert import_history(url.replace("://", "+psycopg2://"), memory).problems == []
    assert histories(memory) == {session: ["m0", "m1"]}


@pytest.mark.parametrize("scheme", ["postgresql", "redis"])
def test_an_unreachable_source_is_reported_without_its_password(memory, scheme):
    report = import_history(f"{scheme}://me:s3cret@127.0.0.1:{servers.free_port()}/0", memory)
    assert report.refused == 1
    assert "s3cret" not in str(report)


def live_a_little(graph):
    call = calls("look", where="x")
    result = ToolMessage("seen", tool_call_id=call.tool_calls[0]["id"], artifact={"n": 1.5})
    graph.memory.append("../a/b", [HumanMessage([image()], name="Ann"), call, result])
    graph.invoke("my city is Oslo", thread_id="t", user_id="u")
    graph.invoke("my city is Lima", thread_id="T", user_id="u")
    graph.invoke("my secret is out", thread_id="t")
    graph.memory.forget("t", containing="secret")
    chatter(graph, 25)
    graph.invoke("my city is Bern", thread_id="t")
    graph.memory.catch_up()


def everything(graph):
    memory = graph.memory
    return {
        t.thread_id: (
            t,
            memory.history(t.thread_id),
            memory.facts(t.thread_id),
            graph.get_state(on(t.thread_id)).values["summary"],
        )
        for t in memory.threads()
    }


def test_an_export_imports_back_without_loss(make, model, tmp_path):
    graph = make(budget=500)
    live_a_little(graph)
    folder = tmp_path / "out"
    files = export_history(folder, graph.memory) + export_history(
        folder, graph.memory, format="markdown"
    )
    assert {file.parent for file in files} == {folder}
    assert len({file.name.lower() for file in files}) == len(list(folder.iterdir())) == 6
    assert "\n\nmy city is Oslo\n" in (folder / "t.md").read_text(encoding="utf-8")

    assert import_history(folder, tmp_path / "copy.db").problems == []
    with chatkeep.create_graph(model, db=tmp_path / "copy.db", budget=500) as copy:
        assert everything(copy) == everything(graph)
        assert everything(copy)["t"][3]
    assert import_history(folder, graph.memory).imported == 0


@every_database
def test_a_sqlite_deployment_moves_over_whole(make, model, storage, tmp_path):
    source = tmp_path / "old" / "chat.db"
    with chatkeep.create_graph(model, db=source, budget=500) as old:
        live_a_little(old)
        expected = everything(old)
    before = contents(source.parent)
    assert servers.chatkeep("import", source, "--db", storage["db"]).returncode == 0
    moved = make(budget=500)
    assert list(everything(moved).items()) == list(expected.items())
    assert contents(source.parent) == before


@pytest.mark.parametrize(
    ("name", "used"), [("sql_default.db", "repeat"), ("langgraph_sqlite.db", "1")]
)
def test_an_old_store_that_chatkeep_has_written_to_still_gives_everything(
    memory, model, samples, name, used
):
    import_history(samples / name, samples / name)
    with chatkeep.create_graph(model, db=samples / name) as graph:
        graph.invoke("new", thread_id=used)
        expected = histories(graph.memory)
    assert import_history(samples / name, memory).problems == []
    assert histories(memory) == expected


def test_an_old_table_beside_an_archive_is_read_but_for_what_was_forgotten(memory, samples):
    with chatkeep.Memory(samples / "sql_default.db") as opened:
        opened.forget("tools")
    assert import_history(samples / "sql_default.db", memory).forgotten == 1
    assert set(histories(memory)) == set(EXPECTED["sql_default.db"]) - {"tools"}
