"""Lets many threads call one model: each call takes a session, first come, first served."""

from __future__ import annotations

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from hotshoe.runtime.sessions import Session

# A waiter looks this often for a session that an interrupt made its caller drop.
_POLL_SECONDS = 0.1


class _Waiter:
    def __init__(self) -> None:
        self.session: Session | None = None
        self.is_served = threading.Event()


class SessionPool:
    """A session is handed straight to the caller that has waited longest, so none can barge in.

    Without contention it takes no lock, since `pop` and `append` of a list are atomic.
    """

    def __init__(self, new_session: Callable[[], Session], size: int) -> None:
        self._new_session, self._size = new_session, size
        self._start_empty()
        _pools.add(self)

    def _start_empty(self) -> None:
        self._idle: list[Session] = []
        """The session used last, and so the warmest, is on top."""
        self._waiters: deque[_Waiter] = deque()
        self._alive: weakref.WeakSet[Session] = weakref.WeakSet()
        self._lock = threading.Lock()

    def acquire(self) -> Session:
        try:
            if not self._waiters:
                return self._idle.pop()
        except IndexError:
            pass
        waiter = _Waiter()
        try:
            self._waiters.append(waiter)
            self._serve_waiters()
            while not waiter.is_served.wait(_POLL_SECONDS):
                self._serve_waiters()
        except BaseException:
            with self._lock, suppress(ValueError):
                self._waiters.remove(waiter)
            if waiter.session:
                self.release(waiter.session)
            raise
        assert waiter.session
        return waiter.session

    def release(self, session: Session) -> None:
        self._idle.append(session)
        if self._waiters:
            self._serve_waiters()

    @contextmanager
    def session(self) -> Iterator[Session]:
        session = self.acquire()
        try:
            yield session
        finally:
            self.release(session)

    def _serve_waiters(self) -> None:
        with self._lock:
            while self._waiters:
                try:
                    session = self._idle.pop()
                except IndexError:
                    if len(self._alive) >= self._size:
                        return
                    self._alive.add(session := self._new_session())
                waiter = self._waiters.popleft()
                waiter.session = session
                waiter.is_served.set()


_pools: weakref.WeakSet[SessionPool] = weakref.WeakSet()


def _start_afresh_in_child() -> None:
    """The parent's sessions never run in its child, but their plans and weights stay at hand."""
    for pool in _pools:
        pool._start_empty()


os.register_at_fork(after_in_child=_start_afresh_in_child)
