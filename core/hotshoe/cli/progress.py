"""Says on standard error what is taking time, such as a compiler."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from hotshoe.report import printable

_LOGGERS = ("hotshoe.toolchain", "hotshoe.comparing", "hotshoe.testing")
_PAUSE_SECONDS = 2
_CLEAR_LINE = "\r\x1b[K"


class _Progress(logging.Handler):
    """A record that more will follow is overwritten on a terminal, and thinned out elsewhere."""

    is_line_open = False
    last_shown = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        is_unfinished, is_terminal = getattr(record, "is_unfinished", False), sys.stderr.isatty()
        if is_unfinished and not is_terminal and record.created < self.last_shown + _PAUSE_SECONDS:
            return
        self.clear_line()
        self.is_line_open, self.last_shown = is_unfinished and is_terminal, record.created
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
