"""Keeps the line that the SDK prints for each function that it loads out of standard error."""

from __future__ import annotations

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_STDERR = 2
_LOAD_LINE = re.compile(rb"ODIE \[default\]: Loading function '\w+'\n")


@contextmanager
def without_load_line() -> Iterator[None]:
    """Holds back what is written to standard error, and then passes on all but that line.

    It does nothing beside other Python threads: a program that one of them started meanwhile would
    inherit the diverted descriptor, and lose its output for good.
    """
    if len(sys._current_frames()) > 1 or sys.__stderr__ is None or sys.__stderr__.closed:
        yield
        return
    with tempfile.TemporaryFile() as held, open(os.dup(_STDERR), "wb", buffering=0) as original:
        try:
            os.dup2(held.fileno(), _STDERR)
            yield
        finally:
            os.dup2(original.fileno(), _STDERR)
            held.seek(0)
            with suppress(OSError):
                original.write(_LOAD_LINE.sub(b"", held.read()))
