"""The command, run as a user runs it."""

import base64
import json
import os
import pty
import select
import signal
import subprocess
import sys
import termios
import threading
from pathlib import Path

import pytest

from chatkeep import Memory
from chatkeep.errors import MissingExtraError, needs_extra
from tests.support.fakes import PIXEL, image, texts
from tests.support.provider import Refusal, text_of, usual_answer
from tests.support.servers import ROOT, chatkeep, output_of, python

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def configured(monkeypatch, provider, path, isolated):
    monkeypatch.setenv("CHATKEEP_MODEL", "test-model")
    monkeypatch.setenv("CHATKEEP_BASE_URL", provider.url)
    monkeypatch.setenv("CHATKEEP_DB", str(path))


def as_json(*arguments):
    return json.loads(chatkeep(*arguments, "--json").stdout)


def test_ask_prints_only_the_reply_and_remembers(provider, tmp_path, monkeypatch):
    monkeypatch.setenv("CHATKEEP_API_KEY", "k1")
    (tmp_path / "a.png").write_bytes(base64.b64decode(PIXEL))
    first = chatkeep("ask", "Look", "--image", tmp_path / "a.png", "--model", "other")
    assert (first.stdout, first.stderr, first.returncode) == ("Fine, thank you.\n", "", 0)
    assert (provider.bodies[0]["model"], provider.headers[0]["authorization"]) == (
        "other",
        "Bearer k1",
    )
    chatkeep("ask", "Read this:", stdin="\ufeff文件\n")
    messages = provider.bodies[1]["messages"]
    assert (messages[1]["content"][1], messages[3]["content"]) == (image(), "Read this:\n\n文件")


def test_the_default_file_is_in_the_data_folder(monkeypatch, tmp_path):
    monkeypatch.delenv("CHATKEEP_DB")
    assert as_json("threads") == []
    chatkeep("ask", "hi")
    assert as_json("threads")[0]["thread_id"] == "default"
    if sys.platform == "linux":
        assert (tmp_path / "data" / "chatkeep" / "chat.db").exists()


def test_chat_reads_lines_from_a_pipe(path):
    done = chatkeep(
        "chat", stdin="one\n\n/nonsense\n/new work\n/etc/hosts is odd\n/threads\n/why\n"
    )
    assert done.returncode == 1
    assert done.stdout.count("Fine, thank you.") == 2
    assert "This turn" in done.stdout
    assert all(part in done.stderr for part in ("test-model", str(path), "no command /nonsense"))
    assert texts(Memory(path).history("work"))[0] == "/etc/hosts is odd"


def test_looking_and_forgetting(path, tmp_path):
    for text in ("my city is Oslo", "my city is now Lima", "my flat is 4711"):
        chatkeep("ask", text, "--user", "u")
    assert [m["content"] for m in as_json("search", "lima", "--user", "u")] == [
        "my city is now Lima"
    ]
    assert as_json("search", "lima", "--user", "u", "--until", "2020-01-01") == []
    assert len(as_json("search", "lima", "--user", "u", "--since", "2020-01-01")) == 1
    assert "city: Lima" in (facts := chatkeep("facts").stdout) and "before: Oslo" in facts
    assert as_json("explain")["recent_messages"] == 4
    assert "7 of them cached" in chatkeep("explain").stdout

    declined = chatkeep("forget", "--containing", "4711")
    assert declined.returncode == 1
    assert "2 messages, 1 fact" in declined.stderr and "my flat is 4711" in declined.stderr
    assert len(as_json("history")) == 6
    assert "Forgot 2 messages" in chatkeep("forget", "--containing", "4711", stdin="y\n").stdout
    chatkeep("facts", "--delete", "city")
    assert as_json("facts") == []

    chatkeep("export", tmp_path / "out")
    imported = chatkeep("import", tmp_path / "out", "--prefix", "copy-", "--summarize")
    assert (
        imported.stdout == "Imported 4 messages in 1 thread; 0 messages already there; 0 refused.\n"
    )
    assert "They talked." in Path(as_json("export", tmp_path, "-t", "copy-default")[0]).read_text()


