"""One JSON or JSON Lines file: messages, conversations, or a dict of histories by id."""

import json
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from chatkeep.transfer.decoding import ID_KEYS, is_pair, looks_like_message
from chatkeep.transfer.sources import apps
from chatkeep.transfer.sources.json_stream import CUT_OFF, JsonStream
from chatkeep.transfer.sources.options import SourceOptions
from chatkeep.transfer.spool import SourceError, Spool
from chatkeep.transfer.times import TIME_KEYS

File = Path | zipfile.Path

LINE_SUFFIXES = (".jsonl", ".ndjson")

_HEADER_KEYS = (*ID_KEYS, *TIME_KEYS, "user_id", "title", "chatkeep")
_ONE_ITEM_KEYS = {"mapping", "chat_messages", "chat", "history", "conversations", "content", "role"}
_FIRST_LINE = 4_000_000


class JsonFile:
    def __init__(self, path: File, name: str, spool: Spool, options: SourceOptions) -> None:
        """`name` is the id of a history that states none."""
        self._path, self._name, self._spool = path, name, spool
        with path.open("rb") as file:
            self._encoding = options.encoding or json.detect_encoding(file.read(4))

    def read(self) -> None:
        with self._open() as file:
            lines = filter(None, map(str.strip, iter(lambda: file.readline(_FIRST_LINE), "")))
            first, more = next(lines, ""), next(lines, "")
        if not first:
            raise SourceError("It is empty, so its history was never saved. Restore or remove it.")
        named_as_lines = self._path.suffix.lower() in LINE_SUFFIXES and not first.startswith("[")
        if named_as_lines or (more and _is_json(first)):
            self._read_lines()
        elif first.startswith("{"):
            self._read_object()
        elif first.startswith("["):
            with self._stream() as stream:
                if not self._add_all(stream.items(), self._name):
                    self._spool.history(self._name)
        else:
            raise SourceError("It is not JSON. Move it away, or import it alone if it is SQLite.")

    @contextmanager
    def _open(self) -> Iterator[IO[str]]:
        try:
            with self._path.open("r", encoding=self._encoding) as file:
                yield file
        except UnicodeError as error:
            if "unexpected end" in str(error):
                raise SourceError(CUT_OFF) from None
            raise SourceError(
                f"It is not {self._encoding} text. Import this file alone with --encoding and the "
                "code page that it was saved in, such as gbk, big5 or cp1252."
            ) from None

    @contextmanager
    def _stream(self) -> Iterator[JsonStream]:
        with self._open() as file:
            yield (stream := JsonStream(file))
            if stream.peek():
                raise SourceError("It is not valid JSON (more follows its end). Repair it.")

    def _read_lines(self) -> None:
        with self._open() as file:
            for number, line in enumerate(file, 1):
                try:
                    if line.strip():
                        self._add(json.loads(line), self._name, f"line {number}", number)
                except (ValueError, RecursionError) as error:
                    cause = getattr(error, "msg", "too deep or too large")
                    where = f"{self._path}, line {number}"
                    self._spool.refuse(where, f"Skipped: it is not valid JSON ({cause}).")

    def _read_object(self) -> None:
        """The keys decide what it is, and may follow the messages, so it is read twice."""
        header: dict[str, Any] = {}
        keys: set[str] = set()
        with self._stream() as stream:
            for key in stream.members():
                is_list = stream.peek() == "["
                value = sum(1 for _ in stream.items()) if is_list else stream.value()
                header |= {key: value} if key in _HEADER_KEYS and not is_list else {}
                keys |= {key} if is_list or key != "messages" else set()
        with self._stream() as stream:
            if keys & _ONE_ITEM_KEYS and ("messages" not in keys or "history" in keys):
                whole = stream.value()
                if _is_conversation(whole) or looks_like_message(whole):
                    self._add(whole, self._name, "item 1")
                else:
                    self._add_histories(whole.items())
            elif "messages" in keys:
                for key in stream.members():
                    if key == "messages":
                        self._add_history(header, self._name, stream.items())
                    else:
                        stream.value()
            else:
                self._add_histories((key, stream.value()) for key in stream.members())

    def _add_histories(self, entries: Iterable[tuple[str, Any]]) -> None:
        rest = {}
        for key, value in entries:
            if isinstance(value, list):
                if not self._add_all(value, key):
                    self._spool.history(key)
            elif _is_conversation(value):
                self._add(value, key, f"history {key!r}")
            else:
                rest[key] = value
        if rest:
            self._add(rest, self._name, "item 1")

    def _add_all(self, items: Iterable[Any], name: str) -> int:
        count = 0
        for count, item in enumerate(items, 1):
            self._add(item, name, f"item {count}", count)
        return count

    def _add(self, item: Any, name: str, place: str, number: int | None = None) -> None:
        """`item` is a message or a conversation. One of several gets its `number` in its id."""
        fields = item if isinstance(item, dict) else {}
        own = name if number is None else str(fields.get("id") or f"{name}/{number}")
        if reader := apps.reader_for(item):
            try:
                stated, title, records = reader(item)
            except (KeyError, TypeError, AttributeError) as error:
                cause = f"Skipped: it is not laid out as that app's exports are ({error!r:.80})."
                self._spool.refuse(f"{self._path}, {place}", cause)
                return
            if records:
                self._add_history({"title": title}, str(stated or own), records, f"{place}, ")
        elif isinstance(messages := fields.get("messages", item), list) and not is_pair(item):
            if messages or number is None:
                header = {key: fields[key] for key in _HEADER_KEYS if key in fields}
                self._add_history(header, own, messages, f"{place}, ")
        else:
            record = json.dumps(item) if isinstance(item, str) else item
            self._spool.add(_stated_id(fields, name), place, record)

    def _add_history(
        self, header: dict[str, Any], name: str, messages: Iterable[Any], where: str = ""
    ) -> None:
        name = _stated_id(header, name)
        time = next(filter(None, map(header.get, TIME_KEYS)), None)
        self._spool.history(name, header)
        for count, message in enumerate(messages, 1):
            self._spool.add(name, f"{where}message {count}", message, time)


def _is_conversation(value: Any) -> bool:
    has_messages = isinstance(value, dict) and isinstance(value.get("messages"), list)
    return has_messages or apps.reader_for(value) is not None


def _stated_id(fields: dict[str, Any], default: str) -> str:
    return next((str(fields[key]) for key in ID_KEYS if fields.get(key) is not None), default)


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True
