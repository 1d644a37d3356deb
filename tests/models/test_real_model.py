"""SmolLM2 on the real llama.cpp server. The first run downloads about 1 GB."""

import urllib.error
import urllib.request

import pytest
from langchain_openai import ChatOpenAI

from chatkeep import Memory, ModelError
from chatkeep.models import embedded, weights
from tests.support.fakes import on
from tests.support.servers import chatkeep, output_of, python

SMALL = "HuggingFaceTB/SmolLM2-360M-Instruct"
TINY = "HuggingFaceTB/SmolLM2-135M-Instruct"

pytestmark = [pytest.mark.real_model, pytest.mark.timeout(1200)]


@pytest.fixture(scope="module")
def server():
    return embedded.start(weights.locate(TINY), context=1024)


def test_a_second_process_recalls_a_name_and_another_thread_does_not_know_it(path):
    code = """
        import sys, chatkeep
        graph = chatkeep.create_graph(sys.argv[1], db=sys.argv[2])
        graph.settings.model.chat.temperature = 0
        print(graph.invoke(sys.argv[3], thread_id=sys.argv[4])["messages"][-1].text)
    """

    def ask(text, thread):
        return output_of(python(code, f"local:{SMALL}", path, text, thread), 900)

    ask("Hello! My name is Ottoline. Please greet me briefly.", "one")
    assert "Ottoline" in ask("What is my name?", "one")
    assert "Ottoline" not in ask("What is my name?", "two")


def test_the_server_takes_the_grammars_for_facts(make):
    graph = make(memory_model=f"local:{TINY}", facts=["home", 'a "key"', "instruction"])
    text = '我住在成都。Never say "\\". I live in Oslo.'
    graph.invoke(text, thread_id="t", user_id="u")
    assert graph.memory.catch_up("t")
    assert graph.memory.settings.memory_model._is_adjustable
    assert all(fact.value in text for fact in graph.memory.facts("t"))


def test_the_servers_logs_stay_out_of_the_command(path):
    done = chatkeep("ask", "Say hello.", "--model", f"local:{weights.locate(TINY)}", "--db", path)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout == Memory(path).history("default")[-1].text + "\n"


def test_100_turns_on_a_small_window_with_the_budget_too_high(make, server):
    def model(cap):
        return ChatOpenAI(base_url=server.url, api_key=server.key, temperature=0, max_tokens=cap)

    graph = make(
        model(12), budget=8000, memory_model=model(None), summary_words=20, recall_budget=80
    )
    for n in range(100):
        text = f"第{n}天，我在北京散步。" if n % 3 == 0 else f"On day {n} I walked by the river."
        graph.invoke(text, thread_id="t")
    assert len(graph.memory.history("t")) == 200
    assert graph.memory.explain("t").budget < 1024
    assert len(graph.get_state(on("t")).values["messages"]) < 100


def test_the_server_is_on_loopback_and_wants_its_key(server):
    assert server.url.startswith("http://127.0.0.1:")
    request = urllib.request.Request(
        f"{server.url}/chat/completions", b"{}", {"Origin": "https://example.com"}
    )
    with pytest.raises(urllib.error.HTTPError) as raised:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    assert raised.value.code == 401
    assert raised.value.headers.get("Access-Control-Allow-Origin") not in (
        "*",
        "https://example.com",
    )


def test_interrupted_packing_leaves_nothing_behind(monkeypatch, tmp_path):
    def interrupted(name, sources, target):
        target.write_bytes(b"GGUF half")
        raise KeyboardInterrupt

    monkeypatch.setattr(weights, "user_cache_path", lambda *args, **kwargs: tmp_path)
    monkeypatch.setattr(weights, "pack", interrupted)
    with pytest.raises(KeyboardInterrupt):
        weights.locate(TINY)
    assert {file.suffix for file in tmp_path.iterdir()} <= {".lock"}


def test_a_hub_file_is_named_by_repository_and_path(monkeypatch):
    monkeypatch.setattr(weights, "download", lambda *where: where)
    assert weights.locate("Qwen/Qwen3-4B-GGUF/q4/model.gguf") == (
        "Qwen/Qwen3-4B-GGUF",
        "q4/model.gguf",
    )


def test_a_broken_model_file_is_named(make, tmp_path):
    (tmp_path / "bad.gguf").write_bytes(b"not a model")
    with pytest.raises(ModelError, match=r"could not load .*bad\.gguf"):
        make(f"local:{tmp_path / 'bad.gguf'}")
