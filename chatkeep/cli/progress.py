"""Showing the library's long work, which it reports in its log."""

import logging
import sys


class ProgressLine(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if isinstance(record.args, tuple):
            done, total = record.args
            rewrites = sys.stderr.isatty() and done != total
            print(record.getMessage(), end="\r" if rewrites else "\n", file=sys.stderr, flush=True)


def show_progress() -> None:
    progress = logging.getLogger("chatkeep.progress")
    progress.setLevel(logging.INFO)
    progress.addHandler(ProgressLine(logging.INFO))
