"""Text that is safe to put on a terminal."""

import json
from typing import Any

# Control characters become their pictures, as ␛, so that nothing stored can steer the terminal.
_VISIBLE = {code: 0x2400 + code for code in range(32) if chr(code) not in "\n\t"}
_VISIBLE |= dict.fromkeys(
    [*range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0xD800, 0xE000)], 0xFFFD
)


def plain(text: str) -> str:
    return text.replace("\r\n", "\n").translate(_VISIBLE)


def one_line(text: str, width: int = 200) -> str:
    line = " ".join(plain(text[: width * 4]).split())
    return line if len(line) <= width else f"{line[: width - 1]}…"


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def print_json(value: Any) -> None:
    from pydantic_core import to_jsonable_python

    text = json.dumps(to_jsonable_python(value, fallback=str), ensure_ascii=False, indent=2)
    print(text.translate({code: f"\\u{code:04x}" for code in _VISIBLE if code > 31}))