def test_facts_by_hand_and_their_options(provider):
    chatkeep("facts", "--user", "u", "--set", "allergy", "--value", "nuts")
    chatkeep("ask", "my city is Oslo", "--user", "u", "--facts", "off", "--timezone", "Asia/Tokyo")
    assert len(provider.bodies) == 1
    assert "allergy: nuts" in text_of(provider.bodies[0]["messages"][0])
    lines = "/facts set allergy=eggs\n/facts set pet=Rex\n/facts delete allergy=nuts\n"
    assert chatkeep("chat", "--user", "u", stdin=lines).returncode == 0
    chatkeep("facts", "--user", "u", "--delete", "pet", "--value", "Rex")
    assert [fact["value"] for fact in as_json("facts", "--user", "u")] == ["eggs"]


def test_retention_and_forgetting_in_the_chat(path):
    with Memory(path) as memory:
        old = {"role": "user", "content": "Old", "response_metadata": {"created_at": "2020-01-01"}}
        memory.append("old", [old])
        memory.append("default", ["Ask Ann", "Ask Bob"])
        assert as_json("forget", "--older-than", "90d", "--dry-run")["threads"] == ["old"]
        assert "as in 90d" in chatkeep("forget", "--older-than", "90", "--yes").stderr
        assert len(memory.threads()) == 2
        chatkeep("forget", "--older-than", "90d", "--yes")
        chatkeep("chat", stdin="/forget Ann\ny\n/forget Bob\nn\n")
        assert [texts(memory.history(t.thread_id)) for t in memory.threads()] == [["Ask Bob"]]


def test_a_dry_run_creates_nothing_and_a_refusal_sets_the_exit_status(path):
    done = chatkeep("import", ROOT / "tests/data/legacy/broken", "--dry-run")
    assert (done.returncode, path.exists()) == (1, False)
    assert "zero_bytes.json: It is empty" in done.stderr


def test_looking_at_an_old_store_does_not_write_to_it(path):
    path.write_bytes(old := (ROOT / "tests/data/legacy/sql_default.db").read_bytes())
    assert "chatkeep import" in chatkeep("threads").stderr
    assert path.read_bytes() == old


def test_the_chat_does_not_take_over_a_thread_by_switching_to_it(path):
    Memory(path).append("unowned", ["hi"])
    assert (
        "no such thread" in chatkeep("chat", "--user", "ann", stdin="/threads unowned\nhi\n").stderr
    )
    assert [thread.thread_id for thread in Memory(path).threads("ann")] == ["default"]


def test_stored_text_stays_text(provider, path):
    hostile = "[bold]{name} :smile: \x1b]0;title\x07\x1b[2J\x9b \0"
    provider.answer = lambda body: hostile
    shown = [chatkeep("ask", "-t", "\x1b[31m[red]", stdin=hostile).stdout]
    for command in (["history"], ["search", '" OR * NEAR( bold'], ["history", "--json"]):
        shown.append(chatkeep(*command, "-t", "\x1b[31m[red]").stdout)
    assert all("[bold]{name} :smile:" in text for text in shown)
    assert not set("\x1b\x07\x9b\0") & set("".join(shown) + chatkeep("threads").stdout)
    assert json.loads(shown[-1])[0]["content"] == hostile


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ask"], "nothing to ask"),
        (["ask", "hi", "--base-url", "localhost:1"], "must start with http"),
        (["ask", "hi", "--image", "missing.png"], "Cannot read missing.png"),
        (["history", "--db", "typo.db"], "no database at typo.db"),
        (["threads", "--db", ROOT / "LICENSE"], "not a SQLite database"),
        (["forget"], "Say what to forget"),
    ],
)
def test_an_expected_error_is_one_line(arguments, message, tmp_path):
    done = chatkeep(*arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert message in done.stderr
    assert not (tmp_path / "typo.db").exists()


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [("--help", "langchain_core pydantic rich"), ("threads", "openai xllamacpp langgraph.graph")],
)
def test_a_command_loads_only_what_it_needs(path, arguments, unwanted):
    Memory(path).close()
    code = """
        import atexit, sys, chatkeep.cli
        atexit.register(lambda: print("\\n", *sys.modules))
        chatkeep.cli.main()
    """
    loaded = output_of(python(code, arguments)).splitlines()[-1].split()
    assert "chatkeep.cli" in loaded
    assert not set(unwanted.split()) & set(loaded)


