"""Says on standard error what is taking time, such as a compiler."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from hotshoe.report import printable

_LOGGERS = ("hotshoe.toolchain", "hotshoe.comparing")
_CLEAR_LINE = "\r\x1b[K"


class _Progress(logging.Handler):
    """On a terminal, a record that more will follow is overwritten by the next."""

    is_line_open = False

    def emit(self, record: logging.LogRecord) -> None:
        self.clear_line()
        self.is_line_open = getattr(record, "is_unfinished", False) and sys.stderr.isatty()
        ending = "" if self.is_line_open else "\n"
        print(printable(record.getMessage()), end=ending, file=sys.stderr, flush=True)

    def clear_line(self) -> None:
        if self.is_line_open:
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)


@contextmanager
def shown() -> Iterator[None]:
    handler = _Progress()
    loggers = {logger: logger.level for logger in map(logging.getLogger, _LOGGERS)}
    for logger in loggers:
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
    try:
        yield
    finally:
        handler.clear_line()
        for logger, level in loggers.items():
            logger.setLevel(level)
            logger.removeHandler(handler)
