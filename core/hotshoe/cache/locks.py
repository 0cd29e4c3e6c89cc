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

_stripes = [threading.Lock() for _ in range(256)]


def _await_file_lock(descriptor: int) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        except BlockingIOError:
            time.sleep(_POLL_SECONDS)


@contextmanager
def locked(folder: str | None, key: bytes) -> Iterator[None]:
    """The system releases a file lock when its holder dies."""
    with _stripes[key[0]], ExitStack() as held:
        if folder:
            with suppress(OSError):
                path = os.path.join(folder, f"{key[0]:02x}.lock")
                descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
                held.callback(os.close, descriptor)
                _await_file_lock(descriptor)
        yield
