"""What is forgotten is gone: from the API, from later requests, and from the file's bytes."""

import random
import re
import subprocess
from datetime import timedelta

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from langgraph.types import Command, interrupt

import chatkeep
from chatkeep import UsageError
from chatkeep.errors import StaleTurnError
from tests.conftest import every_backend, every_database, on_sqlite
from tests.support.fakes import calls, chatter, flat, image, on, texts
from tests.support.servers import bytes_of, output_of, python

PHONE = "13800138000"


def everything_stored(graph):
    """The file's bytes, or every row."""
    db = graph.memory.db
    if path := getattr(db, "path", None):
        return bytes_of(path)
    if db.name == ":memory:":
        tables = db.rows("SELECT name FROM sqlite_master WHERE type = 'table'")
        saved = list(graph.checkpointer.list(None))
    else:
        tables, saved = db.rows("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"), []
    return repr([saved, *(db.rows(f"SELECT * FROM {table}") for (table,) in tables)]).encode()


def echo_numbers(request):
    return " ".join(["Heard", *set(re.findall(r"138[\d-]+", request[-1].text))])


@every_backend
def test_a_number_that_was_repeated_and_summarised_is_nowhere(make, model):
    model.summary = model.condense = echo_numbers
    model.reply = lambda r: echo_numbers(r) if re.search(r"phone\?|\d\.?$", r[-1].text) else "OK."
    graph = make(budget=600)
    graph.invoke(f"my phone is {PHONE}", thread_id="t", user_id="u")
    graph.invoke("my city is Oslo", thread_id="t")
    chatter(graph, 20)
    graph.invoke("Which phone?", thread_id="other", user_id="u")
    graph.invoke("Or 138-0013-8000.", thread_id="other")
    graph.memory.catch_up()
    assert PHONE in graph.get_state(on("t")).values["summary"]
    assert PHONE.encode() in everything_stored(graph)

    planned = graph.memory.forget(user_id="u", containing=PHONE, dry_run=True)
    assert (planned.messages, planned.facts, planned.summaries) == (6, 1, 1)
    assert graph.memory.forget(user_id="u", containing=PHONE) == planned

    assert not re.search(rb"138-?0013-?8000", everything_stored(graph))
    assert graph.memory.search(PHONE, user_id="u") == []
    assert [fact.key for fact in graph.memory.facts("t")] == ["city"]
    assert len(graph.memory.history("t")) == 42
    model.calls.clear()
    graph.invoke("Which phone?", thread_id="t")
    chatter(graph, 5)
    assert not any(PHONE in flat(request) for _, request in model.calls)
    assert graph.get_state(on("t")).values["summary"]


@every_backend
@pytest.mark.parametrize("ids", [{"user_id": "ann-id"}, {"thread_id": "ann-thread"}])
def test_a_thread_or_a_user_leaves_no_row(graph, ids):
    graph.invoke(
        [{"type": "text", "text": "my pet is Zanzibar"}, image()],
        on("ann-thread", user_id="ann-id"),
    )
    graph.invoke("my pet is Rex", thread_id="b", user_id="bob")
    assert graph.memory.forget(**ids).threads == ["ann-thread"]
    assert not re.search(rb"(?i)zanzibar|ann-id|ann-thread|iVBOR", everything_stored(graph))
    assert graph.get_state(on("ann-thread")).values == {}
    assert [fact.value for fact in graph.memory.facts(user_id="bob")] == ["Rex"]
    graph.memory.forget(user_id="bob")
    for table in ("scopes", "threads", "messages", "postings", "facts"):
        assert graph.memory.db.rows(f"SELECT * FROM chatkeep_{table}") == []


