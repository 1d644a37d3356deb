"""One of everything, for `make lowest` to run on the oldest versions that chatkeep allows."""

import json
import os
import tempfile
from pathlib import Path

import chatkeep
from tests.support import servers
from tests.support.provider import Provider


def use(db, provider, folder):
    with chatkeep.create_graph(
        "m", base_url=provider.url, db=db, budget=400, tools=[chatkeep.search_memory]
    ) as graph:
        for n in range(12):
            list(
                graph.stream(
                    f"my n{n} is 团子{n}", thread_id="t", user_id="u", stream_mode="messages"
                )
            )
        assert graph.memory.catch_up() and len(graph.memory.facts("t")) == 12
        chain = chatkeep.with_history(lambda messages: "Noted.", graph.memory.chat_history)
        chain.invoke("hi", session_id="t")
        assert graph.memory.forget("t", containing="团子3").messages == 2
    source = folder / "old.json"
    source.write_text(json.dumps([{"role": "user", "content": "x", "time": "4 March 2025"}]))
    assert chatkeep.import_history(source, db).imported == 1
    assert chatkeep.import_history(db, ":memory:").imported == 25
    done = servers.chatkeep(
        "chat", "--db", db, "--model", "m", "--base-url", provider.url, stdin="hi\n/why\n"
    )
    assert done.returncode == 0, done.stderr


def main():
    os.environ["LANGSMITH_TRACING"] = "false"
    with (
        tempfile.TemporaryDirectory() as folder,
        Provider() as provider,
        servers.Postgres() as server,
    ):
        use(str(Path(folder, "chat.db")), provider, Path(folder))
        use(url := server.new_database(), provider, Path(folder))
        with chatkeep.Memory(url) as memory:
            memory.append("t", ["before"])
            server.stop()
            server.start()
            memory.append("t", ["after"])
    print("chatkeep works on these versions.")


if __name__ == "__main__":
    main()
