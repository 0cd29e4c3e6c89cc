"""Runs one of the SDK's coroutines on the calling thread, until the SDK has let go of Python.

A Swift thread completes the future, and only afterwards drops its references to the result, the
loop and the future, taking the GIL for each. If the interpreter has begun to exit by then, Python
ends that thread by unwinding it, and the process aborts. So each call has a loop of its own, and
returns when that loop has been freed: the Swift thread's last use of Python is then behind it.
"""

from __future__ import annotations

import asyncio
import sys
import weakref
from collections.abc import Callable, Coroutine
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from hotshoe import BackendError

_T = TypeVar("_T")

# The release takes microseconds. This keeps an SDK that leaks the loop from hanging its caller.
_PATIENCE_SECONDS = 10


class _Loop:
    """As much of an event loop as the SDK uses. A real one would need a thread and a socket."""

    def __init__(self) -> None:
        self._wake_ups: SimpleQueue[None] = SimpleQueue()

    def get_debug(self) -> bool:
        return False

    def create_future(self: Any) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self)

    def call_soon_threadsafe(self, callback: Callable[..., object], *arguments: object) -> None:
        # It completes the future. Done here, as an interrupt could make the waiter lose it.
        callback(*arguments)
        self._wake_ups.put(None)

    def run_in_executor(self, _executor: None, job: Callable[[], _T]) -> asyncio.Future[_T]:
        future = self.create_future()
        future.set_result(job())
        return future

    def finish(self, coroutine: Coroutine[Any, Any, _T], interrupts: list[BaseException]) -> _T:
        while True:
            try:
                awaited = coroutine.send(None)
            except StopIteration as stop:
                result: _T = stop.value
                return result
            while not awaited.done():
                try:
                    self._wake_ups.get()
                except BaseException as interrupt:
                    # The SDK cannot cancel, so what a signal handler raises waits for the result.
                    interrupts.append(interrupt.with_traceback(None))


def wait_for(coroutine: Coroutine[Any, Any, _T], purpose: str) -> _T:
    """Gives the coroutine's result. This thread's own event loop is set aside meanwhile."""
    loop: Any = _Loop()
    freed: SimpleQueue[object] = SimpleQueue()
    # The callback is not Python code, so the thread that frees the loop keeps the GIL to the end.
    _watch = weakref.ref(loop, freed.put)
    interrupts: list[BaseException] = []
    outer_loop, outer_hooks = asyncio._get_running_loop(), sys.get_asyncgen_hooks()
    try:
        asyncio._set_running_loop(loop)
        sys.set_asyncgen_hooks(None, None)
        return loop.finish(coroutine, interrupts)  # type: ignore[no-any-return]
    except Exception as error:
        # Only its text is kept: its traceback holds the loop.
        failure = f"Core AI failed to {purpose}: {type(error).__name__}: {error}"
        error.__traceback__ = error.__context__ = error.__cause__ = None
    except BaseException as interrupt:
        interrupts.append(interrupt.with_traceback(None))
    finally:
        sys.set_asyncgen_hooks(*outer_hooks)
        asyncio._set_running_loop(outer_loop)
        del loop
        with suppress(Empty):
            freed.get(timeout=_PATIENCE_SECONDS)
        if interrupts:
            raise interrupts[0]
    raise BackendError(failure)
