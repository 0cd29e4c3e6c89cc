"""Operators along axes. A reduction takes adjacent axes, and keeps them with size 1."""

from __future__ import annotations

from typing import Any

import numpy as np

from hotshoe.graph.ops.definition import (
    F32,
    I64,
    NUMBERS,
    OPERATORS,
    Inferred,
    Tensor,
    common_type,
    define,
    per_input,
    require,
    require_axis,
)
from hotshoe.graph.sizes import product
from hotshoe.signature import Array

_Axes = tuple[int, ...]


def _reduce(x: Tensor, /, axes: _Axes) -> Inferred:
    require(axes and axes == tuple(range(axes[0], axes[-1] + 1)), "axes {} are not a run", axes)
    require_axis(axes[0], x)
    require_axis(axes[-1], x)
    return x.dtype, tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))


def _arg_reduce(x: Tensor, /, axis: int) -> Inferred:
    shape = _reduce(x, (axis,))[1]
    require(x.shape[axis] != 0, "axis {} of shape {} is empty", axis, x.shape)
    return I64, shape


def _along(x: Tensor, /, axis: int) -> Inferred:
    require_axis(axis, x)
    return x.dtype, x.shape


def _layer_norm(x: Tensor, /, *affine: Tensor, epsilon: float) -> Inferred:
    require(x.shape and len(affine) in (0, 2), "it takes a vector, and both gain and bias or none")
    for vector in affine:
        require(vector.shape == x.shape[-1:], "{} does not fit rows of {}", vector.shape, x.shape)
    return common_type(x, *affine), x.shape


def _accumulator(x: Array) -> Any:
    """Floats accumulate in float64, as in `portable`. Symbolic sizes stay objects."""
    return np.float64 if x.dtype.kind == "f" else None


def _wide(x: Array) -> Array:
    return x.astype(np.float64 if x.dtype.kind == "f" else np.int64)


def _mean(x: Array, axes: _Axes) -> Any:
    total, count = _wide(x).sum(axes, keepdims=True), product([x.shape[axis] for axis in axes])
    return OPERATORS["div"].reference(total, np.array(count if x.dtype.kind == "f" else count or 1))


def _limits(x: Array) -> tuple[Any, Any]:
    return (
        (-np.inf, np.inf) if x.dtype.kind == "f" else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    )


def softmax_reference(x: Array, axis: int) -> Any:
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis, keepdims=True)


def _layer_norm_reference(x: Array, gain: Any = 1, bias: Any = 0, *, epsilon: float) -> Any:
    last = (x.ndim - 1,)
    centred = x - _mean(x, last)
    return centred / np.sqrt(_mean(centred * centred, last) + epsilon) * gain + bias


_REDUCTIONS: dict[str, Any] = {
    "reduce_sum": lambda x, axes: x.sum(axes, _accumulator(x), keepdims=True),
    "reduce_prod": lambda x, axes: x.prod(axes, _accumulator(x), keepdims=True),
    "reduce_mean": _mean,
    "reduce_max": lambda x, axes: x.max(axes, keepdims=True, initial=_limits(x)[0]),
    "reduce_min": lambda x, axes: x.min(axes, keepdims=True, initial=_limits(x)[1]),
}
for _name, _reference in _REDUCTIONS.items():
    define(_name, _reduce, _reference, per_input(1), NUMBERS, axes=...)

# The first of equal elements wins.
_READS = per_input(1)
define(
    "argmax", _arg_reduce, lambda x, axis: x.argmax(axis, keepdims=True), _READS, NUMBERS, axis=...
)
define(
    "argmin", _arg_reduce, lambda x, axis: x.argmin(axis, keepdims=True), _READS, NUMBERS, axis=...
)
define("cumsum", _along, lambda x, axis: _wide(x).cumsum(axis), None, NUMBERS, axis=...)
define("softmax", _along, softmax_reference, per_input(8), (F32,), axis=...)
define("layer_norm", _layer_norm, _layer_norm_reference, per_input(8), (F32,), epsilon=...)
