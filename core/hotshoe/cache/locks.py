"""Locks striped by key, between threads and between processes.

They only save work: entries are safe to write without one. So a lock that cannot be had, or that
a stopped process holds for too long, is done without.
"""

from __future__ import annotations

import fcntl
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

_PATIENCE_SECONDS = 300
_POLL_SECONDS = 0.005

# Each kind has stripes of its own, since one who holds a plan's lock may go on to compile code.
_stripes: dict[str, threading.Lock] = {}


def _await_file_lock(descriptor: int) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        except BlockingIOError:
            time.sleep(_POLL_SECONDS)


@contextmanager
def locked(folder: str | None, kind: str, key: bytes) -> Iterator[None]:
    """The system releases a file lock when its holder dies."""
    stripe = f"{kind}-{key[0]:02x}"
    with _stripes.setdefault(stripe, threading.Lock()), ExitStack() as held:
        if folder:
            with suppress(OSError):
                path = os.path.join(folder, f"{stripe}.lock")
                descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
                held.callback(os.close, descriptor)
                _await_file_lock(descriptor)
        yield
