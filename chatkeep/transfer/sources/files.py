"""JSON and JSON Lines files, alone or in folders."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ijson

from chatkeep.transfer.decoding import ID_KEYS
from chatkeep.transfer.sources.options import SourceOptions
from chatkeep.transfer.spool import SourceError, Spool

_LINE_SUFFIXES = (".jsonl", ".ndjson")
_CLUTTER = (
    ".DS_Store",
    "._*",
    ".git",
    ".gitkeep",
    ".gitignore",
    "__MACOSX",
    "Thumbs.db",
    "desktop.ini",
)
_HEADER_KEYS = (*ID_KEYS, "user_id", "chatkeep")
_CUT_OFF = "It is cut off, as if only half written. Restore it, or close its JSON by hand."
_FIRST_LINE = 4_000_000


def read(source: Path, spool: Spool, options: SourceOptions) -> None:
    root = source if source.is_dir() else source.parent
    for path in _files(source, spool):
        name = path.relative_to(root)
        known = name.suffix.lower() in (".json", *_LINE_SUFFIXES)
        with spool.reading(str(path)):
            try:
                with path.open("rb") as file:
                    encoding = options.encoding or json.detect_encoding(file.read(4))
                _File(
                    path, (name.with_suffix("") if known else name).as_posix(), encoding, spool
                ).read()
            except UnicodeError as error:
                if "unexpected end" in str(error):
                    raise SourceError(_CUT_OFF) from None
                raise SourceError(
                    f"It is not {encoding} text. Import this file alone with --encoding and the "
                    "code page that it was saved in, such as gbk, big5 or cp1252."
                ) from None
            except ijson.JSONError as error:
                raise SourceError(_diagnosis(error)) from None
            except OSError as error:
                raise SourceError(f"It cannot be read: {error.strerror}.") from None


def _files(path: Path, spool: Spool) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    try:
        children = sorted(path.iterdir())
    except OSError as error:
        spool.refuse(str(path), f"It cannot be read: {error.strerror}.")
        return
    for child in children:
        is_our_markdown = child.suffix == ".md" and child.with_suffix(".json").exists()
        if is_our_markdown or any(fnmatch(child.name, pattern) for pattern in _CLUTTER):
            continue
        if child.is_file() or (child.is_dir() and not child.is_symlink()):
            yield from _files(child, spool)


def _diagnosis(error: Exception) -> str:
    detail = error.args[0]
    cause = (detail.decode(errors="replace") if isinstance(detail, bytes) else detail).splitlines()[
        0
    ]
    if "premature EOF" in cause:
        return _CUT_OFF
    return f"It is not valid JSON ({cause.rstrip('.')}). Repair it and import it again."


@dataclass
class _File:
    path: Path
    name: str  # The id of a history that states none.
    encoding: str
    spool: Spool

    def read(self) -> None:
        with self.path.open(encoding=self.encoding) as file:
            lines = filter(None, map(str.strip, iter(lambda: file.readline(_FIRST_LINE), "")))
            first, more = next(lines, ""), next(lines, "")
        if not first:
            raise SourceError("It is empty, so its history was never saved. Restore or remove it.")
        named_as_lines = self.path.suffix.lower() in _LINE_SUFFIXES and not first.startswith("[")
        if named_as_lines or (more and _is_json(first)):
            self._read_lines()
        elif first.startswith("{"):
            self._read_object()
        elif first.startswith("["):
            count = 0
            for count, item in enumerate(self._parse(ijson.items, "item"), 1):
                self._add(item, "item", count)
            if not count:
                self.spool.history(self.name)
        else:
            raise SourceError("It is not JSON. Move it away, or import it alone if it is SQLite.")

    def _parse(self, parser: Any, prefix: str) -> Iterator[Any]:
        with self.path.open(encoding=self.encoding) as file:
            as_utf8 = SimpleNamespace(read=lambda size: file.read(size).encode())
            yield from parser(as_utf8, prefix)

    def _read_lines(self) -> None:
        with self.path.open(encoding=self.encoding) as file:
            for number, line in enumerate(file, 1):
                try:
                    if line.strip():
                        self._add(json.loads(line), "line", number)
                except json.JSONDecodeError as error:
                    cause = f"Skipped: it is not valid JSON ({error.msg})."
                    self.spool.refuse(f"{self.path}, line {number}", cause)

    def _read_object(self) -> None:
        """One conversation, one message, or a dict of histories by id."""
        header = {key: found for key in _HEADER_KEYS for found in self._parse(ijson.items, key)}
        if self._add_history(header, self.name, self._parse(ijson.items, "messages.item")):
            return
        rest = {}
        for key, value in self._parse(ijson.kvitems, ""):
            messages = value.get("messages") if isinstance(value, dict) else value
            if key == "messages" and value == []:
                self.spool.history(_stated_id(header, self.name), header)
                return
            if isinstance(messages, list) and key not in ("content", "tool_calls"):
                self.spool.history(key)
                self._add_history({}, key, messages)
            else:
                rest[key] = value
        if rest:
            self._add(rest, "item", 1)

    def _add(self, item: Any, unit: str, number: int) -> None:
        fields = item if isinstance(item, dict) else {}
        messages = fields.get("messages", item)
        if isinstance(messages, list):
            header = {key: fields[key] for key in _HEADER_KEYS if key in fields}
            own = str(fields.get("id") or f"{self.name}/{number}")
            self._add_history(header, own, messages, f"{unit} {number}, ")
        else:
            name = _stated_id(fields, self.name)
            self.spool.add(
                name, f"{unit} {number}", json.dumps(item) if isinstance(item, str) else item
            )

    def _add_history(
        self, header: dict[str, Any], name: str, messages: Any, where: str = ""
    ) -> int:
        name, count = _stated_id(header, name), 0
        for count, message in enumerate(messages, 1):
            self.spool.add(name, f"{where}message {count}", message)
        if count:
            self.spool.history(name, header)
        return count


def _stated_id(fields: dict[str, Any], default: str) -> str:
    return next((str(fields[key]) for key in ID_KEYS if fields.get(key) is not None), default)


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True
