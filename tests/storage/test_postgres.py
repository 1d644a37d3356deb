"""What only a database server can do wrong. test_contract.py has the guarantees."""

import logging
import signal
import time
import traceback
from contextlib import suppress

import psycopg
import pytest

import chatkeep
from chatkeep import Memory, StorageError, UsageError
from chatkeep.errors import StaleTurnError
from tests.conftest import require
from tests.support.fakes import Fake, chatter, texts
from tests.support.servers import PASSWORD, PGBOUNCER, output_of, python

pytestmark = pytest.mark.parametrize("storage", ["postgres"], indirect=True)

WORKER = """
    import sys, time, chatkeep
    from tests.support.fakes import Fake
    db, name, first = sys.argv[1:]
    graph = None
    for n in range(int(first), 60):
        for attempt in range(600):
            try:
                graph = graph or chatkeep.create_graph(Fake(delay=0.01), db=db, budget=1000)
                graph.invoke(f"{name}-{n}", thread_id="t")
                print(f"{name}-{n}", flush=True)
                break
            except chatkeep.StorageError:
                time.sleep(0.1)
"""


def test_no_turn_is_lost_while_workers_are_killed_and_the_server_restarts(postgres, storage):
    workers = {name: python(WORKER, storage["db"], name, 0) for name in "abcd"}
    acknowledged = {name: [worker.stdout.readline().strip()] for name, worker in workers.items()}
    for name in "ab":
        time.sleep(0.3)
        workers[name].send_signal(signal.SIGKILL)
        acknowledged[name] += workers[name].stdout.read().split()
        workers[name].wait()
        workers[name] = python(WORKER, storage["db"], name, len(acknowledged[name]))
    postgres.stop()
    postgres.start()
    for name, worker in workers.items():
        acknowledged[name] += worker.stdout.read().split()
        output_of(worker)
    with Memory(**storage) as memory:
        history = texts(memory.history("t"))
    everyone = {text for sent in acknowledged.values() for text in sent}
    assert len(everyone) == 240
    assert set(history[::2]) == everyone
    assert history[1::2] == ["Noted."] * len(history[::2])
    # A turn can be stored and its answer lost, at most once for each kill and lost connection.
    assert len(history[::2]) <= 240 + 3


@pytest.mark.parametrize("overtaken", [False, True])
def test_a_worker_that_lost_its_lock_frees_the_thread_and_cannot_commit(make, storage, overtaken):
    def reply(request):
        with psycopg.connect(storage["db"]) as admin:
            admin.execute(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_locks WHERE locktype = 'advisory'"
            )
        if overtaken:
            make(lock_timeout=5).invoke("newer", thread_id="t")
        return "Stale."

    graph = make(Fake(reply=reply))
    with pytest.raises(StaleTurnError, match="not stored"):
        graph.invoke("older", thread_id="t")
    assert texts(graph.memory.history("t")) == (["newer", "Noted."] if overtaken else [])


def test_an_outage_gives_clear_errors_and_then_recovery(postgres, graph, caplog):
    caplog.set_level(logging.DEBUG)
    graph.invoke("before", thread_id="t")
    postgres.stop()
    try:
        with pytest.raises(StorageError, match=r"PostgreSQL at .* failed") as raised:
            graph.invoke("during", thread_id="t")
    finally:
        postgres.start()
    graph.invoke("after", thread_id="t")
    assert texts(graph.memory.history("t"))[::2] == ["before", "after"]
    assert PASSWORD not in "".join(traceback.format_exception(raised.value)) + caplog.text


def test_a_restart_while_idle_goes_unnoticed(postgres, graph):
    graph.invoke("before", thread_id="t")
    postgres.stop()
    postgres.start()
    assert len(graph.invoke("after", thread_id="t")["messages"]) == 4


@pytest.mark.parametrize(
    "password", ["wrong-s3cret", "s3cret@s3cret", "s3cret%zz", "s3cret/s3cret"]
)
def test_a_password_never_shows(storage, password):
    with pytest.raises((StorageError, UsageError)) as raised:
        chatkeep.Memory(storage["db"].replace(PASSWORD, password))
    assert "s3cret" not in "".join(traceback.format_exception(raised.value, limit=0))


def test_pruning_reaches_the_savers_values(make):
    graph = make(keep_checkpoints=2)
    counts = []
    for _ in range(2):
        chatter(graph, 10)
        counts.append(graph.memory.db.value("SELECT count(*) FROM checkpoint_blobs"))
    assert 0 < counts[0] == counts[1]


def in_schema(url, name):
    return f"{url}?options=-csearch_path%3D{name},public"


def test_schemas_are_separate_tenants_locks_included(graph, storage):
    graph.invoke("public's", thread_id="t")
    with psycopg.connect(storage["db"]) as admin:
        admin.execute("CREATE SCHEMA a; CREATE SCHEMA b")
    a, b = (
        chatkeep.create_graph(Fake(), db=in_schema(storage["db"], name), lock_timeout=1)
        for name in "ab"
    )
    with a, b:
        a.invoke("a's", thread_id="t")
        with a.memory.turn("t"), graph.memory.turn("t"):
            b.invoke("b's", thread_id="t")
        assert [texts(g.memory.history("t"))[::2] for g in (graph, a, b)] == [
            ["public's"],
            ["a's"],
            ["b's"],
        ]
        b.memory.forget("t")
        assert all(g.checkpointer.get({"configurable": {"thread_id": "t"}}) for g in (graph, a))
    with pytest.raises(StorageError, match="does not exist"):
        Memory(in_schema(storage["db"], "misspelt"))


def test_a_pooler_works_in_session_mode_and_is_refused_in_transaction_mode(postgres, storage):
    require(PGBOUNCER, "pgbouncer")
    with postgres.pooled(storage["db"], "transaction") as url:
        for _ in range(3):
            with pytest.raises(StorageError, match="session mode"):
                Memory(url)
    with postgres.pooled(storage["db"], "session") as url, Memory(url) as memory:
        memory.append("t", ["hi"])
        assert texts(memory.history("t")) == ["hi"]


def test_batched_rows_are_seen_by_later_statements_and_undone_with_them(graph):
    db = graph.memory.db
    db.rows("CREATE TABLE numbers (n bigint)")
    with db.transaction(), db.batching():
        db.insert("numbers", [(1,)])
        assert db.value("SELECT ?::int", 7) == 7
        db.insert("numbers", [(2,)])
        assert db.value("SELECT sum(n) FROM numbers") == 3
        db.insert("numbers", [(4,)])
    with suppress(ZeroDivisionError), db.transaction(), db.batching():
        db.insert("numbers", [(8,)])
        raise ZeroDivisionError
    assert db.value("SELECT sum(n) FROM numbers") == 7
