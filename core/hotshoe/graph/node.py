"""A node is an operator applied to other nodes, and stands for its one result."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from hotshoe.errors import UnsupportedError
from hotshoe.graph.constants import Constant
from hotshoe.graph.ops import OPERATORS
from hotshoe.graph.ops.definition import F32, I32, I64
from hotshoe.graph.sizes import Shape
from hotshoe.signature import MAX_RANK, DType

# Type promotion: an operator that lacks a type computes in the first wider one that it has.
_WIDER = {
    "float16": (F32,),
    "bool": (I32,),
    **dict.fromkeys(("int8", "uint8", "int16", "uint16"), (I32, F32)),
    "uint32": (I64,),
}


class Node:
    """`op` is a key of `OPERATORS`, or "input", or "constant". Backends see integer shapes."""

    __slots__ = ("attrs", "constant", "dtype", "inputs", "name", "op", "shape")

    def __init__(
        self,
        op: str,
        inputs: tuple[Node, ...],
        attrs: Mapping[str, Any],
        dtype: DType,
        shape: Shape,
        name: str = "",
        constant: Constant | None = None,
    ) -> None:
        self.op = op
        self.inputs = inputs
        self.attrs = attrs
        self.dtype = dtype
        self.shape: tuple[Any, ...] = shape
        self.name = name
        self.constant = constant

    @property
    def rank(self) -> int:
        return len(self.shape)

    def __repr__(self) -> str:
        return f"<{self.op} {self.name!r} {self.dtype}{list(self.shape)}>"

    def __add__(self, other: Node | float) -> Node:
        return apply("add", self, other)

    def __sub__(self, other: Node | float) -> Node:
        return apply("sub", self, other)

    def __mul__(self, other: Node | float) -> Node:
        return apply("mul", self, other)

    def __truediv__(self, other: Node | float) -> Node:
        return apply("div", self, other)

    def __neg__(self) -> Node:
        return apply("neg", self)


def constant(value: Any, dtype: Any = None) -> Node:
    """Makes a node for a `Constant`, or for anything that NumPy makes an array of."""
    if not isinstance(value, Constant):
        with np.errstate(over="ignore"):
            value = Constant.of(np.asarray(value, dtype))
    return Node("constant", (), {}, value.dtype, value.shape, constant=value)


def cast(x: Node, dtype: DType) -> Node:
    return x if x.dtype == dtype else apply("cast", x, dtype=dtype)


def apply(op: str, /, *operands: Node | float, **attrs: Any) -> Node:
    """Makes a node. A plain number takes the type of the last operand that is a node."""
    operator = OPERATORS[op]
    typed = [operand.dtype for operand in operands if isinstance(operand, Node)]
    inputs = tuple(x if isinstance(x, Node) else constant(x, typed[-1]) for x in operands)
    attrs = {**operator.attributes, **attrs}
    if operator.types and inputs[0].dtype not in operator.types:
        return _widened(op, inputs, attrs)
    dtype, shape = operator.infer(*inputs, **attrs)
    if len(shape) > MAX_RANK:
        raise UnsupportedError(f"a tensor of rank {len(shape)} (the limit is {MAX_RANK})")
    return Node(op, inputs, attrs, dtype, shape)


def _widened(op: str, inputs: tuple[Node, ...], attrs: Mapping[str, Any]) -> Node:
    narrow = inputs[0].dtype
    wide = next((t for t in _WIDER.get(narrow.name, ()) if t in OPERATORS[op].types), None)
    if wide is None:
        raise UnsupportedError(f"{op} on {narrow}")
    result = apply(op, *(cast(x, wide) if x.dtype == narrow else x for x in inputs), **attrs)
    if op in ("reduce_max", "reduce_min") and narrow.kind != "f":
        # Over no elements these give the type's limit, which must be the narrow type's.
        low, high = (0, 1) if narrow.kind == "b" else (np.iinfo(narrow).min, np.iinfo(narrow).max)
        result = apply("min", apply("max", result, low), high)
    is_position = op in ("argmax", "argmin")
    return cast(result, narrow) if result.dtype == wide and not is_position else result