@on_sqlite
def test_the_bytes_go_while_another_process_has_the_file_open(graph, path):
    graph.invoke("我的密码是芝麻开门", thread_id="t")
    code = """
        import chatkeep, sys
        memory = chatkeep.Memory(sys.argv[1])
        print(len(memory.history("t")), flush=True)
        input()
        print(len(memory.history("t")))
    """
    other = python(code, path, stdin=subprocess.PIPE)
    assert other.stdout.readline() == "2\n"
    graph.memory.forget("t", containing="芝麻开门")
    assert "芝麻".encode() not in everything_stored(graph)
    other.stdin.write("\n")
    assert output_of(other) == "0\n"


@on_sqlite
def test_no_copy_is_left_in_pages_that_were_rebalanced(graph):
    """With `secure_delete` alone, several of these threads leave text behind."""
    pick = random.Random(0)
    with graph.memory.db.transaction():
        for _ in range(4000):
            n = pick.randrange(60)
            graph.memory.append(n, f"THREAD{n:02}x " * pick.randint(2, 40))
    for n in range(0, 60, 2):
        graph.memory.forget(n)
    assert {int(n) for n in re.findall(rb"THREAD(\d\d)x", everything_stored(graph))} == set(
        range(1, 60, 2)
    )


@every_database
@pytest.mark.parametrize("thread_id", ["t", "a new thread"])
@pytest.mark.parametrize("containing", [PHONE, None])
def test_a_turn_in_flight_cannot_bring_it_back(graph, model, storage, thread_id, containing):
    graph.invoke(f"my phone is {PHONE}", thread_id="t", user_id="u")

    def reply(request):
        with chatkeep.Memory(**storage) as elsewhere:
            elsewhere.forget(user_id="u", containing=containing)
        return f"It is {PHONE}."

    model.reply = reply
    with pytest.raises(StaleTurnError, match="forgotten"):
        graph.invoke("Which phone?", thread_id=thread_id, user_id="u")
    assert PHONE.encode() not in everything_stored(graph)


@every_backend
def test_old_branches_paused_turns_and_tool_arguments_are_reached(make, model):
    @tool
    def confirm(number: int = 0):
        """Ask first."""
        return interrupt("Sure?")

    graph = make(tools=[confirm])
    edited = graph.invoke(f"Call {PHONE}", thread_id="edited", user_id="u")["messages"][0]
    graph.update_state(on("edited"), {"messages": [HumanMessage("Call me", id=edited.id)]})
    model.reply = lambda r: (
        calls("confirm", number=int(PHONE)) if r[-1].type == "human" else "Done."
    )
    for thread_id in ("paused", "finished"):
        graph.invoke("Dial", thread_id=thread_id, user_id="u")
    graph.invoke(Command(resume="yes"), thread_id="finished")

    assert sorted(graph.memory.forget(user_id="u", containing=PHONE).threads) == [
        "edited",
        "finished",
        "paused",
    ]
    assert PHONE.encode() not in everything_stored(graph)
    assert graph.get_state(on("paused")).values["messages"] == []
    assert texts(graph.memory.history("edited")) == ["Call me", "Noted."]


@every_backend
def test_what_the_memory_tool_quoted_goes_with_its_source(make, model):
    @tool
    def confirm(query: str):
        """Ask first."""
        return interrupt("Sure?")

    graph = make(tools=[chatkeep.search_memory, confirm])
    graph.memory.append("source", ["The parrot is Zanzibar."], "u")
    script = iter(
        [
            calls("search_memory", query="parrot"),
            "Found.",
            calls("search_memory", query="parrot"),
            calls("confirm", query=""),
        ]
    )
    model.reply = lambda request: next(script)
    graph.invoke("Look", thread_id="finished", user_id="u")
    graph.invoke("Look", thread_id="paused", user_id="u")
    graph.memory.forget("source")
    assert b"Zanzibar" not in everything_stored(graph)


def test_only_what_was_said_can_match(graph):
    reply = AIMessage("Fine.", response_metadata={"finish_reason": "stop"})
    graph.memory.append("t", [HumanMessage([image()]), reply])
    for text in ("human", "stop", "iVBOR", "image_url"):
        assert graph.memory.forget("t", containing=text).threads == []


