"""Functions of elements, and normalizations."""

from __future__ import annotations

import math
from collections.abc import Callable

from hotshoe.graph import Node, apply
from hotshoe.graph.build import (
    reduce,
    reshape,
)
from hotshoe.graph.node import cast
from hotshoe.graph.ops.definition import F64, require
from hotshoe.graph.sizes import Dim


def clamp(x: Node, low: float = -math.inf, high: float = math.inf) -> Node:
    if x.dtype.kind == "f":
        return apply("clamp", x, bounds=(float(low), float(high)))
    return apply("max", x, low)


def arc_sine(x: Node) -> Node:
    return apply("atan", x / apply("sqrt", apply("sub", 1, x) * (x + 1)))


def arc_cosine(x: Node) -> Node:
    return apply("atan", apply("sqrt", apply("sub", 1, x) / (x + 1))) * 2


def truncated(x: Node) -> Node:
    return apply("where", apply("less", x, 0), apply("ceil", x), apply("floor", x))


def exp_minus_one(x: Node) -> Node:
    """Exact near 0, where the subtraction would cancel."""
    return apply("tanh", x / 2) * (apply("exp", x) + 1)


def _hyperbolic_cosine(x: Node) -> Node:
    # By way of the root, which overflows no sooner than the result does.
    root = apply("exp", apply("abs", x) / 2)
    return root / 2 * root + apply("div", 0.5, root * root)


def _area_sine(x: Node) -> Node:
    size = apply("abs", x)
    inverse = apply("div", 1, size)
    rest = size / (inverse + apply("sqrt", inverse * inverse + 1))
    return apply("sign", x) * apply("log1p", size + rest)


HYPERBOLIC: dict[str, Callable[[Node], Node]] = {
    "sinh": lambda x: apply("tanh", x) * _hyperbolic_cosine(x),
    "cosh": _hyperbolic_cosine,
    "asinh": _area_sine,
    "acosh": lambda x: apply("log1p", x - 1 + apply("sqrt", x - 1) * apply("sqrt", x + 1)),
    "atanh": lambda x: (apply("log1p", x) - apply("log1p", -x)) / 2,
}


def softmax(x: Node, axis: int) -> Node:
    return apply("exp", log_softmax(x, axis)) if x.dtype == F64 else apply("softmax", x, axis=axis)


def log_softmax(x: Node, axis: int) -> Node:
    shifted = x - reduce("reduce_max", x, [axis])
    return shifted - apply("log", reduce("reduce_sum", apply("exp", shifted), [axis]))


def moments(x: Node, first_axis: int, epsilon: float) -> tuple[Node, Node]:
    """The mean and the standard deviation."""
    axes = range(first_axis, x.rank)
    mean = reduce("reduce_mean", x, axes)
    centred = x - mean
    return mean, apply("sqrt", reduce("reduce_mean", centred * centred, axes) + epsilon)


def standardized(x: Node, leading: tuple[Dim, ...], length: Dim, epsilon: float) -> Node:
    rows = reshape(x, (*leading, length))
    if rows.dtype == F64:
        mean, deviation = moments(rows, len(leading), epsilon)
        return reshape((rows - mean) / deviation, x.shape)
    return reshape(apply("layer_norm", rows, epsilon=epsilon), x.shape)


def per_channel(vector: Node, x: Node) -> Node:
    require(
        vector.shape == x.shape[1:2], "{} does not fit the channels of {}", vector.shape, x.shape
    )
    return reshape(cast(vector, x.dtype), (*vector.shape, *[1] * (x.rank - 2)))
