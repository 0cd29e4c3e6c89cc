"""Operators that move elements, of any type. An index may be negative; an axis may not."""

from __future__ import annotations

from typing import Any

import numpy as np

from hotshoe.graph.ops.definition import (
    I32,
    I64,
    Inferred,
    Tensor,
    broadcast,
    common_type,
    define,
    per_output,
    require,
    require_axis,
)
from hotshoe.graph.sizes import Dim, Shape, product
from hotshoe.signature import Array


def _checked(shape: Shape) -> Shape:
    require(all(size >= 0 for size in shape), "shape {} has a negative size", shape)
    return shape


def _reshape(x: Tensor, /, shape: Shape) -> Inferred:
    require(product(x.shape) == product(shape), "cannot reshape {} to {}", x.shape, shape)
    return x.dtype, _checked(shape)


def _expand(x: Tensor, /, shape: Shape) -> Inferred:
    require(broadcast(_checked(shape), x.shape) == shape, "cannot expand {} to {}", x.shape, shape)
    return x.dtype, shape


def _transpose(x: Tensor, /, order: tuple[int, ...]) -> Inferred:
    fits = sorted(order) == list(range(len(x.shape)))
    require(fits, "{} is no order of the axes of shape {}", order, x.shape)
    return x.dtype, tuple(x.shape[axis] for axis in order)


def _slice(x: Tensor, /, starts: Shape, steps: tuple[int, ...], shape: Shape) -> Inferred:
    for size, start, step, count in zip(x.shape, starts, steps, _checked(shape), strict=True):
        fits = count == 0 or (0 <= start < size and 0 <= start + (count - 1) * step < size)
        require(fits and step, "a slice from {} leaves shape {}", starts, x.shape)
    return x.dtype, shape


def _slice_reference(
    x: Array, starts: tuple[int, ...], steps: tuple[int, ...], shape: tuple[int, ...]
) -> Any:
    every = zip(starts, steps, strict=True)
    onward: Any = (*(slice(start, None, step) for start, step in every), ...)
    counted: Any = (*map(slice, shape), ...)
    return x[onward][counted]


def _concat(*parts: Tensor, axis: int) -> Inferred:
    first = parts[0].shape
    total: Dim = 0
    for part in parts:
        require_axis(axis, part)
        fits = (part.shape[:axis], part.shape[axis + 1 :]) == (first[:axis], first[axis + 1 :])
        require(fits, "cannot join {} and {} along axis {}", first, part.shape, axis)
        total += part.shape[axis]
    return common_type(*parts), (*first[:axis], total, *first[axis + 1 :])


def _pad(x: Tensor, value: Tensor, /, before: Shape, after: Shape) -> Inferred:
    require(not value.shape, "its fill value has shape {}", value.shape)
    sizes = zip(_checked(before), x.shape, _checked(after), strict=True)
    return common_type(x, value), tuple(a + size + b for a, size, b in sizes)


def _pad_reference(x: Array, value: Array, before: Any, after: Any) -> Any:
    widths = list(zip(before, after, strict=True))
    return np.pad(x, widths, constant_values=value) if widths else x


def _require_indices(indices: Tensor) -> None:
    require(indices.dtype in (I32, I64), "its indices are {}, not integers", indices.dtype)


def _gather(x: Tensor, indices: Tensor, /, axis: int) -> Inferred:
    require_axis(axis, x)
    _require_indices(indices)
    return x.dtype, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])


def _gather_elements(x: Tensor, indices: Tensor, /, axis: int) -> Inferred:
    require_axis(axis, x)
    _require_indices(indices)
    fits = len(x.shape) == len(indices.shape) and all(
        i == axis or indices.shape[i] <= size for i, size in enumerate(x.shape)
    )
    require(fits, "indices of shape {} do not fit shape {}", indices.shape, x.shape)
    return x.dtype, indices.shape


def _gather_elements_reference(x: Array, indices: Array, axis: int) -> Any:
    places: list[Array] = list(np.indices(indices.shape, sparse=True))
    places[axis] = indices
    return x[tuple(places)]


def _gather_nd(x: Tensor, indices: Tensor, /, batch_axes: int) -> Inferred:
    _require_indices(indices)
    require_axis(batch_axes, indices)
    end = batch_axes + int(indices.shape[-1])
    fits = batch_axes < end <= len(x.shape)
    fits = fits and x.shape[:batch_axes] == indices.shape[:batch_axes]
    require(fits, "indices of shape {} do not fit shape {}", indices.shape, x.shape)
    return x.dtype, (*indices.shape[:-1], *x.shape[end:])


def _gather_nd_reference(x: Array, indices: Array, batch_axes: int) -> Any:
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_axes]
    return x[(*batches, *np.moveaxis(indices, -1, 0))]


def _scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, /) -> Inferred:
    expected = _gather_nd(x, indices, 0)[1]
    require(updates.shape == expected, "its updates have shape {}, not {}", updates.shape, expected)
    return common_type(x, updates), x.shape


def _scatter_nd_reference(x: Array, indices: Array, updates: Array) -> Array:
    result = x.copy()
    result[tuple(np.moveaxis(indices, -1, 0))] = updates
    return result


define("reshape", _reshape, lambda x, shape: x.reshape(shape), per_output(0), shape=...)
define("expand", _expand, lambda x, shape: np.broadcast_to(x, shape), shape=...)
define("transpose", _transpose, lambda x, order: x.transpose(order), order=...)
define("slice", _slice, _slice_reference, starts=..., steps=..., shape=...)
define("concat", _concat, lambda *parts, axis: np.concatenate(parts, axis), axis=...)
define("pad", _pad, _pad_reference, before=..., after=...)
define("gather", _gather, lambda x, indices, axis: np.take(x, indices, axis), axis=...)
define("gather_elements", _gather_elements, _gather_elements_reference, axis=...)
define("gather_nd", _gather_nd, _gather_nd_reference, batch_axes=0)
define("scatter_nd", _scatter_nd, _scatter_nd_reference)
define("iota", lambda count: (I64, _checked((count,))), lambda count: np.arange(count), count=...)
# This holds symbolic sizes as a tensor, as ONNX's Shape gives them for a dynamic one.
define(
    "sizes",
    lambda values, shape: (I64, shape),
    lambda values, shape: np.array(values, I64).reshape(shape),
    values=...,
    shape=...,
)
