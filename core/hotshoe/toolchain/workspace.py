"""A process group and a temporary folder that cannot outlive this process, even if it is killed."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from subprocess import Popen

# A watchdog process leads the group. It waits for a line on its input, or for the end of file that
# this process's death gives. A dying compiler may still add a file, so the removal is tried twice.
_WATCHDOG = """
trap '' HUP INT TERM
read -r line
kill -TERM 0
[ -z "$1" ] || command -p rm -rf -- "$1" || { command -p sleep 1; command -p rm -rf -- "$1"; }
kill -KILL 0
"""

_open: set[Workspace] = set()

_BACKGROUND_NICENESS = 10


class Cancellation:
    """Lets another thread end a build, by closing its workspaces."""

    current: ContextVar[Cancellation | None] = ContextVar("cancellation", default=None)

    def __init__(self) -> None:
        self.is_requested = False

    def request(self) -> None:
        self.is_requested = True
        for workspace in list(_open):
            if workspace.cancellation is self:
                workspace.close()


class Workspace:
    """With a `prefix` it has a folder in TMPDIR. Its methods raise OSError."""

    def __init__(self, prefix: str = "") -> None:
        import subprocess
        import tempfile

        name = prefix + os.urandom(8).hex()
        self.folder = os.path.join(tempfile.gettempdir(), name) if prefix else ""
        self.cancellation = Cancellation.current.get()
        self._lock = threading.Lock()
        # The watchdog starts first, so the folder never exists without it.
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "hotshoe-watchdog", self.folder],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        try:
            with self._lock:
                _open.add(self)
                if self.folder:
                    os.mkdir(self.folder, 0o700)
        except BaseException:
            self.close()
            raise

    def start(self, arguments: Sequence[str]) -> Popen[bytes]:
        """Starts a program in the group and the folder, with all its output on one pipe."""
        import subprocess

        # The compiler's own temporary files go in the folder too. But sccache starts a server,
        # which would go on using that folder after it is gone.
        has_own_files = self.folder and "sccache" not in os.path.realpath(arguments[0])
        with self._lock:
            if self not in _open or (self.cancellation and self.cancellation.is_requested):
                raise InterruptedError(0, "the build was cancelled")
            program = subprocess.Popen(
                arguments,
                cwd=self.folder or None,
                env={**os.environ, "TMPDIR": self.folder} if has_own_files else None,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                process_group=self._watchdog.pid,
            )
            if self.cancellation:
                # A background build would otherwise take a core from the calls that it is to help.
                with suppress(OSError):
                    os.setpriority(os.PRIO_PGRP, self._watchdog.pid, _BACKGROUND_NICENESS)
            return program

    def close(self) -> None:
        """Ends the group's programs and removes the folder. Any thread may call it."""
        with self._lock:
            if self in _open:
                _open.remove(self)
                self._watchdog.communicate(b"\n")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _disown() -> None:
    """A forked child must not keep the parent's watchdogs waiting, nor set them off."""
    for workspace in _open:
        workspace._lock = threading.Lock()
        if pipe := workspace._watchdog.stdin:
            with suppress(OSError):
                pipe.close()
    _open.clear()


os.register_at_fork(after_in_child=_disown)
