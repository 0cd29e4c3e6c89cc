"""A tensor as a .pte file declares it."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

import numpy as np

from hotshoe.errors import ModelError, UnsupportedError
from hotshoe.graph import Constant, Node, build, constant, fold
from hotshoe.graph.ops.definition import F32, require
from hotshoe.readers.pte import schema
from hotshoe.readers.pte.files import Weights
from hotshoe.readers.pte.flatbuffer import item
from hotshoe.signature import MAX_RANK, Array, DType

HALF, BFLOAT16 = 5, 15
_TYPES = {
    **dict(
        enumerate(("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"))
    ),
    11: "bool",
    BFLOAT16: "uint16",
    27: "uint16",
    28: "uint32",
    29: "uint64",
}
_OTHER_TYPES = {**dict.fromkeys((8, 9, 10), "complex"), **dict.fromkeys(range(23, 27), "float8")}
_LARGEST_TENSOR = 1 << 40


def stored_type(code: int) -> DType:
    if code not in _TYPES:
        raise UnsupportedError(f"tensors of type {_OTHER_TYPES.get(code, f'number {code}')}")
    return np.dtype(_TYPES[code])


def computed_type(code: int) -> DType:
    """16-bit floats are computed in float32, and rounded only at an output."""
    return F32 if code in (HALF, BFLOAT16) else stored_type(code)


def _from_half(values: Array) -> Array:
    if values.dtype.kind == "f":
        return values.astype(F32)
    return np.asarray(values.astype(np.uint32) << 16).view(F32)


def widened(stored: Constant, code: int) -> Constant:
    is_half = code in (HALF, BFLOAT16)
    return Constant.derived(_from_half, [stored], F32, stored.shape) if is_half else stored


@dataclass(eq=False)
class Tensor:
    declared: schema.Tensor
    dtype: DType
    shape: tuple[int, ...]
    """For a dynamic tensor, these are upper bounds."""
    order: tuple[int, ...]
    """This is the dim order: the axes as they lie in memory, the outermost first."""
    size: int
    """The size is in bytes."""
    place: tuple[int, int] | None
    """This is the memory id and offset, if the exporter planned them. Tensors may overlap."""

    @classmethod
    def checked(cls, declared: schema.Tensor, memory_sizes: tuple[int, ...]) -> Tensor:
        shape, order = declared.sizes, declared.dim_order
        if len(shape) > MAX_RANK:
            raise UnsupportedError(f"a tensor of rank {len(shape)} (the limit is {MAX_RANK})")
        size = prod(shape) * stored_type(declared.scalar_type).itemsize
        if min(shape, default=0) < 0 or prod(filter(None, shape)) > _LARGEST_TENSOR:
            raise ModelError(f"it is damaged: a tensor has the impossible shape {shape}")
        if sorted(order) != list(range(len(shape))) or declared.storage_offset or declared.layout:
            raise ModelError(f"it is damaged: a tensor of shape {shape} has the dim order {order}")
        place = None
        if planned := declared.allocation:
            place = planned.memory, planned.offset_low | planned.offset_high << 32
            if size and place[1] + size > item(memory_sizes, place[0], "memory"):
                raise ModelError(f"it is damaged: a tensor of shape {shape} is outside its memory")
        dtype = computed_type(declared.scalar_type)
        return cls(declared, dtype, shape, order, size, place if size else None)

    @property
    def name(self) -> str:
        return self.declared.extra.name if self.declared.extra else ""

    @property
    def is_external(self) -> bool:
        return bool(self.declared.extra and self.declared.extra.is_external)

    @property
    def has_data(self) -> bool:
        return self.is_external or self.declared.buffer > 0

    @property
    def is_constant(self) -> bool:
        return not self.size or (self.has_data and not self.place)

    @property
    def is_dynamic(self) -> bool:
        return self.declared.dynamism != 0

    @property
    def io_type(self) -> DType:
        """Gives its type as an input or output. NumPy has no bfloat16, so that is float32."""
        return np.dtype(np.float16) if self.declared.scalar_type == HALF else self.dtype

    @property
    def physical_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.order)

    def to_physical(self, node: Node) -> Node:
        return fold(build.transpose(node, self.order))

    def from_physical(self, node: Node) -> Node:
        return fold(build.transpose(node, np.argsort(self.order).tolist()))

    def require_shape(self, node: Node) -> None:
        if self.is_dynamic:
            sizes = zip(node.shape, self.shape, strict=False)
            fits = node.rank == len(self.shape) and all(size <= most for size, most in sizes)
            require(fits, "shape {} is beyond the bounds {} of the export", node.shape, self.shape)
        else:
            require(node.shape == self.shape, "it gives shape {}, not {}", node.shape, self.shape)

    def data(self, weights: Weights) -> Node:
        """Reads a constant, or the initial value of a state."""
        declared, extra = self.declared, self.declared.extra
        place: object = declared.buffer
        if not self.size:
            data = memoryview(b"")
        elif self.is_external:
            data, place = weights.named(self.name, self.size, self.shape), self.name
        elif self.place:
            segment = extra.mutable_segment if extra else 0
            data = weights.file.initial_state(segment, declared.buffer, self.size)
            place = segment, declared.buffer
        else:
            data = weights.file.constant(declared.buffer, self.size)
        code = declared.scalar_type
        stored = weights.constant(data, stored_type(code), self.physical_shape, place)
        return self.from_physical(constant(widened(stored, code)))
