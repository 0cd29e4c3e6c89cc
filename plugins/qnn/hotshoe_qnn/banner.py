"""Keeps the line that HTP's library prints as it loads out of standard output."""

from __future__ import annotations

import ctypes
import logging
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_BANNER = re.compile(rb" # LIBNATIVE:[^\n]*\n?")


@contextmanager
def banner_logged() -> Iterator[None]:
    """Swaps C's `stdout` stream, as glibc allows, and then passes on all but the banner.

    Descriptor 1 is left alone, so Python's own output and that of child processes never notice.
    """
    libc = ctypes.CDLL(None)
    libc.fdopen.restype = ctypes.c_void_p
    stdout = ctypes.c_void_p.in_dll(libc, "stdout")
    original = ctypes.c_void_p(stdout.value)
    with tempfile.TemporaryFile() as capture:
        descriptor = os.dup(capture.fileno())
        stand_in = ctypes.c_void_p(libc.fdopen(descriptor, b"a"))
        if not stand_in:
            raise MemoryError("there is no memory for a stream")
        stdout.value = stand_in.value
        try:
            yield
        finally:
            stdout.value = original.value
            libc.fflush(stand_in)
            # The vendor's C++ library may have kept the stream, so it stays open, on stderr.
            with suppress(OSError):
                os.dup2(2, descriptor, inheritable=False)
            capture.seek(0)
            printed = capture.read()
            rest = _BANNER.sub(b"", printed)
            libc.fwrite(rest, ctypes.c_size_t(1), ctypes.c_size_t(len(rest)), original)
    for line in _BANNER.findall(printed):
        logging.getLogger("hotshoe.qnn").debug("%s", line.decode(errors="replace").strip())
