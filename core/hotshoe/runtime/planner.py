"""Prepares the plan that a session lacks: from another session, the cache, or the source."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from typing import NamedTuple

from hotshoe.cache import Cache, Key
from hotshoe.cache.builds import core_build
from hotshoe.digest import digest
from hotshoe.errors import BackendError, UnsupportedError
from hotshoe.forking import fork_waits
from hotshoe.planning.plan import Plan
from hotshoe.plugins.selection import Selection, Skipped
from hotshoe.runtime.calls import Call, NativeSignature
from hotshoe.runtime.placement import Placement
from hotshoe.runtime.plan_source import MethodSource, NoPlanError, Shapes
from hotshoe.runtime.sessions import PreparedPlan, Session
from hotshoe.runtime.weights import WeightsLostError, WeightSource
from hotshoe.signature import Array, ValuesNeededError

Failed = tuple[Skipped, ...]
"""The backends that failed to compile or prepare a plan."""

Chooser = Callable[[MethodSource, Shapes, Sequence[Array] | None], Selection]
"""Chooses a method's backends once its first inputs are known, as "fastest" does."""


class Request(NamedTuple):
    """A call that needs a plan. Its shapes and arrays are those of the inputs, then the states."""

    session: Session
    signature: NativeSignature
    shapes: Shapes
    arrays: Sequence[Array] | None


class Planner:
    def __init__(
        self,
        source: MethodSource,
        selection: Selection,
        cache: Cache,
        placement: Placement,
        choose: Chooser | None = None,
    ) -> None:
        """With `choose`, the selection is replaced by its choice when the first plan is needed."""
        self.source, self.selection, self.cache = source, selection, cache
        self._placement, self._choose = placement, choose
        self._shape_inputs_key = self._key("shapeinputs")
        self.shape_inputs: Sequence[int] = cache.read_json(self._shape_inputs_key) or ()
        """The inputs whose values are known to decide a shape, and so are part of a plan's key."""
        self._prepared: weakref.WeakValueDictionary[object, PreparedPlan] = (
            weakref.WeakValueDictionary()
        )
        self._lock = threading.Lock()

    def _key(self, kind: str, *parts: object) -> Key:
        return Key(self.source.model.group, kind, digest(core_build(), self.source.digest, parts))

    def _inputs_key(self, request: Request) -> object:
        if self.shape_inputs and request.arrays is None:
            raise ValuesNeededError
        arrays = request.arrays or ()
        return request.shapes, *((index, arrays[index].tobytes()) for index in self.shape_inputs)

    def _plan_key(self, request: Request, failed: Failed) -> Key:
        identities = [backend.identity for backend in self.selection.without(failed).backends]
        return self._key("plan", identities, self._inputs_key(request))

    def prepare(self, request: Request) -> PreparedPlan:
        """Adds the plan to the request's session.

        A backend that fails to compile or prepare it gives way to the next, unless it is the only
        one that was named.
        """
        with fork_waits(), self.cache.in_use():
            self._settle_selection(request)
            known = self._prepared.get(self._inputs_key(request))
            failed = known.failed if known else ()
            faults: list[Skipped] = []
            while True:
                try:
                    prepared = self._reuse(request, failed) or self._make(request, failed)
                except (BackendError, UnsupportedError) as error:
                    if not self.selection.without(failed).may_skip(error.backend):
                        raise
                    reason = error.reason if error.problem else f"cannot take it: {error.reason}"
                    failed = (*failed, Skipped(error.backend, reason))
                    if not isinstance(error, NoPlanError):
                        faults.append(failed[-1])
                else:
                    self._placement.warn(prepared.plan, self.selection.without(failed), faults)
                    return prepared

    def _settle_selection(self, request: Request) -> None:
        with self._lock:
            if self._choose:
                self.selection = self._choose(self.source, request.shapes, request.arrays)
                self._choose = None

    def _reuse(self, request: Request, failed: Failed) -> PreparedPlan | None:
        prepared = self._prepared.get(self._inputs_key(request))
        if prepared is None or prepared.failed != failed:
            # The compiler does the dumping, so a dump must not start from a stored plan.
            is_dumping = os.environ.get("HOTSHOE_DUMP")
            block = None if is_dumping else self.cache.read(self._plan_key(request, failed))
            prepared = self._bind(Plan(block), request, failed) if block else None
        try:
            return prepared and self._add(prepared, request)
        except WeightsLostError:
            return None

    def _make(self, request: Request, failed: Failed) -> PreparedPlan:
        model, backends = self.source.model, self.selection.without(failed).backends
        # A bundle's plan is cheap to read, so it is worth neither a lock nor an entry in the cache.
        with self.cache.lock(self._plan_key(request, failed)) if model.compiles else nullcontext():
            # Whoever held the lock may have made the plan meanwhile.
            if prepared := self._reuse(request, failed):
                return prepared
            plan, shape_inputs = model.plan(self.source, backends, request.shapes, request.arrays)
            self._note_shape_inputs(shape_inputs)
            prepared = self._bind(plan, request, failed)
            prepared.from_cache = not model.compiles
            self._add(prepared, request)
            if model.compiles:
                # The plan is written last, so that whoever finds it finds its weights too.
                self.cache.write(self._plan_key(request, failed), plan.block.view)
            return prepared

    def _bind(self, plan: Plan, request: Request, failed: Failed) -> PreparedPlan:
        self._placement.check(plan, self.selection.without(failed))
        values = {index: (request.arrays or ())[index] for index in self.shape_inputs}
        call = Call(request.signature, request.shapes, plan.output_shapes, values)
        return PreparedPlan(plan, self.selection.backends, call, failed)

    def _add(self, prepared: PreparedPlan, request: Request) -> PreparedPlan:
        model = self.source.model
        weights = WeightSource(prepared.plan, self.cache, model.group, model.reading)
        request.session.add_plan(prepared, weights)
        prepared.from_cache &= not weights.has_saved
        self._prepared[self._inputs_key(request)] = prepared
        return prepared

    def _note_shape_inputs(self, indices: Collection[int]) -> None:
        with self._lock:
            if not set(indices).issubset(self.shape_inputs):
                self.shape_inputs = sorted({*self.shape_inputs, *indices})
                self.cache.write_json(self._shape_inputs_key, self.shape_inputs)
