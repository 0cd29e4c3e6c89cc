"""What an operator's definition is, and the rules that several of them share."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from math import prod
from typing import Any, NamedTuple, Protocol

import numpy as np

from hotshoe.errors import ModelError
from hotshoe.graph.sizes import Dim, Shape, same
from hotshoe.signature import DType

F32, F64, I32, I64, BOOL = map(np.dtype, ("float32", "float64", "int32", "int64", "bool"))
FLOATS = (F32, F64)
NUMBERS = (F32, F64, I32, I64)
UNBOUNDED = (-np.inf, np.inf)

Inferred = tuple[DType, Shape]


class ShapeError(ModelError):
    """The operands of an operator do not fit it, or each other."""


class Tensor(Protocol):
    dtype: DType
    shape: Shape


class Operator(NamedTuple):
    name: str
    infer: Callable[..., Inferred]
    """Checks the operands and attributes, and gives the result's type and shape."""
    reference: Callable[..., Any]
    """Computes the result in NumPy. It folds constants, and is the oracle for every backend."""
    cost: Callable[[Any], int]
    """Estimates the FLOPs of a node, in terms of its sizes. Moving an element counts as one."""
    types: tuple[DType, ...]
    """The types that the operator computes in. It is empty if the operator takes any."""
    attributes: Mapping[str, Any]
    """The attributes' names and defaults (`...` for none), in the order that blobs list them."""


OPERATORS: dict[str, Operator] = {}


def per_output(flops: int) -> Callable[[Any], int]:
    return lambda node: flops * prod(node.shape)


def per_input(flops: int) -> Callable[[Any], int]:
    return lambda node: flops * prod(node.inputs[0].shape)


def define(
    name: str,
    infer: Callable[..., Inferred],
    reference: Callable[..., Any],
    cost: Callable[[Any], int] | None = None,
    types: tuple[DType, ...] = (),
    /,
    **attributes: Any,
) -> None:
    OPERATORS[name] = Operator(name, infer, reference, cost or per_output(1), types, attributes)


def require(condition: object, message: str, *values: object) -> None:
    if not condition:
        raise ShapeError(message.format(*values))


def common_type(*tensors: Tensor) -> DType:
    first = tensors[0].dtype
    for tensor in tensors:
        require(tensor.dtype == first, "its operands have types {} and {}", first, tensor.dtype)
    return first


def require_axis(axis: int, tensor: Tensor) -> None:
    require(0 <= axis < len(tensor.shape), "shape {} has no axis {}", tensor.shape, axis)


def broadcast(*shapes: Shape) -> Shape:
    result: list[Dim] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            # The tests that record no guard come first.
            if same(result[axis], 1):
                result[axis] = size
            elif not (same(size, 1) or size == result[axis] or size == 1):
                require(result[axis] == 1, "shapes {} do not broadcast", shapes)
                result[axis] = size
    return tuple(result)