@pytest.mark.parametrize(
    "arguments", [{}, {"containing": "x"}, {"thread_id": "t", "containing": " "}]
)
def test_a_vague_call_erases_nothing(graph, arguments):
    graph.invoke("x y", thread_id="t")
    with pytest.raises(UsageError):
        graph.memory.forget(**arguments)
    assert len(graph.memory.history("t")) == 2


def test_a_system_message_belongs_to_the_turn_that_it_opens(graph):
    graph.invoke("innocent", thread_id="t")
    graph.invoke([("system", f"On record: {PHONE}"), ("user", "What is on record?")], thread_id="t")
    graph.memory.forget("t", containing=PHONE)
    assert texts(graph.memory.history("t")) == ["innocent", "Noted."]


@pytest.mark.parametrize(
    "written", ["138\u20110013\u20138000", "13,800,138,000", "１３８/0013/8000"]
)
def test_a_number_is_found_however_it_is_grouped(graph, written):
    graph.memory.append("t", [f"Call {written}."])
    assert graph.memory.forget("t", containing=PHONE).messages == 1


@on_sqlite
def test_the_question_of_a_paused_tool_is_reached(make, model):
    @tool
    def dial():
        """Ask first."""
        return interrupt({"type": f"Dial {PHONE}?"})

    model.reply = calls("dial")
    graph = make(tools=[dial])
    graph.invoke("Go", thread_id="t")
    graph.memory.forget("t", containing=PHONE)
    assert PHONE.encode() not in everything_stored(graph)


def test_a_client_that_resends_its_copy_does_not_bring_a_turn_back(graph):
    graph.invoke(f"Call {PHONE}", thread_id="t")
    copy = graph.invoke("kept", thread_id="t")["messages"]
    graph.memory.forget("t", containing=PHONE)
    graph.invoke([*copy, HumanMessage("next")], thread_id="t")
    assert texts(graph.memory.history("t"))[::2] == ["kept", "next"]


@every_backend
@pytest.mark.parametrize("which", ["question", "reply", "earlier version"])
def test_a_message_goes_in_every_version(graph, which):
    memory = graph.memory
    for text in ("Hello.", f"Call {PHONE}, waht now?"):
        graph.invoke(text, thread_id="t")
    first = memory.history("t")[2]
    graph.invoke(f"Call {PHONE}, what now?", thread_id="t", replacing=first.id)
    graph.invoke("Later.", thread_id="t")
    question, reply = memory.history("t")[2:4]
    chosen = {"question": question, "reply": reply, "earlier version": first}[which]
    planned = memory.forget(message_id=chosen.id, dry_run=True)
    assert planned.messages == 4
    assert memory.forget(message_id=chosen.id) == planned
    assert texts(memory.history("t"))[::2] == ["Hello.", "Later."]
    assert PHONE.encode() not in everything_stored(graph)


@pytest.mark.parametrize(("containing", "count"), [("waht", 2), (None, 4)])
def test_the_preview_counts_earlier_versions(graph, containing, count):
    first = graph.invoke("waht", thread_id="t")["messages"][0]
    graph.invoke("what", thread_id="t", replacing=first.id)
    planned = graph.memory.forget("t", containing=containing, dry_run=True)
    assert planned.messages == count
    assert graph.memory.forget("t", containing=containing) == planned


@every_backend
def test_an_old_dated_message_does_not_make_a_thread_idle(graph):
    memory, long_ago = graph.memory, "2020-01-01T00:00:00+00:00"
    graph.invoke("Said today.", thread_id="t")
    used = memory.thread("t").updated_at
    for name in ("t", "idle"):
        memory.append(name, [HumanMessage("A mail", response_metadata={"created_at": long_ago})])
    assert memory.thread("t").updated_at == used
    memory.db.rows("UPDATE chatkeep_threads SET updated_at = ?", long_ago)  # As 0.2.0 left it.
    assert memory.forget(older_than=timedelta(days=90)).threads == ["idle"]
