"""Several processes take turns on shared threads, amid failures, kills, edits and forgetting.

Every process appends what it tried and what was acknowledged to one journal. At the end the
database is checked against that. The seed fixes each process's choices, but not their interleaving.
"""

import argparse
import asyncio
import json
import logging
import multiprocessing
import random
import re
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress
from pathlib import Path
from statistics import mean

from langchain_core.messages import BaseMessage, HumanMessage
from langchain_core.runnables import RunnableLambda

import chatkeep
from benchmarks.common import Prose, additions, conclude, table
from chatkeep.errors import StaleTurnError
from tests.support.servers import Postgres

WORD = re.compile(r"w\d+z")  # Each turn has one of its own.
THREADS = 200
ACTIONS = {"invoke": 500, "core": 300, "ainvoke": 150, "fail": 15, "cancel": 15, "abandon": 10}
ACTIONS |= {"edit": 9, "forget": 0.8, "wipe": 0.2}


class Journal:
    """What the lines so far imply."""

    def __init__(self, path: Path, whole: bool) -> None:
        self._output, self._input = path.open("ab", buffering=0), path.open("rb")
        self._whole = whole  # A worker keeps only what is forgotten, so that its memory can level.
        self.counts: Counter[str] = Counter()
        self.forgotten: set[str] = set()
        self.never_stored: set[str] = set()
        self.acknowledged: set[str] = set()
        self.may_be_gone: set[str] = set()
        self.sent: defaultdict[str, list[str]] = defaultdict(list)
        self.megabytes: list[float] = []
        self._wiping: Counter[str] = Counter()

    def write(self, event: str, *values: object) -> None:
        self._output.write(json.dumps([event, *values]).encode() + b"\n")

    def follow(self) -> None:
        while (line := self._input.readline()).endswith(b"\n"):
            event, *values = json.loads(line)
            self.counts[event] += 1
            if event in ("forgot", "wiped"):
                self.forgotten.update(values[1:])
            if self._whole:
                self._apply(event, values)
        self._input.seek(-len(line), 1)

    def _apply(self, event: str, values: list) -> None:
        match event, values:
            case "sent", [thread, word]:
                self.sent[thread].append(word)
                self.may_be_gone.update([word] * bool(self._wiping[thread]))
            case "stored", [word]:
                self.acknowledged.add(word)
            case "failed" | "abandoned" | "stale", [word]:
                self.never_stored.add(word)
            case "editing" | "forgetting", [word]:
                self.may_be_gone.add(word)
            case "wiping" | "wiped", [thread, *_]:
                self._wiping[thread] += 1 if event == "wiping" else -1
                self.may_be_gone.update(self.sent[thread])
            case "megabytes", [size]:
                self.megabytes.append(size)


class Worker:
    def __init__(self, db: str, journal: Path, seed: int, life: int) -> None:
        self.journal, self.random = Journal(journal, False), random.Random(f"{seed} {life}")
        self.life, self.prose, self.failing = life, Prose(life), False
        self.runner = asyncio.Runner()
        self.graph = chatkeep.create_graph(
            RunnableLambda(self.reply),
            memory_model=RunnableLambda(self.remember),
            db=db,
            budget=2000,
        )

    def reply(self, request: list[BaseMessage]) -> str:
        words = WORD.findall(" ".join(message.text for message in request))
        if leaked := self.journal.forgotten.intersection(words):
            self.journal.write("leak", *leaked)
        if self.failing:
            raise ConnectionError
        return self.prose()

    def remember(self, request: list[BaseMessage]) -> str:
        """Summaries and facts quote the words, so that forgetting has to reach them."""
        words = WORD.findall(request[-1].text)
        if "lasting facts" in request[0].text:
            learned = [word for word in words if word.endswith("0z")]  # One turn in ten.
            return additions(("hobby", word) for word in learned)
        return " ".join(["About", *words[-8:]])

    def run(self) -> None:
        for n in range(10**7):
            self.journal.follow()
            number = self.random.randrange(THREADS)
            ids = {"thread_id": f"t{number}", "user_id": f"u{number % 50}" if number % 2 else None}
            (action,) = self.random.choices(list(ACTIONS), list(ACTIONS.values()))
            word = f"w{self.life}{n:07}z"
            if action in ("edit", "forget", "wipe"):
                with suppress(StaleTurnError):
                    self.change(action, ids["thread_id"], word)
            else:
                self.journal.write("sent", ids["thread_id"], word)
                self.journal.write(self.turn(action, ids, f"I like {word}. {self.prose()}"), word)
            if self.life == 1 and n % 100 == 0:
                pages = int(Path("/proc/self/statm").read_text().split()[1])
                self.journal.write("megabytes", pages * 4096 / 1e6)

    def turn(self, action: str, ids: dict, text: str) -> str:
        self.failing = action == "fail"
        try:
            if action == "abandon":
                next(self.graph.stream(text, **ids))
                return "abandoned"
            if action == "core":
                with self.graph.memory.turn(**ids) as turn:
                    turn.commit([text, ("ai", self.reply(turn.request([text])))])
            elif action in ("ainvoke", "cancel"):
                patience = self.random.uniform(0, 0.02) if action == "cancel" else None
                self.runner.run(asyncio.wait_for(self.graph.ainvoke(text, **ids), patience))
            else:
                self.graph.invoke(text, **ids)
        except StaleTurnError:
            return "stale"
        except chatkeep.StorageError:
            return "stuck"
        except TimeoutError:
            return "cancelled"  # It is stored if its commit had begun.
        except (ConnectionError, chatkeep.ModelError):
            return "failed"
        return "stored"

    def change(self, action: str, thread: str, word: str) -> None:
        config = {"configurable": {"thread_id": thread}}
        window = self.graph.get_state(config).values.get("messages", [])
        if not (said := [message for message in window if message.type == "human"]):
            return
        words = [WORD.findall(message.text)[0] for message in said]
        if action == "edit":
            self.journal.write("editing", words[-1])
            self.graph.update_state(config, {"messages": [HumanMessage(word, id=said[-1].id)]})
        elif action == "forget":
            self.journal.write("forgetting", words[0])
            self.graph.memory.forget(thread, containing=words[0])
            self.journal.write("forgot", thread, words[0])
        else:
            self.journal.write("wiping", thread)
            self.graph.memory.forget(thread)
            self.journal.write("wiped", thread, *words)