def test_a_missing_extra_gives_a_command_that_needs_no_pypi():
    with (
        pytest.raises(MissingExtraError, match=r"pip install 'chatkeep\[local\] @ file://"),
        needs_extra("local"),
    ):
        import a_module_that_is_not_there  # noqa: F401


class Terminal:
    def __init__(self, *arguments):
        self.ours, theirs = pty.openpty()
        self.process = subprocess.Popen(
            [sys.executable, "-m", "chatkeep", *arguments],
            **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
            env=os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"},
        )
        os.close(theirs)

    def expect(self, *wanted):
        screen = b""
        for text in wanted:
            while text.encode() not in screen:
                assert select.select([self.ours], [], [], 60)[0], screen
                screen += os.read(self.ours, 65536)
            screen = screen.partition(text.encode())[2]

    def type(self, keys, then):
        os.write(self.ours, keys.encode())
        self.expect(then, PROMPT)


PROMPT = "\x1b[?2004h"  # The line editor switches on bracketed paste when it is ready.


def test_the_chat_in_a_terminal(provider, path):
    chatkeep("ask", "Earlier question")
    terminal = Terminal("chat")
    terminal.expect("default (2 messages)", "Earlier question", PROMPT)
    terminal.type("\x1b[200~line one\rline two\x1b[201~\r", then="thank you.")

    def fail(body):
        raise Refusal(402, message="Insufficient Balance")

    provider.answer = fail
    terminal.type("try again\r", then="no credit")
    provider.answer = usual_answer
    terminal.type("\x1b[A\r", then="thank you.")

    terminal.type("/retry\r", then="thank you.")
    os.write(terminal.ours, b"/edit\r")
    terminal.expect(PROMPT, "/edit try again")
    terminal.type(" please\r", then="thank you.")
    assert text_of(provider.bodies[-1]["messages"][-1]) == "try again please"
    terminal.type("/edit try again\r", then="thank you.")
    terminal.type("/rename My title\r", then="\n")
    terminal.type("/threads\r", then="My title")

    def while_typing_ahead(body):
        echoes.append(termios.tcgetattr(terminal.ours)[3] & termios.ECHO)
        return usual_answer(body)

    echoes, provider.answer = [], while_typing_ahead
    terminal.type("/retry\r", then="thank you.")
    assert echoes == [0]  # An echoed Enter would make the reply be drawn twice.

    finished = threading.Event()
    provider.answer = lambda body: (
        terminal.process.send_signal(signal.SIGINT) or str(finished.wait(60))
    )
    terminal.type("too slow\r", then="Cancelled")
    finished.set()
    os.write(terminal.ours, b"\x04")
    assert terminal.process.wait(60) == 0
    assert text_of(provider.bodies[-1]["messages"][-1]) == "too slow"
    assert texts(Memory(path).history("default"))[2::2] == ["line one\nline two", "try again"]


@pytest.mark.real_model
def test_it_recalls_and_searches_by_meaning_where_the_extra_is_installed(provider, monkeypatch):
    monkeypatch.delenv("CHATKEEP_EMBEDDINGS")
    chatkeep("ask", "My wife teaches chemistry.", "--thread", "a", "--user", "u")
    assert as_json("search", "spouse", "--user", "u")[0]["content"] == "My wife teaches chemistry."
    chatkeep("ask", "我爱人教什么？", "--thread", "b", "--user", "u", "--facts", "off")
    assert "user: My wife teaches chemistry." in text_of(provider.bodies[-1]["messages"][-1])


def test_search_in_the_chat_finds_what_why_has_shown(path):
    with Memory(path) as memory:
        memory.append("other", ["The parrot is Zanzibar."], "u")
    shown = chatkeep("chat", "--user", "u", stdin="Which parrot?\n/why\n/search Zanzibar\n")
    assert shown.stdout.count("The parrot is Zanzibar.") == 2
    assert "Nothing matched" not in shown.stderr
