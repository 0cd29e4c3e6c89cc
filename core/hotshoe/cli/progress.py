"""Shows the log on standard error: warnings, and what is taking time, such as a compiler."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from hotshoe.report import printable

_PROGRESS_LOGGERS = ("hotshoe.toolchain", "hotshoe.comparing", "hotshoe.testing", "hotshoe.hub")
_PAUSE_SECONDS = 2
_CLEAR_LINE = "\r\x1b[K"


class _Progress(logging.Handler):
    """Overwrites a record marked `is_unfinished` on a terminal, and rate-limits it elsewhere."""

    is_line_open = False
    last_shown = 0.0

    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage()
        if record.levelno < logging.WARNING and record.name in _PROGRESS_LOGGERS:
            return message
        part = record.name.removeprefix("hotshoe").lstrip(".")
        return ": ".join(filter(None, (record.levelname.lower(), part, message)))

    def emit(self, record: logging.LogRecord) -> None:
        is_unfinished, is_terminal = getattr(record, "is_unfinished", False), sys.stderr.isatty()
        if is_unfinished and not is_terminal and record.created < self.last_shown + _PAUSE_SECONDS:
            return
        self.clear_line()
        self.is_line_open, self.last_shown = is_unfinished and is_terminal, record.created
        ending = "" if self.is_line_open else "\n"
        print(printable(self.format(record)), end=ending, file=sys.stderr, flush=True)

    def clear_line(self) -> None:
        if self.is_line_open:
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)


@contextmanager
def shown(*, is_verbose: bool = False) -> Iterator[None]:
    handler, root = _Progress(), logging.getLogger("hotshoe")
    raised = [root] if is_verbose else map(logging.getLogger, _PROGRESS_LOGGERS)
    levels = {logger: logger.level for logger in raised}
    for logger in levels:
        logger.setLevel(logging.DEBUG if is_verbose else logging.INFO)
    root.addHandler(handler)
    try:
        yield
    finally:
        handler.clear_line()
        root.removeHandler(handler)
        for logger, level in levels.items():
            logger.setLevel(level)
