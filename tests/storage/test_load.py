"""Many turns at once, many openings, and very large messages."""

import asyncio
import random
import threading

import chatkeep
from chatkeep.search import index
from chatkeep.storage import archive
from tests.conftest import every_database, on_sqlite
from tests.support.fakes import flat, image, texts
from tests.support.servers import output_of, python


@every_database
def test_a_graph_for_each_request_that_is_never_closed(model, storage):
    graphs = [chatkeep.create_graph(model, **storage) for _ in range(120)]
    for n, graph in enumerate(graphs):
        graph.invoke("hi", thread_id=n)
    for graph in graphs[1:]:
        graph.close()
        graph.close()
    with graphs[0] as last:
        assert len(last.memory.threads()) == 120


@every_database
def test_more_turns_at_once_than_there_are_descriptors(storage):
    code = """
        import asyncio, resource, sys, chatkeep
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
        memory, everyone = chatkeep.Memory(sys.argv[1]), asyncio.Barrier(1200)

        async def take_turn(n):
            async with memory.turn(n) as turn:
                await everyone.wait()
                await turn.acommit(["hi", ("ai", "Hello.")])

        async def main():
            await asyncio.gather(*map(take_turn, range(1200)))

        asyncio.run(main())
        print(len(memory.threads()))
    """
    assert output_of(python(code, storage["db"])) == "1200\n"


@every_database
async def test_a_huge_message_is_indexed_in_small_steps_off_the_event_loop(graph, monkeypatch):
    text = "".join(map(chr, random.Random(0).choices(range(0x4E00, 0x5A00), k=60_000)))
    steps, postings = [], index._postings

    def counted(*arguments):
        found = postings(*arguments)
        steps.append((len(found), threading.current_thread() is threading.main_thread()))
        return found

    monkeypatch.setattr(index, "_postings", counted)
    await graph.ainvoke(f"{text}。 Zanzibar", thread_id="t")
    await asyncio.to_thread(graph.memory.catch_up)
    assert max(size for size, _ in steps) < 41_000 < sum(size for size, _ in steps) / 2
    assert not any(on_the_loop for _, on_the_loop in steps)
    assert texts(graph.memory.search("Zanzibar", "t")) == [f"{text}。 Zanzibar"]


@on_sqlite
def test_a_turn_reads_few_of_a_threads_documents_and_photos(graph, model, monkeypatch):
    photo = image("A" * 40_000)
    for n in range(150):
        graph.memory.append("t", [f"Pottery n{n}n. " + "word " * 5000 * (n < 60), ("ai", "Read.")])
        graph.memory.append("t", [("user", [{"type": "text", "text": "Pottery"}, photo])])
    large, stored = [], archive.Stored

    def counted(*row):
        large.extend(row[:1] * (len(row[-1]) > 20_000))
        return stored(*row)

    monkeypatch.setattr(archive, "Stored", counted)
    with graph.memory.turn("t") as turn:
        assert "n7n" in flat(turn.request(["What about pottery n7n?"]))
    assert len(large) <= 30
