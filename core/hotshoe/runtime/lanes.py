"""Lanes let many threads call one module: each call has a lane to itself."""

from __future__ import annotations

import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, NamedTuple

from hotshoe.errors import BackendError, HotshoeError
from hotshoe.native import error_type, ffi, interruptions, lib, text
from hotshoe.planning.plan import Plan
from hotshoe.runtime.weights import WeightRequests, WeightStore
from hotshoe.signature import DType

_MOST_PLANS = 128
_MOST_RETAINED_BYTES = 128 << 20
_FEWEST_PLANS = 4


class Instance(NamedTuple):
    """A plan that is ready to run on one lane."""

    handle: Any
    outputs: Sequence[tuple[tuple[int, ...], DType]]
    plan: Plan
    weights: WeightRequests
    retained_bytes: int


class Lane:
    """A native session: one arena, and the plans that were last used on it."""

    def __init__(self, threads: int, cpus: int) -> None:
        self._session = lib.hs_session_create(threads, cpus)
        if not self._session:
            raise BackendError("there is no memory for a session")
        self.failure = ffi.new("HsFailure *")
        self.instances: OrderedDict[object, Instance] = OrderedDict()
        finalizer = weakref.finalize(self, _destroy, os.getpid(), self._session, self.instances)
        # At exit a daemon thread may still be running on it.
        finalizer.atexit = False

    def instantiate(self, key: object, plan: Plan, store: WeightStore) -> Instance:
        tables = ffi.new("HsBackend *[]", [backend.plugin.table for backend in store.backends])
        options = ffi.new("HsOptions *[]", [backend.native_options for backend in store.backends])
        handle, requests = ffi.new("HsPlan **"), WeightRequests(store, plan)

        def create(weights: Any) -> int:
            source = ffi.new("HsPlanSource *", [*plan.code, len(tables), tables, options, weights])
            return int(lib.hs_plan_create(self._session, source, handle, self.failure))

        if status := requests.serve(create):
            raise self.error(status, plan)
        shapes = plan.output_shapes
        outputs = list(zip(shapes, (spec.dtype for spec in store.source.outputs), strict=True))
        retained = lib.hs_plan_retained_size(handle[0]) + len(plan.block.view)
        instance = self.instances[key] = Instance(handle[0], outputs, plan, requests, retained)
        self._evict()
        return instance

    def _evict(self) -> None:
        retained = sum([instance.retained_bytes for instance in self.instances.values()])
        while len(self.instances) > (
            _MOST_PLANS if retained <= _MOST_RETAINED_BYTES else _FEWEST_PLANS
        ):
            _, oldest = self.instances.popitem(last=False)
            retained -= oldest.retained_bytes
            lib.hs_plan_destroy(oldest.handle)

    def error(self, status: int, plan: Plan) -> HotshoeError:
        interruptions.raise_kept()
        message = text(self.failure.error.message) or f"it gave status {status}"
        if self.failure.step >= 0:
            backend, node = plan.summary().steps[self.failure.step]
            message = f"{message} (on backend {backend!r}, in the step that starts at {node!r})"
        return error_type(status)(message)


def _destroy(process: int, session: Any, instances: dict[object, Instance]) -> None:
    # A forked child leaves its parent's executables alone, as the ABI promises.
    if process == os.getpid():
        for instance in instances.values():
            lib.hs_plan_destroy(instance.handle)
        lib.hs_session_destroy(session)


class Lanes:
    """At most one lane for each CPU: further callers wait, since they could not run anyway."""

    def __init__(self, threads: int, cpus: int) -> None:
        self._threads, self._cpus = threads, cpus
        self._inherited: list[Lane] = []
        self._alive: weakref.WeakSet[Lane] = weakref.WeakSet()
        self._reset()
        _all_lanes.add(self)

    def _reset(self) -> None:
        # A parent's lanes never run in its child, but holding them keeps their weights at hand.
        self._inherited += self._alive
        self.idle: list[Lane] = []
        """Popping and appending need no lock. The lane used last, and so the warmest, is on top."""
        self.waiting = 0
        self._returned = threading.Condition()
        self._alive = weakref.WeakSet()

    def take(self) -> Lane:
        with self._returned:
            self.waiting += 1
            try:
                while True:
                    try:
                        return self.idle.pop()
                    except IndexError:
                        if len(self._alive) < self._cpus:
                            lane = Lane(self._threads, self._cpus)
                            self._alive.add(lane)
                            return lane
                    # The timeout covers a lane that an interrupt made its caller drop.
                    self._returned.wait(0.1)
            finally:
                self.waiting -= 1

    def give_back(self, lane: Lane) -> None:
        self.idle.append(lane)
        if self.waiting:
            with self._returned:
                self._returned.notify()


_all_lanes: weakref.WeakSet[Lanes] = weakref.WeakSet()


def _start_afresh_in_child() -> None:
    for lanes in _all_lanes:
        lanes._reset()


os.register_at_fork(after_in_child=_start_afresh_in_child)
