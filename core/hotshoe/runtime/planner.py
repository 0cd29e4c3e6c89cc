"""Finds the plan for a call: in memory, in the cache, or by compiling it."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING

from hotshoe.cache import Cache, Key
from hotshoe.cache.builds import core_build
from hotshoe.digest import digest
from hotshoe.errors import InputError, UnsupportedError
from hotshoe.forking import fork_waits
from hotshoe.planning.plan import Plan
from hotshoe.plugins.discovery import PORTABLE
from hotshoe.plugins.selection import AUTO, Selection
from hotshoe.report import Declined, describe_declined
from hotshoe.runtime.lanes import Instance, Lane
from hotshoe.runtime.source import MethodSource
from hotshoe.runtime.weights import WeightsLostError, WeightStore
from hotshoe.signature import Array, ValuesNeededError

if TYPE_CHECKING:
    from hotshoe.planning.compiler import Compiler

Shapes = tuple[tuple[int, ...], ...]


class Planner:
    def __init__(
        self, source: MethodSource, selection: Selection, cache: Cache, *, strict: bool
    ) -> None:
        self.source, self.selection, self._cache, self._strict = source, selection, cache, strict
        self._store = WeightStore(source, cache, selection.backends)
        self._variant = digest(
            core_build(), source.digest, [b.identity for b in selection.backends]
        )
        self._decisive_key = Key(source.group, "decisive", self._variant)
        self.decisive: tuple[int, ...] = tuple(cache.read_json(self._decisive_key) or ())
        """The inputs whose values decide a shape, and so are part of a plan's key."""
        self._plans: weakref.WeakValueDictionary[object, Plan] = weakref.WeakValueDictionary()
        self._compiler: Compiler | None = None
        self._lock = threading.Lock()

    def key(self, shapes: Shapes, arrays: Sequence[Array] | None) -> object:
        if not self.decisive:
            return shapes
        if arrays is None:
            raise ValuesNeededError
        return shapes, tuple([(index, arrays[index].tobytes()) for index in self.decisive])

    def _cache_key(self, key: object) -> Key:
        return Key(self.source.group, "plan", digest(self._variant, key))

    def prepare(self, lane: Lane, shapes: Shapes, arrays: Sequence[Array] | None) -> Instance:
        key = self.key(shapes, arrays)
        with fork_waits(), self._cache.in_use():
            if instance := self._reuse(lane, key):
                return instance
            with self._cache.lock(self._cache_key(key)):
                # Whoever held the lock may have compiled it meanwhile.
                return self._reuse(lane, key) or self._compile(lane, shapes, arrays)

    def _reuse(self, lane: Lane, key: object) -> Instance | None:
        plan = self._plans.get(key)
        if plan is None and (block := self._cache.read(self._cache_key(key))):
            plan = Plan(block)
        try:
            return self._instantiate(lane, key, plan) if plan else None
        except WeightsLostError:
            return None

    def _instantiate(self, lane: Lane, key: object, plan: Plan) -> Instance:
        self._check_placement(plan)
        instance = lane.instantiate(key, plan, self._store)
        self._plans[key] = plan
        return instance

    def _compile(self, lane: Lane, shapes: Shapes, arrays: Sequence[Array] | None) -> Instance:
        from hotshoe.graph.ops import ShapeError
        from hotshoe.planning.compiler import Compiler

        with self._lock:
            if self._compiler is None:
                self._compiler = Compiler(
                    self.source.inputs, self.source.build, self.selection.backends
                )
        try:
            with self.source.reading():
                plan, decisive = self._compiler.compile(shapes, arrays)
        except ShapeError as error:
            if arrays is None:
                raise
            inputs = zip(self.source.signature.inputs, shapes, strict=False)
            given = ", ".join(f"{spec.name!r} {shape}" for spec, shape in inputs)
            raise InputError(f"the inputs ({given}) do not fit the model at {error}") from None
        with self._lock:
            if not set(decisive).issubset(self.decisive):
                self.decisive = tuple(sorted({*self.decisive, *decisive}))
                self._cache.write_json(self._decisive_key, self.decisive)
        key = self.key(shapes, arrays)
        instance = self._instantiate(lane, key, plan)
        # Last, so that whoever finds the plan finds its weights too.
        self._cache.write(self._cache_key(key), plan.block.view)
        return instance

    def _check_placement(self, plan: Plan) -> None:
        choice, skipped = self.selection.choice, self.selection.skipped
        if choice in (AUTO, PORTABLE) or not (self._strict or isinstance(choice, str)):
            return
        used = plan.backends
        if self._strict and not all(map(self.selection.names, used)):
            problem, cure = (
                "strict=True, but some nodes would run on portable",
                "drop strict, or add 'portable' to a list of backends",
            )
        elif isinstance(choice, str) and used and choice not in used:
            problem, cure = (
                f"backend {choice!r} takes no part of the model",
                "choose another backend, or 'auto'",
            )
        else:
            return
        causes = [describe_declined(map(Declined._make, plan.summary().declined))]
        causes += [f"{backend} {reason}" for backend, reason in skipped]
        raise UnsupportedError(f"{problem}: {'; '.join(filter(None, causes))}. To run it, {cure}")
