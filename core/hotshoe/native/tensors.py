"""Converts between HsTensor and NumPy's types and shapes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from hotshoe.native import ffi, lib
from hotshoe.signature import Array, DType

TYPE_CODES = {
    "i": lib.HS_TYPE_INT,
    "u": lib.HS_TYPE_UINT,
    "f": lib.HS_TYPE_FLOAT,
    "b": lib.HS_TYPE_BOOL,
}
_KINDS = {code: kind for kind, code in TYPE_CODES.items()}


def dtype_of(tensor: Any) -> DType:
    return np.dtype(f"{_KINDS[tensor.type_code]}{tensor.type_bits // 8}")


def shape_of(tensor: Any) -> tuple[int, ...]:
    return tuple(tensor.shape[0 : tensor.rank])


def view(address: Any, dtype: DType, shape: Sequence[int]) -> Array:
    """Gives an array over C's memory, which the array does not keep alive."""
    return np.frombuffer(ffi.buffer(address, prod(shape) * dtype.itemsize), dtype).reshape(shape)


def data_of(tensor: Any) -> Array:
    return view(tensor.data, dtype_of(tensor), shape_of(tensor))


class Tensors:
    """An array of HsTensor, with the memory that it points to. `values` are data, by index."""

    def __init__(
        self,
        types: Sequence[tuple[Sequence[int], DType]],
        values: Mapping[int, Array] | None = None,
    ) -> None:
        self.pointer = ffi.new("HsTensor[]", len(types))
        self._sizes = sizes = ffi.new("int64_t[]", [size for shape, _ in types for size in shape])
        self._data = {i: ffi.from_buffer(array.tobytes()) for i, array in (values or {}).items()}
        for index, (shape, dtype) in enumerate(types):
            data, bits = self._data.get(index, ffi.NULL), dtype.itemsize * 8
            code = TYPE_CODES[dtype.kind]
            self.pointer[index] = data, lib.HS_DEVICE_CPU, 0, len(shape), code, bits, 1, sizes
            sizes += len(shape)
