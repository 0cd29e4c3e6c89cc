"""The parent's end of a child process."""

from __future__ import annotations

import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any

# The child is a new interpreter, since multiprocessing would run the caller's script again.
_PROGRAM = (
    "import sys; descriptor, lifetime, *sys.path[:] = sys.argv[1:]; "
    "from hotshoe.comparing.child import serve; serve(int(descriptor), float(lifetime))"
)
_GRACE_SECONDS = 5
_TAIL_BYTES = 300


class ChildLostError(Exception):
    """The child crashed, or could not start. The message goes after a backend's name."""


class ChildTimeoutError(ChildLostError):
    """The child did not answer in time."""


class Child:
    """Each wait takes a deadline on the clock of `time.monotonic`."""

    def __init__(self, deadline: float) -> None:
        if not sys.executable or getattr(sys, "frozen", False):
            raise ChildLostError("could not be tried: this program has no Python to start")
        lifetime = max(deadline - time.monotonic(), 0) + _GRACE_SECONDS
        # The child has the same working directory, so relative paths keep their meaning.
        paths = [path or os.curdir for path in sys.path if isinstance(path, str)]
        try:
            with ExitStack() as opened:
                self._channel, far_end = socket.socketpair()
                opened.enter_context(self._channel)
                self._incoming = opened.enter_context(self._channel.makefile("rb"))
                self._stderr: IO[bytes] | None = None
                with suppress(OSError):
                    self._stderr = opened.enter_context(tempfile.TemporaryFile())
                with far_end:
                    arguments = [str(far_end.fileno()), str(lifetime), *paths]
                    self._process = subprocess.Popen(
                        [sys.executable, "-P", "-c", _PROGRAM, *arguments],
                        stdin=subprocess.DEVNULL,
                        stdout=subprocess.DEVNULL,
                        stderr=self._stderr or subprocess.DEVNULL,
                        pass_fds=[far_end.fileno()],
                        start_new_session=True,
                    )
                self._opened = opened.pop_all()
        except OSError as error:
            raise ChildLostError(f"could not be tried: no process starts ({error})") from None

    def send(self, message: object, deadline: float) -> None:
        with self._until(deadline):
            self._channel.sendall(pickle.dumps(message))

    def receive(self, deadline: float) -> Any:
        """Raises the exception that the child sent, if it sent one."""
        with self._until(deadline):
            reply = pickle.load(self._incoming)
        if isinstance(reply, Exception):
            raise reply
        return reply

    @contextmanager
    def _until(self, deadline: float) -> Iterator[None]:
        self._channel.settimeout(max(deadline - time.monotonic(), 0.001))
        try:
            yield
        except TimeoutError:
            raise ChildTimeoutError from None
        except (OSError, EOFError, pickle.UnpicklingError):
            raise ChildLostError(self._how_it_ended()) from None

    def _how_it_ended(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self._kill()
        status = self._process.returncode
        how = f"status {status}" if status >= 0 else signal.strsignal(-status)
        tail = ""
        if self._stderr:
            self._stderr.seek(max(os.fstat(self._stderr.fileno()).st_size - _TAIL_BYTES, 0))
            tail = self._stderr.read().decode(errors="replace").strip().rpartition("\n")[2]
        return f"crashed ({how}): {tail}" if tail else f"crashed ({how})"

    def _kill(self) -> None:
        if self._process.poll() is None:
            with suppress(OSError):
                # The whole process group is killed, since the child may have started a compiler.
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def close(self) -> None:
        self._kill()
        self._opened.close()
