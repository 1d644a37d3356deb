"""Many processes, kills, and files that misbehave."""

import random
import signal
import sqlite3
import stat
import time
from contextlib import closing

import pytest
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph

import chatkeep
from chatkeep import Memory, StorageError, UsageError
from tests.conftest import every_database, on_sqlite
from tests.support.fakes import chatter, flat, on, texts
from tests.support.servers import output_of, python

PRELUDE = """
        import sys, time, pathlib, chatkeep
        from tests.support.fakes import Fake
        db, name = sys.argv[1:3]
"""


def start(code, *arguments):
    return python(PRELUDE + code, *arguments)


@every_database
@pytest.mark.slow
def test_four_processes_with_two_threads_each_lose_none_of_240_turns(storage):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        graph = chatkeep.create_graph(Fake(delay=0.002), db=db, budget=1000)
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda n: graph.invoke(f"{name}-{n}", thread_id="t"), range(60)))
    """
    for process in [start(code, storage["db"], name) for name in "abcd"]:
        output_of(process)
    with Memory(**storage) as memory:
        history = texts(memory.history("t"))
    assert sorted(history[::2]) == sorted(f"{name}-{n}" for name in "abcd" for n in range(60))
    assert set(history[1::2]) == {"Noted."}


@every_database
def test_a_turn_from_another_process_waits_and_sees_the_slow_one(graph, model, storage):
    code = """
        slow = Fake(reply=lambda request: print(flush=True) or time.sleep(1) or "Slow.")
        chatkeep.create_graph(slow, db=db).invoke("A", thread_id="t")
    """
    process = start(code, storage["db"], "")
    process.stdout.readline()
    graph.invoke("B", thread_id="t")
    output_of(process)
    assert texts(model.last[1:]) == ["A", "Slow.", "B"]


@every_database
@pytest.mark.slow
def test_eight_processes_open_a_new_database_at_once(storage, tmp_path):
    code = """
        create, go = chatkeep.create_graph, pathlib.Path(sys.argv[3])
        print(flush=True)
        while not go.exists():
            time.sleep(0.001)
        create(Fake(), db=db).invoke("hi", thread_id=name, user_id="u")
    """
    processes = [start(code, storage["db"], n, tmp_path / "go") for n in range(8)]
    for process in processes:
        process.stdout.readline()
    (tmp_path / "go").touch()
    for process in processes:
        output_of(process)
    with Memory(**storage) as memory:
        assert len(memory.threads("u")) == 8


@pytest.mark.parametrize("upkeep", ["background", "inline"])
@pytest.mark.slow
def test_kill_9_at_random_moments_loses_no_acknowledged_turn(path, model, upkeep):
    moments = random.Random(9)
    code = """
        graph = chatkeep.create_graph(Fake(), db=db, budget=400, background=sys.argv[3] != "inline")
        for n in range(100_000):
            graph.invoke(f"my {name} is {name}n{n}", thread_id="t", user_id="u")
            print(f"my {name} is {name}n{n}", flush=True)
    """
    acknowledged = []
    for life in range(10):
        process = start(code, path, "abcdefghij"[life] * 3, upkeep)
        acknowledged.append(process.stdout.readline().strip())
        time.sleep(moments.uniform(0, 0.2))
        process.send_signal(signal.SIGKILL)
        acknowledged += process.stdout.read().splitlines()
        process.wait()
    with chatkeep.create_graph(model, db=path, lock_timeout=1) as graph:
        history = texts(graph.memory.history("t"))
        window = texts(graph.get_state(on("t")).values["messages"])
        assert [text for text in history if text in acknowledged] == acknowledged
        assert history[1::2] == ["Noted."] * len(history[::2])
        assert history[-len(window) :] == window
        graph.invoke("still here", thread_id="t")
        assert graph.memory.catch_up("t")
        learned = {f"my {fact.key} is {fact.value}" for fact in graph.memory.facts("t")}
        assert learned == set(history[::2])
    assert [file.name for file in path.parent.iterdir()] == ["chat.db"]


@every_database
def test_a_script_exits_without_close_and_survives_a_fork(storage):
    code = """
        import asyncio, os
        graph = chatkeep.create_graph(Fake(), db=db)
        graph.invoke("a", thread_id="t")
        asyncio.run(graph.ainvoke("b", thread_id="t"))
        if not (child := os.fork()):
            asyncio.run(graph.ainvoke("c", thread_id="t"))
            os._exit(0)
        os.waitpid(child, 0)
        print(*[m.text for m in graph.invoke("d", thread_id="t")["messages"][::2]])
    """
    assert output_of(start(code, storage["db"], ""), 60) == "a b c d\n"


@every_database
def test_no_child_hangs_when_it_is_forked_while_other_threads_run_turns(storage):
    code = """
        import os, signal, threading
        graph = chatkeep.create_graph(Fake(), db=db)
        graph.invoke("hi", thread_id="quiet")
        done = threading.Event()
        def work(n):
            while not done.is_set():
                graph.invoke("my city is Oslo", thread_id=n, user_id="u")
        workers = [threading.Thread(target=work, args=[n]) for n in range(4)]
        for worker in workers:
            worker.start()
        for n in range(20):
            time.sleep(0.05)
            if not (child := os.fork()):
                signal.alarm(30)
                graph.memory.append("quiet", ["from a child"])
                os._exit(len(graph.memory.history("quiet")) - 3 - n)
            print(os.waitpid(child, 0)[1], end="")
        done.set()
    """
    assert output_of(start(code, storage["db"], "")) == "0" * 20


@every_database
async def test_the_saver_passes_the_whole_conformance_suite(graph):
    @checkpointer_test(name="chatkeep")
    async def saver():
        yield graph.checkpointer

    results = (await validate(saver)).results
    assert {"prune", "copy_thread", "delete_for_runs"} <= set(results)
    assert {name: result.failures for name, result in results.items() if not result.passed} == {}


@every_database
def test_old_checkpoints_are_pruned_and_time_travel_works_within_the_rest(make):
    graph = make(keep_checkpoints=3)
    graph.invoke("first", thread_id="t")
    pruned = graph.get_state(on("t")).config
    chatter(graph, 6)
    states = list(graph.get_state_history(on("t")))
    assert [len(state.values["messages"]) for state in states] == [14, 12, 10]
    with pytest.raises(UsageError, match="keep_checkpoints"):
        graph.invoke("too far", pruned)
    graph.invoke("back", states[-1].config)
    assert len(graph.memory.history("t")) == 12


@every_database
def test_the_savers_copy_and_delete_take_the_archive_along(make, model):
    graph = make(budget=400)
    graph.invoke("my pet is Zanzibar", thread_id="t")
    chatter(graph, 25)
    graph.checkpointer.copy_thread("t", "copy")
    graph.checkpointer.delete_thread("t")
    assert graph.memory.history("t") == []
    graph.invoke("What is my pet?", thread_id="copy")
    assert "pet: Zanzibar" in flat(model.last)
    assert "my pet is Zanzibar" in model.last[-1].text
    assert len(graph.memory.history("copy")) == 54


@on_sqlite
def test_the_file_and_its_wal_are_private_and_no_locks_are_left(graph, path):
    for n in range(5):
        graph.invoke("hi", thread_id=n)
    modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()}
    assert modes == dict.fromkeys(["chat.db", "chat.db-wal", "chat.db-shm"], 0o600)
    assert isinstance(graph.checkpointer, SqliteSaver)


def test_a_file_that_is_not_a_database_is_refused_untouched(path):
    path.write_text("My notes. " * 100)
    with pytest.raises(StorageError, match="not a SQLite database"):
        Memory(path)
    assert path.read_text() == "My notes. " * 100


def test_a_file_from_a_newer_version_is_refused_untouched(path):
    Memory(path).close()
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("INSERT INTO chatkeep_schema VALUES (99)")
    before = path.read_bytes()
    with pytest.raises(StorageError, match="newer chatkeep"):
        Memory(path)
    assert path.read_bytes() == before


@on_sqlite
def test_a_full_disk_fails_the_turn_and_keeps_the_earlier_ones(graph):
    graph.invoke("kept", thread_id="t")
    graph.memory.db.rows("PRAGMA max_page_count = 1")  # SQLite raises it to the present size.
    with pytest.raises(StorageError, match="disk is full"):
        graph.invoke("too much " * 20_000, thread_id="t")
    graph.memory.db.rows("PRAGMA max_page_count = 1000000")
    assert texts(graph.invoke("next", thread_id="t")["messages"])[::2] == ["kept", "next"]
    assert len(graph.memory.history("t")) == 4


def test_a_read_only_file_can_be_read_and_refuses_turns(model):
    code = """
        import os, tempfile
        folder = pathlib.Path(tempfile.mkdtemp())
        with chatkeep.create_graph(Fake(), db=folder / "chat.db") as graph:
            graph.invoke("kept", thread_id="t")
        folder.chmod(0o777)
        (folder / "chat.db").chmod(0o444)
        if os.geteuid() == 0:  # Root ignores modes.
            os.setuid(65534)
        graph = chatkeep.create_graph(Fake(), db=folder / "chat.db")
        try:
            graph.invoke("lost", thread_id="t")
        except chatkeep.StorageError as error:
            print(error, len(graph.memory.history("t")))
    """
    output = output_of(start(code, "", ""))
    assert "is read-only" in output
    assert output.endswith(" 2\n")


def test_other_tables_are_left_alone(path, model):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.executescript(
            "CREATE TABLE message_store (id, session_id, message); PRAGMA user_version = 7;"
            "INSERT INTO message_store VALUES (1, 't', 'old')"
        )
    with chatkeep.create_graph(model, db=path) as graph:
        graph.invoke("hi", thread_id="t")
        graph.memory.forget("t")
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("SELECT * FROM message_store").fetchall() == [(1, "t", "old")]
        assert connection.execute("PRAGMA user_version").fetchone() == (7,)


@pytest.mark.parametrize("same_file", [True, False])
def test_another_saver_works_beside_the_archive_and_its_threads_carry_on(path, model, same_file):
    with SqliteSaver.from_conn_string(str(path) if same_file else ":memory:") as saver:
        stock = StateGraph(MessagesState).add_node("n", lambda state: {"messages": [("ai", "b")]})
        stock.add_edge(START, "n").compile(saver).invoke({"messages": ["a"]}, on("t"))
        with chatkeep.create_graph(model, db=path, checkpointer=saver) as graph:
            graph.invoke("c", thread_id="t")
            assert texts(graph.memory.history("t")) == ["a", "b", "c", "Noted."]
            assert len(saver.get(on("t"))["channel_values"]["messages"]) == 4
            graph.memory.forget("t")
            assert saver.get(on("t")) is None


@on_sqlite
def test_the_file_grows_only_with_the_text(make, path):
    sizes = []
    for _ in range(3):
        graph = make(budget=1000)
        chatter(graph, 150)
        graph.close()
        sizes.append(path.stat().st_size)
    assert sizes[2] - sizes[1] < 150 * 1500
    with pytest.raises(StorageError, match="closed"):
        graph.memory.history("t")


@on_sqlite
def test_the_stock_saver_reads_each_checkpoint_as_the_turn_left_it(graph, path):
    def stored():
        with SqliteSaver.from_conn_string(str(path)) as saver:
            return saver.get(on("t"))["channel_values"]["messages"]

    for text in ("one", "two", "three"):
        messages = graph.invoke(text, thread_id="t")["messages"]
        assert stored() == messages
    assert graph.invoke("2", thread_id="t", replacing=messages[2].id)["messages"] == stored()
    assert texts(stored()) == ["one", "Noted.", "2", "Noted."]


def test_sqlite_is_given_only_its_path_by_position(path, monkeypatch):
    """Python 3.15 takes no more."""
    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda path, **options: connect(path, **options))
    with chatkeep.Memory(path) as memory:
        memory.append("t", ["Hello."])
        assert memory.forget("t").messages == 1
