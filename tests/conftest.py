import os
import shutil
import signal
import subprocess

import pytest
from langgraph.checkpoint.memory import InMemorySaver

import chatkeep
from tests.support import servers
from tests.support.fakes import Fake
from tests.support.fronts import Front
from tests.support.provider import Provider

OURS_AND_VENDORS = """
    CHATKEEP OPENAI DEEPSEEK DASHSCOPE ANTHROPIC GOOGLE GEMINI AWS AZURE OLLAMA LANGSMITH LANGCHAIN
""".split()

# A shell starts a background job with Ctrl-C ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """No test reads the developer's keys or conversations, or calls a tracing service."""
    for name in list(os.environ):
        if name.partition("_")[0] in OURS_AND_VENDORS:
            monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("CHATKEEP_EMBEDDINGS", "off")  # Loading the model takes seconds.
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("LANGGRAPH_CLI_NO_ANALYTICS", "1")
    monkeypatch.setenv("LANGGRAPH_NO_VERSION_CHECK", "true")


@pytest.hookimpl(tryfirst=True)  # Before `-m` chooses.
def pytest_collection_modifyitems(items):
    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        on_postgres = any(isinstance(p, str) and p.startswith("postgres") for p in parameters)
        if on_postgres or {"postgres_server", "redis_url", "browser"} & set(item.fixturenames):
            item.add_marker("slow")


def require(found, package):
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{package} is not installed")


@pytest.fixture(scope="session")
def postgres_server():
    require(servers.postgres_programs(), "postgresql")
    with servers.Postgres(fsync=False) as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    yield postgres_server
    postgres_server.drop_databases()  # Hundreds of them would fill gigabytes.


@pytest.fixture
def redis_url(tmp_path):
    require(shutil.which("redis-server"), "redis-server")
    port = servers.free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as server:
        servers.wait_until(lambda: servers.listening(port))
        yield f"redis://127.0.0.1:{port}/0"
        server.terminate()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "chat.db"


@pytest.fixture
def storage(request, path):
    """Where conversations go. `every_backend` varies it."""
    backend, _, upkeep = getattr(request, "param", "memory").partition("-")
    mode = {"background": upkeep == "background"} if upkeep else {}
    match backend:
        case "memory":
            return {"checkpointer": InMemorySaver(), **mode}
        case "sqlite":
            return {"db": path, **mode}
        case "postgres":
            return {"db": request.getfixturevalue("postgres").new_database(), **mode}


every_backend = pytest.mark.parametrize("storage", ["memory", "sqlite", "postgres"], indirect=True)
every_backend_and_mode = pytest.mark.parametrize(
    "storage",
    ["memory-inline", "sqlite-inline", "sqlite-background", "postgres-background"],
    indirect=True,
)
every_database = pytest.mark.parametrize("storage", ["sqlite", "postgres"], indirect=True)
on_sqlite = pytest.mark.parametrize("storage", ["sqlite"], indirect=True)


@pytest.fixture
def model():
    return Fake()


@pytest.fixture
def make(model, storage):
    """Makes graphs that share the storage and, unless given another, the model."""
    graphs = []

    def make(chat=model, **options):
        graphs.append(chatkeep.create_graph(chat, **storage, **options))
        return graphs[-1]

    yield make
    for graph in graphs:
        graph.close()


@pytest.fixture
def graph(make):
    return make()


@pytest.fixture
def provider(request):
    with Provider(getattr(request, "param", "openai")) as server:
        yield server


@pytest.fixture
def open_front(model, storage):
    opened = []

    def open_front(kind, chat=model, **settings):
        opened.append(Front(kind, chat, storage, **settings))
        return opened[-1]

    yield open_front
    for front in opened:
        front.memory.close()
