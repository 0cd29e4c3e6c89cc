"""Finds the plan for a call among those that a bundle holds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from hotshoe.bundles.choice import narrowed
from hotshoe.bundles.notes import read_notes
from hotshoe.bundles.source import BundleSource, StoredWeight, data_of, shape_of
from hotshoe.cache import Cache
from hotshoe.errors import BackendError, InputError, UnsupportedError
from hotshoe.forking import fork_waits
from hotshoe.native import ffi
from hotshoe.planning.plan import Plan
from hotshoe.plugins.discovery import PORTABLE
from hotshoe.plugins.plugin import Backend
from hotshoe.plugins.selection import Selection, Skipped
from hotshoe.runtime.lanes import Instance, Lane
from hotshoe.runtime.planner import Planner, Shapes
from hotshoe.runtime.source import MethodSource
from hotshoe.runtime.weights import WeightStore
from hotshoe.signature import Array

_MOST_CASES_LISTED = 8


class _Case(NamedTuple):
    shapes: Shapes
    values: dict[int, Array]
    """Of the inputs that decide a shape."""
    output_shapes: list[tuple[int, ...]]
    plans: dict[str, Any]

    def fits(self, shapes: Shapes, arrays: Sequence[Array]) -> bool:
        return self.shapes == shapes[: len(self.shapes)] and all(
            arrays[index].tobytes() == array.tobytes() for index, array in self.values.items()
        )


def _cases(source: BundleSource, name: str) -> list[_Case]:
    method, signature, names = source.methods[name], source.signatures[name], [*source.backends]
    written = [state.shape for state in signature.states if state.is_written]
    cases, count = [], len(signature.inputs)
    for number in range(method.shown.case_count):
        tensors = [*method.shown.cases[number][0 : count + len(signature.outputs)]]
        stored, shapes = method.cases[number], [*map(shape_of, tensors)]
        values = {i: data_of(x).copy() for i, x in enumerate(tensors[:count]) if x.data}
        plans = {names[plan.backend]: plan for plan in stored.plans[0 : stored.plan_count]}
        cases.append(_Case(tuple(shapes[:count]), values, shapes[count:] + written, plans))
    return cases


class BundlePlanner(Planner):
    """A case runs on the first backend that has a plan for it, and can prepare that plan."""

    def __init__(
        self, source: MethodSource, selection: Selection, cache: Cache, *, strict: bool
    ) -> None:
        assert isinstance(source.model, BundleSource)
        super().__init__(source, narrowed(selection, source.model, {}), cache, strict=strict)
        self._bundle = source.model
        with source.reading():
            self._cases = _cases(source.model, source.name)
        self.decisive = tuple(sorted({index for case in self._cases for index in case.values}))

    def prepare(self, lane: Lane, shapes: Shapes, arrays: Sequence[Array] | None) -> Instance:
        key = self.key(shapes, arrays)
        case = self._find_case(shapes, arrays or ())
        with fork_waits(), self._cache.in_use(), self.source.reading():
            for backend in self.selection.backends:
                try:
                    return self._prepare_on(backend, lane, key, case)
                except (BackendError, UnsupportedError) as error:
                    if backend.name == PORTABLE or (
                        backend.name == self.selection.choice and case.plans[PORTABLE].step_count
                    ):
                        raise
                    self._skip(backend.name, str(error))
        raise AssertionError("portable is always selected")

    def _find_case(self, shapes: Shapes, arrays: Sequence[Array]) -> _Case:
        if case := next((case for case in self._cases if case.fits(shapes, arrays)), None):
            return case

        def listed(shapes: Shapes, values: dict[int, Array]) -> str:
            names = [spec.name for spec in self.source.signature.inputs]
            parts = [f"of shape {shape}" for shape in shapes]
            for index, array in values.items():
                parts[index] = f"= {array.ravel().tolist()}"
            return ", ".join(f"{name!r} {part}" for name, part in zip(names, parts, strict=False))

        stated = [f"({listed(case.shapes, case.values)})" for case in self._cases]
        stated[_MOST_CASES_LISTED:] = ["others"] if stated[_MOST_CASES_LISTED:] else []
        given = listed(shapes, {index: arrays[index] for index in self.decisive})
        raise InputError(
            f"the bundle has no plan for ({given}); give it {' or '.join(stated)}, or make it again"
        )

    def _skip(self, name: str, message: str) -> None:
        skipped = Skipped(name, message.removeprefix(f"backend {name!r} "))
        if skipped not in self.selection.skipped:
            self.selection = self.selection._replace(skipped=(*self.selection.skipped, skipped))

    def _prepare_on(self, backend: Backend, lane: Lane, key: object, case: _Case) -> Instance:
        if backend.name not in case.plans:
            raise UnsupportedError(
                f"backend {backend.name!r} takes no part of method {self.source.name!r} for these "
                "inputs; choose another backend, or 'auto'"
            )
        portable = next(each for each in self.selection.backends if each.name == PORTABLE)
        backends = [backend] if backend is portable else [backend, portable]
        plan = self._read_plan(case, [each.name for each in backends])
        self._check_placement(plan)
        instance = lane.instantiate(key, plan, WeightStore(self.source, self._cache, backends))
        plan.constants = None  # As in a plan from the cache: nothing was compiled.
        return instance

    def _read_plan(self, case: _Case, backends: Sequence[str]) -> Plan:
        stored = case.plans[backends[0]]
        summary = read_notes(ffi.string(stored.notes), backends, stored.step_count)
        if summary is None:
            raise self._bundle.damage("it is damaged in the notes on a plan; make it again")
        sources = ffi.unpack(stored.in_place, len(case.output_shapes))
        summary = summary._replace(
            output_shapes=case.output_shapes,
            in_place=[(output, source) for output, source in enumerate(sources) if source >= 0],
        )
        weights: list[Any] = [
            StoredWeight(self._bundle, n) for n in ffi.unpack(stored.weights, stored.weight_count)
        ]
        return Plan.assemble(ffi.buffer(stored.code, stored.code_size)[:], weights, summary)
