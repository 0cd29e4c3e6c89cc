"""The tensors of a blob. In the graph each is float32, and a quantized one is dequantized."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import NamedTuple

import numpy as np

from hotshoe.errors import ModelError
from hotshoe.graph import Constant, Node, apply, build, constant
from hotshoe.graph.node import cast
from hotshoe.graph.ops.definition import F32, I32, require
from hotshoe.graph.ops.quantized import I8, U8, Quantization, unpack_nibbles
from hotshoe.readers.composites.quantization import dequantized_weights
from hotshoe.readers.pte.tensors import BFLOAT16, HALF, widened
from hotshoe.readers.pte.xnnpack import schema
from hotshoe.signature import DType

_HALVES = {2: HALF, 14: BFLOAT16}
_NIBBLES = (8, 10)
# This maps the blob's type numbers, which are not XNNPACK's own, to the stored types.
TYPES = {
    1: F32,
    2: np.dtype("f2"),
    14: np.dtype("u2"),
    3: I8,
    4: U8,
    5: I32,
    6: I8,
    7: I32,
    9: I8,
    11: I8,
    13: F32,
    **dict.fromkeys(_NIBBLES, U8),
}

Reader = Callable[[int, DType, tuple[int, ...]], Constant]
"""Gives a numbered buffer, with this type and shape."""


class Value(NamedTuple):
    tensor: schema.Tensor
    scaling: schema.Scaling | None

    def constant(self, read: Reader) -> Node:
        tensor, shape = self.tensor, self.tensor.shape
        if tensor.datatype in _NIBBLES:
            rows, depth = shape
            packed = read(tensor.buffer, U8, (rows, (depth + 1) // 2))
            whole = Constant.derived(unpack_nibbles, [packed], I8, (rows, 2 * packed.shape[1]))
            cut = {"starts": (0, 0), "steps": (1, 1), "shape": shape}
            stored = Constant.computed("slice", [whole], cut, I8, shape)
        else:
            stored = read(tensor.buffer, TYPES[tensor.datatype], shape)
        if self.scaling is None:
            return cast(constant(widened(stored, _HALVES.get(tensor.datatype, 0))), F32)
        zero_point = self.scaling.zero_point if isinstance(self.scaling, schema.PerTensor) else 0
        bits = 4 if tensor.datatype in _NIBBLES else 8
        return dequantized_weights(
            stored, self._scales(read), Constant.of(np.array(zero_point)), bits
        )

    def _scales(self, read: Reader) -> Constant:
        scaling, shape = self.scaling, self.tensor.shape
        counts = [1] * len(shape)
        if isinstance(scaling, schema.PerTensor):
            return Constant.of(np.full(counts, scaling.scale, F32))
        if not isinstance(scaling, schema.PerChannel | schema.PerGroup):
            raise ModelError("a constant is quantized dynamically")
        axis = build.axis_of(scaling.axis, len(shape))
        counts[axis] = shape[axis]
        if isinstance(scaling, schema.PerGroup):
            size = scaling.group_size
            require(size > 0 and shape[1] % size == 0, "groups of {} do not fit {}", size, shape)
            counts = [shape[0], shape[1] // size]
            if scaling.buffer:
                return widened(read(scaling.buffer, np.dtype("u2"), tuple(counts)), BFLOAT16)
        if scaling.buffer:
            return read(scaling.buffer, F32, tuple(counts))
        return Constant.of(np.array(scaling.scales, F32).reshape(counts))

    def _quantization(self) -> Quantization | None:
        if isinstance(self.scaling, schema.PerChannel | schema.PerGroup):
            raise ModelError("a tensor that is not constant has a scale for each channel")
        is_static = isinstance(self.scaling, schema.PerTensor)
        return Quantization(self.scaling.scale, self.scaling.zero_point) if is_static else None  # type: ignore[union-attr]

    def dequantized(self, stored: Node) -> Node:
        """Dequantizes a tensor of this type. A float tensor is left as it is."""
        if quantization := self._quantization():
            require(stored.dtype == TYPES[self.tensor.datatype], "an input is {}", stored.dtype)
            return apply("dequantize", stored, first=quantization)
        require(stored.dtype == F32, "an input is {}, not float32", stored.dtype)
        return stored

    def with_declared_shape(self, x: Node) -> Node:
        """Checks a result against this tensor's sizes."""
        shape = self.tensor.shape
        # The sizes are upper bounds, and 0 for a dynamic one in older files.
        if x.rank != len(shape) and prod(shape) == 1:
            x = build.reshape(x, shape)
        fits = x.rank == len(shape) and all(
            not most or size <= most for size, most in zip(x.shape, shape, strict=True)
        )
        require(fits, "shape {} is beyond the bounds {} of the export", x.shape, shape)
        return x

    def quantized(self, x: Node) -> Node:
        """Quantizes a result to this tensor's type. A float tensor is left as it is."""
        if quantization := self._quantization():
            return apply("quantize", x, result=quantization, dtype=TYPES[self.tensor.datatype])
        if isinstance(self.scaling, schema.PerToken):
            return apply("round_to_int8", x, axis=max(x.rank - self.scaling.axes_in_row, 0))
        return x
