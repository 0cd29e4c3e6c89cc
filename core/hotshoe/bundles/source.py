"""A bundle as a source of plans. The C reader checks it, and finds the case for a call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hotshoe.bundles.notes import read_notes
from hotshoe.cache import Cache
from hotshoe.digest import digest
from hotshoe.errors import BackendUnavailableError, InputError, OptionError
from hotshoe.native import cause_and_hint, error_type, ffi, lib, new_sized, text
from hotshoe.native.memory import allocate
from hotshoe.native.tensors import Tensors, data_of, dtype_of, shape_of
from hotshoe.options import OptionValue
from hotshoe.planning.plan import Links, Plan
from hotshoe.plugins.plugin import Backend
from hotshoe.plugins.selection import OptionsByBackend, Selection, Skipped
from hotshoe.runtime.model_file import ModelFile
from hotshoe.runtime.plan_source import MethodSource, NoPlanError, PlanSource, RegionPath, Shapes
from hotshoe.signature import Array, Signature, State, TensorSpec, ValuesNeededError


def _name(characters: Any) -> str:
    """Decodes a name so that names which differ stay different, whatever their bytes."""
    return str(ffi.string(characters), "utf-8", "surrogateescape")


def _option_value(option: Any) -> OptionValue:
    if option.type == lib.HS_OPTION_STRING:
        return _name(option.text)
    return bool(option.number) if option.type == lib.HS_OPTION_BOOL else int(option.number)


def _spec(name: str, tensors: Sequence[Any]) -> TensorSpec:
    """Describes an input or output over all the cases. A size is dynamic if they differ in it."""
    shapes = [*map(shape_of, tensors)]
    if len({*map(len, shapes)}) > 1:
        return TensorSpec(name, dtype_of(tensors[0]), None)
    sizes = (each[0] if len({*each}) == 1 else None for each in zip(*shapes, strict=True))
    return TensorSpec(name, dtype_of(tensors[0]), tuple(sizes))


def _constant(tensor: Any) -> Any:
    array = data_of(tensor)
    if array.ndim == 1 and array.dtype == np.uint8:
        return str(array.tobytes(), "utf-8", "replace").removesuffix("\0")
    return array.tolist()


class StoredBackend(NamedTuple):
    native: Any
    options: dict[str, OptionValue]


class StoredWeight(NamedTuple):
    """Stands in for a `Constant`, with the two members that a plan uses."""

    source: BundleSource
    number: int

    @property
    def key(self) -> bytes:
        return digest(self.source.digest, self.number)

    def array(self) -> Array:
        bundle, error = self.source.bundle, new_sized("HsError")
        tensor = bundle.weights[self.number].tensor
        if tensor.data:
            return data_of(tensor)
        array = np.empty(shape_of(tensor), dtype_of(tensor))
        if status := lib.hs_bundle_weight(bundle, self.number, 1, ffi.from_buffer(array), error):
            raise error_type(status)(text(error.message))
        return array


class BundleSource(PlanSource):
    """`bundle` points into the file, so it is for use inside `reading` alone."""

    compiles = False

    def __init__(self, file: ModelFile, cache: Cache) -> None:
        super().__init__(file, cache)
        self._data = file.data
        if isinstance(file.origin, bytes):
            self._data = allocate(len(file.data)).view
            self._data[:] = file.data
        with self.reading():
            self.bundle = bundle = self._read()
            self.backends = {
                _name(each.name): StoredBackend(
                    each,
                    {_name(o.key): _option_value(o) for o in each.options[0 : each.option_count]},
                )
                for each in bundle.backends[0 : bundle.backend_count]
            }
            self.methods = {
                _name(each.shown.name): each for each in bundle.methods[0 : bundle.method_count]
            }
            self.signatures = {name: self._signature(each) for name, each in self.methods.items()}

    def _read(self) -> Any:
        bundle, error = ffi.new("HsBundle **"), new_sized("HsError")
        if lib.hs_bundle_read(ffi.from_buffer(self._data), len(self._data), bundle, error):
            raise self.file.unreadable(text(error.message))
        return ffi.gc(bundle[0], lib.hs_bundle_free)

    def _signature(self, method: Any) -> Signature:
        shown = method.shown
        cases = ffi.unpack(shown.cases, shown.case_count)
        specs = tuple(
            _spec(_name(shown.names[index]), [case[index] for case in cases])
            for index in range(shown.input_count + shown.output_count)
        )
        if not method.cases[0].plan_count:
            values = [_constant(cases[0][index]) for index in range(shown.output_count)]
            arrays = zip(specs, map(np.array, values), strict=True)
            outputs = tuple(TensorSpec(spec.name, x.dtype, x.shape) for spec, x in arrays)
            return Signature((), outputs, (), values)
        states = []
        for use in method.states[0 : method.state_count]:
            first = self.bundle.states[use.state]
            flags = bool(use.is_written), bool(first.data)
            states.append(State(str(use.state), dtype_of(first), shape_of(first), *flags))
        return Signature(specs[: shown.input_count], specs[shown.input_count :], tuple(states))

    def initial_value(self, state: State) -> Array:
        with self.reading():
            return data_of(self.bundle.states[int(state.name)]).copy()

    def restrict(self, selection: Selection, options: OptionsByBackend) -> Selection:
        usable, skipped, ignored = [], [*selection.skipped], dict(selection.ignored_options)
        with self.reading():
            for backend in selection.backends:
                given = options.get(backend.name, {})
                try:
                    usable.append(self._with_stored_options(backend, given))
                except BackendUnavailableError as error:
                    if not selection.may_skip(backend.name):
                        raise
                    skipped.append(Skipped(backend.name, error.reason))
                    ignored.update({backend.name: tuple(given)} if given else {})
        return selection._replace(
            backends=tuple(usable), skipped=tuple(skipped), ignored_options=ignored
        )

    def _with_stored_options(self, backend: Backend, given: Mapping[str, Any]) -> Backend:
        name, stored, error = backend.name, self.backends.get(backend.name), new_sized("HsError")
        if stored is None:
            cause = f"is not in the bundle, which has {', '.join(self.backends)}"
            hint = "make the bundle again with --backend"
            raise BackendUnavailableError(cause, backend=name, hint=hint)
        if lib.hs_check_stored([stored.native], backend.plugin.table, error):
            cause, hint = cause_and_hint(error)
            raise BackendUnavailableError(cause, backend=name, hint=hint)
        for key, value in stored.options.items():
            if given.get(key, value) != value:
                raise OptionError(
                    f"option {key!r} of backend {name!r} was fixed at {value!r} when the bundle "
                    "was made",
                    hint="leave it out, or make the bundle again with --option",
                )
        options = {**backend.options, **stored.options}
        return backend if options == backend.options else backend.plugin.configure(options)

    def plan(
        self,
        method: MethodSource,
        backends: Sequence[Backend],
        shapes: Shapes,
        arrays: Sequence[Array] | None,
        region: RegionPath | None = None,
    ) -> Plan:
        """Gives the first backend's plan. In it, the bundle's first backend runs the rest."""
        with self.reading():
            stored, count = self.methods[method.name], len(method.signature.inputs)
            cases = ffi.unpack(stored.shown.cases, stored.shown.case_count)
            shape_inputs = {i for case in cases for i in range(count) if case[i].data}
            if shape_inputs and arrays is None:
                raise ValuesNeededError
            types = [(shapes[i], spec.dtype) for i, spec in enumerate(method.signature.inputs)]
            given = Tensors(types, {i: (arrays or ())[i] for i in shape_inputs})
            number, error = ffi.new("uint32_t *"), new_sized("HsError")
            if lib.hs_find_case(ffi.addressof(stored.shown), given.pointer, number, error):
                raise InputError(text(error.message))
            outputs = cases[number[0]][count : count + len(method.signature.outputs)]
            plan = self._stored_plan(stored.cases[number[0]], backends[0].name, method.name)
            return self._read_plan(plan, [*map(shape_of, outputs)]).with_links(
                Links(sorted(shape_inputs))
            )

    def _stored_plan(self, case: Any, backend: str, method: str) -> Any:
        names, plans = [*self.backends], case.plans[0 : case.plan_count]
        if own := [plan for plan in plans if names[plan.backend] == backend]:
            return own[0]
        if not plans[0].step_count:
            return plans[0]
        problem = f"takes no part of method {method!r} for these inputs"
        raise NoPlanError(backend=backend, problem=problem, hint="choose another, or 'auto'")

    def _read_plan(self, stored: Any, output_shapes: Sequence[Sequence[int]]) -> Plan:
        names = [*self.backends]
        backends = [*dict.fromkeys([names[stored.backend], names[0]])]
        summary = read_notes(ffi.string(stored.notes), backends, stored.step_count)
        if summary is None:
            raise self.file.unreadable("it is damaged in the notes on a plan; make it again")
        numbers = ffi.unpack(stored.weights, stored.weight_count)
        weights: list[Any] = [StoredWeight(self, number) for number in numbers]
        code = ffi.buffer(stored.code, stored.code_size)[:]
        return Plan.assemble(code, weights, summary._replace(output_shapes=output_shapes))