def work(db: str, journal: Path, seed: int, life: int) -> None:
    logging.disable(logging.WARNING)
    Worker(db, journal, seed, life).run()


def soak(db: str, path: Path, turns: int, seed: int) -> Journal:
    """The first worker is never killed, so that its memory can be watched."""
    journal, chance, lives = Journal(path, True), random.Random(seed), iter(range(1, 10**6))

    def start() -> multiprocessing.Process:
        worker = multiprocessing.Process(target=work, args=(db, path, seed, next(lives)))
        worker.start()
        return worker

    Worker(db, path, seed, 0).graph.close()  # So that each fork need not import everything again.
    workers = [start() for _ in range(3)]
    while journal.counts["sent"] < turns and all(worker.is_alive() for worker in workers):
        time.sleep(chance.uniform(5, 15))
        victim = workers.pop(chance.choice([1, 2]))
        victim.kill()
        workers.append(start())
        journal.write("killed")
        journal.follow()
    for worker in workers:
        journal.write("killed" if worker.is_alive() else "crashed")
        worker.kill()
        worker.join()
    journal.follow()
    return journal


def check(db: str, journal: Journal) -> dict[str, int]:
    stored: Counter[str] = Counter()
    with chatkeep.Memory(db, lock_timeout=5) as memory:
        for thread in journal.sent:
            with memory.turn(thread) as turn:  # It raises if the thread is stuck.
                turn.commit(["Still there?", ("ai", "Yes.")])
            stored.update(w for m in memory.history(thread) for w in WORD.findall(m.text))
    files = Path(db).parent.glob("chat.db*") if "://" not in db else ()
    in_bytes = {word for file in files for word in WORD.findall(file.read_text("latin-1"))}
    return {
        "Acknowledged turns lost": len(journal.acknowledged - journal.may_be_gone - set(stored)),
        "Stored twice": sum(count > 1 for count in stored.values()),
        "Failed turns stored": len(journal.never_stored & set(stored)),
        "Stuck, or crashed": journal.counts["stuck"] + journal.counts["crashed"],
        "Requests with forgotten text": journal.counts["leak"],
        "Forgotten, but still stored": len(journal.forgotten & (in_bytes | set(stored))),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", choices=["sqlite", "postgres"])
    arguments, targets = parser.parse_args(), {}
    for backend in [arguments.only] if arguments.only else ["sqlite", "postgres"]:
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            db = str(folder / "chat.db")
            if backend == "postgres":
                db = stack.enter_context(Postgres()).new_database()
            journal = soak(db, folder / "journal", arguments.turns, arguments.seed)
            faults = check(db, journal)
        sizes, fifth = journal.megabytes, len(journal.megabytes) // 5
        levels = [round(mean(sizes[n * fifth : (n + 1) * fifth])) for n in range(5)]
        rows = [*journal.counts.items(), *faults.items(), ("MB, by fifths of the run", levels)]
        table((backend, ""), rows)
        targets[f"{backend}: no fault"] = not any(faults.values())
        targets[f"{backend}: the last fifth adds at most 2% of memory"] = (
            levels[4] <= 1.02 * levels[3]
        )
    conclude(targets)


if __name__ == "__main__":
    main()
