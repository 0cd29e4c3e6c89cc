"""A native session: it runs one call at a time, with its own arena and executables."""

from __future__ import annotations

import os
import weakref
from collections.abc import Sequence
from typing import Any

from hotshoe.errors import BackendError, HotshoeError
from hotshoe.native import cause_and_hint, error_type, ffi, interruptions, lib
from hotshoe.native.owners import new_owner, owned
from hotshoe.planning.plan import Plan
from hotshoe.plugins.plugin import Backend
from hotshoe.plugins.selection import Skipped
from hotshoe.runtime.calls import Call
from hotshoe.runtime.weights import WeightSource

_MOST_PLANS = 128
_MOST_RETAINED_BYTES = 128 << 20


class PreparedPlan:
    """A plan with what a session needs to run it. It lives for as long as some session has it."""

    def __init__(
        self, plan: Plan, backends: Sequence[Backend], call: Call, failed: tuple[Skipped, ...] = ()
    ) -> None:
        self.plan, self.call = plan, call
        by_name = {backend.name: backend for backend in backends}
        self.backends = [by_name[name] for name in plan.backend_order]
        self.failed = failed
        """The backends that failed to compile or prepare it."""
        self.from_cache = True


def new_weight_store() -> Any:
    return ffi.new("HsWeightStore *")


class Session:
    def __init__(self, threads: int, cpus: int, weight_store: Any) -> None:
        fields = threads, cpus, weight_store, _MOST_PLANS, _MOST_RETAINED_BYTES
        self.pointer = lib.hs_session_create(ffi.new("HsSessionArgs *", fields))
        if not self.pointer:
            raise BackendError("there is no memory for a session")
        self.failure = lib.hs_session_failure(self.pointer)
        finalizer = weakref.finalize(self, _destroy, os.getpid(), self.pointer, weight_store)
        # At exit a daemon thread may still be running on it.
        finalizer.atexit = False

    def add_plan(self, prepared: PreparedPlan, weights: WeightSource) -> None:
        """Initializes the plan's steps, which packs their weights or finds them packed."""
        rows = [
            (each.plugin.table, each.native_options, [[*memoryview(each.identity).cast("Q")]])
            for each in prepared.backends
        ]
        backends, context = ffi.new("HsPlanBackend[]", rows), ffi.new_handle(weights)
        call, inputs = prepared.call.pointer, prepared.call.inputs.pointer
        fields = *prepared.plan.code, call.signature, inputs, len(inputs), len(rows), backends
        source = ffi.new("HsPlanSource *", (*fields, weights.fields(context), new_owner(prepared)))
        if status := lib.hs_add_plan(self.pointer, source):
            raise self._error(status, prepared.plan)

    def find_plan(self, call: Call, buffers: Sequence[Any]) -> PreparedPlan | None:
        owner = lib.hs_find_plan(self.pointer, call.pointer, buffers)
        return owned(owner.object) if owner else None

    def run_error(self, status: int) -> HotshoeError:
        """Gives the error for a failure of `hs_run` that was no miss."""
        return self._error(status, owned(self.failure.plan).plan)

    def _error(self, status: int, plan: Plan) -> HotshoeError:
        interruptions.raise_kept()
        cause, hint = cause_and_hint(self.failure.error)
        cause, kind = cause or f"it gave status {status}", error_type(status)
        if self.failure.step < 0:
            return kind(cause, hint=hint)
        backend, node = plan.summary().steps[self.failure.step]
        error = kind(
            f"{cause} (on backend {backend!r}, in the step that starts at {node!r})", hint=hint
        )
        error.backend, error.cause = backend, cause
        return error


def _destroy(process: int, session: Any, _weight_store: Any) -> None:
    """The weight store is an argument so that it outlives the session."""
    # A forked child leaves its parent's executables alone, as the ABI promises.
    if process == os.getpid():
        lib.hs_session_destroy(session)
