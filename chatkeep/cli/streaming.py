"""Showing a reply as it arrives."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner

from chatkeep.cli.text import plain
from chatkeep.cli.views import console, markdown

_BLOCK_END = re.compile(r"\n\n+(?=\S)")
_FENCE = re.compile(r"^\s*(```|~~~)", re.MULTILINE)


@contextmanager
def showing_reply() -> Iterator[Callable[[str], None]]:
    if not console.is_terminal:
        try:
            yield lambda piece: print(plain(piece), end="", flush=True)
        finally:
            print(flush=True)
        return
    reply = _LiveReply()
    try:
        live = Live(
            console=console, get_renderable=reply.tail, transient=True, refresh_per_second=12
        )
        with _without_echo(), live:
            yield reply.add
    finally:
        reply.settle(len(reply.pending))


@contextmanager
def _without_echo() -> Iterator[None]:
    """An Enter that is typed ahead would move the cursor, and the reply would be drawn twice."""
    if sys.platform == "win32" or not sys.stdin.isatty():  # Windows echoes only while reading.
        yield
        return
    import termios

    usual, quiet = termios.tcgetattr(sys.stdin), termios.tcgetattr(sys.stdin)
    quiet[3] &= ~termios.ECHO
    termios.tcsetattr(sys.stdin, termios.TCSANOW, quiet)
    try:
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSANOW, usual)


class _LiveReply:
    """Finished paragraphs are printed for good: only what fits the screen can be redrawn."""

    def __init__(self) -> None:
        self.pending = ""
        self._spinner = Spinner("dots", style="dim")

    def add(self, piece: str) -> None:
        self.pending += piece
        ends = (match.end() for match in _BLOCK_END.finditer(self.pending))
        outside_code = [end for end in ends if len(_FENCE.findall(self.pending[:end])) % 2 == 0]
        if outside_code:
            self.settle(outside_code[-1])

    def settle(self, length: int) -> None:
        done, self.pending = self.pending[:length], self.pending[length:]
        if done.strip():
            console.print(markdown(done), "")

    def tail(self) -> RenderableType:
        return (
            Group(markdown(self.pending), self._spinner) if self.pending.strip() else self._spinner
        )
