"""Learning facts about the user, each checked against the user's own words."""

import logging
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage
from langchain_core.runnables import RunnableConfig

from chatkeep.errors import RefusedError
from chatkeep.memory import facts
from chatkeep.memory.facts import Finding, topic_of
from chatkeep.memory.settings import Settings
from chatkeep.models.gauge import ThreadGauge
from chatkeep.models.model import UnusableAnswerError
from chatkeep.models.structured import json_object
from chatkeep.request.quoting import fact_line
from chatkeep.search.terms import comparable, terms
from chatkeep.storage import archive, threads
from chatkeep.storage.database import Database
from chatkeep.storage.records import Fact, Stored

logger = logging.getLogger(__name__)

_INSTRUCTIONS = (
    "List the lasting facts that the user states about themselves, such as name, home, work, "
    "family, health and tastes. Skip questions and requests. Do not answer the messages.\n"
    'Reply in JSON, as {"facts": [{"quote": ..., "key": ..., "value": ...}]}. Copy each quote and '
    "value from the user's words."
)
# Without examples, small models fill the fields with the words that describe them.
_EXAMPLES = [
    HumanMessage("How far away is the moon? Write me a poem about it."),
    AIMessage('{"facts": []}'),
    HumanMessage("Morning! I work as a welder and I have two parrots. Any tips?"),
    AIMessage(
        '{"facts": [{"quote": "I work as a welder", "key": "job", "value": "welder"}, '
        '{"quote": "I have two parrots", "key": "pets", "value": "two parrots"}]}'
    ),
]
_KNOWN = "\nFor a change to one of these, use its key and give the whole new value:\n"
_TEXT = {"type": "string", "maxLength": 200}
_FACT = {"quote": _TEXT, "key": {"type": "string", "maxLength": 40}, "value": _TEXT}
_ITEM = {"type": "object", "properties": _FACT, "required": [*_FACT], "additionalProperties": False}
_SCHEMA = {
    "type": "object",
    "properties": {"facts": {"type": "array", "items": _ITEM, "maxItems": 8}},
    "required": ["facts"],
    "additionalProperties": False,
}
_NOT_FACTS = ("greeting", "question", "reminder", "request", "task", "topic")
_BACKLOG = 600
_LONGEST = 300


class Statement(NamedTuple):
    text: str
    source: Stored


def extract_next(db: Database, settings: Settings, scope: int, config: RunnableConfig) -> bool:
    """Read one request's worth of the scope's unread user messages. False if none was due."""
    thread, model = threads.with_facts_due(db, scope), settings.memory_model
    if thread is None or model is None:
        return False
    branch, cursor = archive.live(thread), thread.notes["extracted"]
    rows = list(islice(archive.read(db, branch, cursor), _BACKLOG))
    reached = rows[-1].seq if len(rows) == _BACKLOG else max(cursor, thread.last_seq)
    inputs = settings.visible_rows([row for row in rows if row.fields["type"] == "human"])
    statements = [Statement(text, row) for row in inputs if (text := row.message().text).strip()]
    found: list[Finding] = []
    if statements:
        known = facts.current(db, branch)
        request, count = _request(model.gauge.of(thread.name), settings.budget, statements, known)
        try:
            answer = model.complete(request, config, thread.name, cap=1000, schema=_SCHEMA)
            found += _checked(answer, statements[:count], known)
        except (RefusedError, UnusableAnswerError) as error:  # Trying again would not help.
            logger.warning("Extraction failed: %s: %s", type(error).__name__, error)
        if count < len(statements):
            reached = statements[count].source.seq - 1
    with db.transaction():
        if threads.advance_notes(db, thread, {"extracted": reached}):
            for finding in found:
                facts.save(db, thread, finding)
    return True


def _request(
    gauge: ThreadGauge, budget: int, statements: Sequence[Statement], known: Sequence[Fact]
) -> tuple[list[BaseMessage], int]:
    """A request with as many statements as fit, and how many that is."""
    counter, room = gauge.counter, gauge.within(budget)
    listed = counter.clip("\n".join(map(fact_line, known)), room // 10, keep_end=True)
    instructions = SystemMessage(_INSTRUCTIONS + (listed and _KNOWN + listed))
    opening = [instructions, *(_EXAMPLES if counter.messages(_EXAMPLES) < room / 6 else ())]
    room = max(room - counter.messages([*opening, HumanMessage("")]), 50)
    texts: list[str] = []
    for statement in statements:
        text = statement.text
        if (size := counter.text(f"{text}\n\n")) > room:
            if texts:
                break
            # What people say of themselves stands around a pasted document, not in it.
            half = room // 2 - 5
            text = f"{counter.clip(text, half)}\n…\n{counter.clip(text, half, keep_end=True)}"
        texts.append(text)
        room -= size
    return [*opening, HumanMessage("\n\n".join(texts))], len(texts)


def _checked(
    answer: str, statements: Sequence[Statement], known: Sequence[Fact]
) -> Iterator[Finding]:
    try:
        items = json_object(answer).get("facts")
    except ValueError:
        return
    for item in items if isinstance(items, list) else ():
        key, value, quote = (_field(item, name) for name in ("key", "value", "quote"))
        if not (key and value and quote) or key.lower() in _NOT_FACTS:
            continue
        wanted = comparable(quote).strip("\"'“”.。")
        source = next((s for s in reversed(statements) if wanted in comparable(s.text)), None)
        if source and wanted and _supports(source.text, wanted, value):
            key = _known_key(key, value, known)
            yield Finding(key, value, quote, source.source)


def _field(item: Any, name: str) -> str:
    value = item.get(name) if isinstance(item, dict) else None
    if isinstance(value, list):
        value = ", ".join(map(str, value))
    text = " ".join(str(value).replace("\0", "").split()) if value is not None else ""
    return text if len(text) <= _LONGEST else ""


def _supports(message: str, quote: str, value: str) -> bool:
    """Small models pin invented values on real quotes, and take questions for statements."""
    said = comparable(message)
    rest = said[said.index(quote) + len(quote) - 1 :]
    if re.match(r"[^.!,;。，]*\?", rest):
        return False
    digits = re.sub(r"\D", "", said)
    numbers_match = all(number in digits for number in re.findall(r"\d{3,}", comparable(value)))
    return numbers_match and (
        comparable(value) in said or bool(set(terms(value)) & set(terms(said)))
    )


def _known_key(key: str, value: str, known: Sequence[Fact]) -> str:
    """The same value under a related key is the same fact, said another way."""
    topic, words = set(topic_of(key).split()), set(terms(value))
    for fact in known:
        related = topic & set(topic_of(fact.key).split())
        if related and words and words == set(terms(fact.value)):
            return fact.key
    return key
