"""Runs a plugin's code in a child process, where a crash or a hang is only a result."""

from __future__ import annotations

import faulthandler
import importlib
import json
import math
import os
import selectors
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import IO, Any

from hotshoe.errors import HotshoeError, OptionError

Message = dict[str, Any]
Send = Callable[[Message], None]

_START = (
    "import json, sys; request = json.loads(sys.argv[1]); sys.path[:] = request['path'];"
    f"from {__name__} import serve; serve(request)"
)
_STARTUP_SECONDS = 60
_MAX_OUTPUT_BYTES = 4000


class ChildLostError(HotshoeError):
    """The child crashed, hung, or left before its work was done."""

    def __init__(self, how: str, has_hung: bool, output: str) -> None:
        super().__init__(how)
        self.has_hung, self.output = has_hung, output


def serve(request: Mapping[str, Any]) -> None:
    """Runs in the child. Messages have their own pipe, since a vendor's library may print."""
    faulthandler.enable()
    os.set_inheritable(request["pipe"], False)
    pipe = os.fdopen(request["pipe"], "w")

    def send(message: Message | None) -> None:
        # If the parent is killed, this ends a child that hangs.
        signal.alarm(math.ceil(request["timeout"]) + _STARTUP_SECONDS)
        print(json.dumps(message), file=pipe, flush=True)

    work = getattr(importlib.import_module(request["module"]), request["function"])
    send({})
    work(send, **request["arguments"])
    send(None)


def _lines(pipe: int, child: subprocess.Popen[bytes], timeout: float) -> Iterator[bytes]:
    """Yields the pipe's lines until the child ends, even if a grandchild holds the pipe open."""
    pending, interval, remaining = b"", 0.1, max(timeout, _STARTUP_SECONDS)
    with selectors.DefaultSelector() as selector:
        selector.register(pipe, selectors.EVENT_READ)
        while remaining > 0:
            has_ended = child.poll() is not None
            if not selector.select(0 if has_ended else interval):
                if has_ended:
                    return
                remaining -= interval
            elif data := os.read(pipe, 1 << 16):
                *lines, pending = (pending + data).split(b"\n")
                remaining = timeout
                yield from lines
            else:
                return
    raise subprocess.TimeoutExpired(child.args, timeout)


def _tail(output: IO[bytes]) -> str:
    output.seek(max(0, output.seek(0, os.SEEK_END) - _MAX_OUTPUT_BYTES))
    return output.read().decode(errors="replace").partition("\nExtension modules:")[0].strip()


def _describe_exit(status: int) -> str:
    if status >= 0:
        return f"ended the process with status {status}"
    return f"crashed ({signal.strsignal(-status) or f'signal {-status}'})"


def in_child(
    work: Callable[..., None],
    arguments: Mapping[str, Any],
    timeout: float,
    environment: Mapping[str, str] | None = None,
) -> Iterator[Message]:
    """Yields what `work(send, **arguments)` sends, waiting `timeout` seconds for each message."""
    if not 0 < timeout < 1e6:
        raise OptionError(f"timeout must be a positive number of seconds, not {timeout!r}")
    reading, writing = os.pipe()
    request = {
        "path": [*map(str, sys.path)],
        "module": work.__module__,
        "function": work.__name__,
        "arguments": arguments,
        "pipe": writing,
        "timeout": timeout,
    }
    with tempfile.TemporaryFile() as output, open(reading, "rb"):
        with open(writing, "wb"):
            child = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, json.dumps(request)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[writing],
                env={**os.environ, **(environment or {})},
                start_new_session=True,
            )
        try:
            is_done = False
            for message in map(json.loads, _lines(reading, child, timeout)):
                is_done = message is None
                if message:
                    yield message
            if (status := child.wait(timeout)) or not is_done:
                raise ChildLostError(_describe_exit(status), False, _tail(output))
        except subprocess.TimeoutExpired:
            raise ChildLostError(f"hung for {timeout:g} s", True, _tail(output)) from None
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
