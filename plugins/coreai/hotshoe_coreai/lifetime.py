"""When the SDK may be entered: not in a forked child, and not while the interpreter shuts down."""

from __future__ import annotations

import atexit
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from hotshoe import BackendUnavailableError

_changed = threading.Condition()
_callers = 0
_started_in: int | None = None
_exiting_thread: int | None = None


def refuse_if_forked() -> None:
    # libdispatch would queue the child's work for threads that only the parent has.
    if _started_in not in (None, os.getpid()):
        raise BackendUnavailableError(
            "Core AI's threads do not survive a fork, and this process was forked from one that "
            "had used it",
            hint="fork before the first load, or use the 'spawn' start method",
        )


@contextmanager
def inside_sdk() -> Iterator[None]:
    """The interpreter's exit waits for this block."""
    global _callers, _started_in
    refuse_if_forked()
    _started_in = os.getpid()
    with _changed:
        if _exiting_thread == threading.get_ident():
            raise BackendUnavailableError("Core AI cannot run while the interpreter shuts down")
        # Only a daemon thread can wait here, and Python is about to stop it anyway.
        _changed.wait_for(lambda: _exiting_thread is None)
        _callers += 1
    try:
        yield
    finally:
        with _changed:
            _callers -= 1
            _changed.notify_all()


class _LastAtExit:
    """Waits for daemon threads to leave the SDK, which aborts if Python stops a thread in it.

    Any exit handler may still run a model, or join a thread that does. So the work is left to
    `__del__`: `atexit` drops its handlers once all have run, and before threads are stopped.
    """

    is_due = False

    def arm(self) -> None:
        self.is_due = True

    def __del__(self) -> None:
        global _exiting_thread
        if self.is_due and _started_in in (None, os.getpid()):
            with _changed:
                _exiting_thread = threading.get_ident()
                _changed.wait_for(lambda: not _callers)


atexit.register(_LastAtExit().arm)
