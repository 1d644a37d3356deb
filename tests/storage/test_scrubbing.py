"""Removing the bytes of what was deleted, without stopping anyone else."""

import shutil
import sqlite3
import subprocess
from contextlib import contextmanager

import pytest

import chatkeep
from chatkeep.storage import scrubbing
from tests.conftest import on_sqlite
from tests.support.fakes import texts
from tests.support.servers import bytes_of, output_of, python, wait_until

pytestmark = on_sqlite

SECRET = "zebra-4471"


def is_in_the_bytes(path):
    return SECRET.encode() in bytes_of(path)


@contextmanager
def open_read(path):
    code = """
        import sqlite3, sys
        connection = sqlite3.connect(sys.argv[1], isolation_level=None)
        connection.execute("BEGIN")
        print(connection.execute("SELECT count(*) FROM chatkeep_messages").fetchall(), flush=True)
        sys.stdin.read()
    """
    reader = python(code, path, stdin=subprocess.PIPE)
    try:
        reader.stdout.readline()
        yield
    finally:
        output_of(reader)


@pytest.fixture
def rewrites(monkeypatch):
    found, connect = [], sqlite3.connect

    def traced(*args, **kwargs):
        connection = connect(*args, **kwargs)
        connection.set_trace_callback(lambda sql: sql == "VACUUM" and found.append(sql))
        return connection

    monkeypatch.setattr(sqlite3, "connect", traced)
    return found


def test_a_reader_delays_only_the_scrub_which_then_finishes_by_itself(graph, path):
    graph.invoke(SECRET, thread_id="a")
    with open_read(path):
        assert graph.memory.forget("a").scrub_pending == scrubbing.READER
        graph.invoke("Others go on", thread_id="b")
        assert [thread.thread_id for thread in graph.memory.threads()] == ["b"]
        assert is_in_the_bytes(path)
    wait_until(lambda: not is_in_the_bytes(path))


def test_too_little_disk_delays_it_too(graph, path, monkeypatch, rewrites):
    graph.invoke(SECRET, thread_id="a")
    with monkeypatch.context() as patch:
        full = shutil.disk_usage(path.parent)._replace(free=path.stat().st_size)
        patch.setattr(shutil, "disk_usage", lambda folder: full)
        assert graph.memory.forget("a").scrub_pending == scrubbing.DISK
        graph.invoke("Others go on", thread_id="b")
        assert not rewrites
    wait_until(lambda: not is_in_the_bytes(path))


def test_a_scrub_that_a_crash_cut_short_is_finished_by_the_next_process(path, storage):
    code = """
        import os, sys, chatkeep
        memory = chatkeep.Memory(sys.argv[1])
        memory.append("a", [sys.argv[2]])
        memory.db.scrub = lambda: os._exit(0)
        memory.forget("a")
    """
    output_of(python(code, path, SECRET))
    assert is_in_the_bytes(path)
    with chatkeep.Memory(path) as memory:
        assert memory.threads() == []
        wait_until(lambda: not is_in_the_bytes(path))


@pytest.mark.parametrize("how", ["clear", "delete_thread"])
def test_clearing_and_deleting_get_a_later_scrub(graph, path, how):
    graph.invoke(SECRET, thread_id="a")
    graph.memory.chat_history("a").clear() if how == "clear" else graph.checkpointer.delete_thread(
        "a"
    )
    wait_until(lambda: not is_in_the_bytes(path))


def test_a_call_rewrites_the_file_once_and_only_if_something_matched(graph, rewrites):
    for n in range(5):
        graph.invoke(SECRET, thread_id=n, user_id="u")
    graph.memory.forget(user_id="u", containing="absent")
    graph.memory.forget("no such thread")
    graph.memory.forget(user_id="u", dry_run=True)
    assert not rewrites
    assert graph.memory.forget(user_id="u", containing=SECRET).scrub_pending is None
    assert len(rewrites) == 1


def test_forgetting_a_user_takes_work_in_proportion_to_their_threads(graph):
    memory, steps = graph.memory, []
    for count in (50, 200):
        with memory.db.transaction():
            for n in range(count):
                memory.append(n, [f"Some words, number {n}x{k}" for k in range(10)], "u")
        steps.append(0)

        def count_steps():
            steps[-1] += 1

        with memory.db.connection() as connection:
            connection.set_progress_handler(count_steps, 100)
            assert memory.forget(user_id="u").messages == 10 * count
            connection.set_progress_handler(None, 0)
    assert steps[1] < 4.5 * steps[0]
    assert texts(memory.history(0)) == []
