"""A bundle as a model's source. The C reader checks it, and this shows Python what that found."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from hotshoe.cache import Cache
from hotshoe.digest import digest
from hotshoe.errors import ModelError
from hotshoe.native import error_type, ffi, lib, new_sized, text
from hotshoe.native.memory import allocate
from hotshoe.options import OptionValue
from hotshoe.runtime.source import ModelSource
from hotshoe.signature import Array, DType, Signature, State, TensorSpec

_KINDS = {
    lib.HS_TYPE_INT: "i",
    lib.HS_TYPE_UINT: "u",
    lib.HS_TYPE_FLOAT: "f",
    lib.HS_TYPE_BOOL: "b",
}


def _name(characters: Any) -> str:
    """Names that differ stay different, whatever their bytes."""
    return str(ffi.string(characters), "utf-8", "surrogateescape")


def _dtype(tensor: Any) -> DType:
    return np.dtype(f"{_KINDS[tensor.type_code]}{tensor.type_bits // 8}")


def shape_of(tensor: Any) -> tuple[int, ...]:
    return tuple(ffi.unpack(tensor.shape, tensor.rank))


def data_of(tensor: Any) -> Array:
    """A view of the file."""
    dtype, shape = _dtype(tensor), shape_of(tensor)
    data = ffi.buffer(tensor.data, prod(shape) * dtype.itemsize)
    return np.frombuffer(data, dtype).reshape(shape)


def _option_value(option: Any) -> OptionValue:
    if option.type == lib.HS_OPTION_STRING:
        return _name(option.text)
    return bool(option.number) if option.type == lib.HS_OPTION_BOOL else int(option.number)


def _spec(name: str, tensors: Sequence[Any]) -> TensorSpec:
    """One input or output in all the cases. A size is dynamic if they differ in it."""
    shapes = [*map(shape_of, tensors)]
    if len({*map(len, shapes)}) > 1:
        return TensorSpec(name, _dtype(tensors[0]), None)
    sizes = (each[0] if len({*each}) == 1 else None for each in zip(*shapes, strict=True))
    return TensorSpec(name, _dtype(tensors[0]), tuple(sizes))


def _constant(tensor: Any) -> Any:
    array = data_of(tensor)
    if array.ndim == 1 and array.dtype == np.uint8:
        return str(array.tobytes(), "utf-8", "replace").removesuffix("\0")
    return array.tolist()


class StoredBackend(NamedTuple):
    native: Any
    options: dict[str, OptionValue]


class StoredWeight(NamedTuple):
    """As much of a `Constant` as a plan needs."""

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
        array = np.empty(shape_of(tensor), _dtype(tensor))
        if status := lib.hs_bundle_weight(bundle, self.number, 1, ffi.from_buffer(array), error):
            raise error_type(status)(text(error.message))
        return array


class BundleSource(ModelSource):
    """`bundle` points into the file, so it is for use inside `reading` alone."""

    def _learn(self, cache: Cache) -> None:
        if not self._files:
            aligned = allocate(len(self._data))
            aligned.view[:] = self._data
            self._data = aligned.view
        self.digest = digest(self.group, [])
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
            raise self.damage(text(error.message))
        return ffi.gc(bundle[0], lib.hs_bundle_free)

    def damage(self, problem: str) -> ModelError:
        return ModelError(f"cannot read {repr(self.name) if self._files else self.name}: {problem}")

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
            states.append(State(str(use.state), _dtype(first), shape_of(first), *flags))
        return Signature(specs[: shown.input_count], specs[shown.input_count :], tuple(states))

    def initial_value(self, state: State) -> Array:
        with self.reading():
            return data_of(self.bundle.states[int(state.name)]).copy()
