"""Slices, gathers and scatters. The runtime counts negative indices from the end, as we do."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from coreai import authoring as ai
from coreai.authoring import Value

from hotshoe_coreai.tensors import Result, constant, reshape, shape_of, unsigned

_Sizes = Sequence[int]


def _narrow(indices: Value) -> Value:
    """The runtime wants int32. Its cast saturates, so an index that is out of range stays so."""
    return ai.cast(indices, np.int32)


def _rows(indices: Value, length: int) -> Value:
    return reshape(_narrow(indices), [prod(shape_of(indices)) // length, length])


def cut(x: Value, starts: _Sizes, steps: _Sizes, shape: _Sizes) -> Value:
    if not shape:
        return x
    # An end before the first element cannot be written, so a backward slice is taken forward.
    lasts = np.add(starts, np.subtract(shape, 1) * steps)
    bounds = np.minimum(starts, lasts), np.maximum(starts, lasts) + 1
    strides = np.where(np.equal(shape, 1), 1, np.abs(steps))
    forward = ai.slice_(x, *(numbers.astype(np.int32) for numbers in (*bounds, strides)))
    backward: Any = [axis for axis, step in enumerate(steps) if step < 0]
    return ai.reverse(forward, backward) if backward else forward


def gather(result: Result, x: Value, indices: Value, *, axis: int) -> Value:
    shape, swap = shape_of(x), unsigned([1, 0, 2])
    blocks = reshape(x, [prod(shape[:axis]), shape[axis], prod(shape[axis + 1 :])])
    picked = ai.gather_nd(ai.transpose(blocks, swap), _rows(indices, 1))
    return reshape(ai.transpose(picked, swap), result.shape)


def gather_elements(result: Result, x: Value, indices: Value, *, axis: int) -> Value:
    rank, kept = len(result.shape), [*result.shape]
    kept[axis] = shape_of(x)[axis]
    return ai.gather_along_axis(cut(x, [0] * rank, [1] * rank, kept), _narrow(indices), axis)


def gather_nd(result: Result, x: Value, indices: Value, *, batch_axes: int) -> Value:
    *outer, length = shape_of(indices)
    rows = _rows(indices, length)
    if batch_axes:
        places = np.indices(outer, np.int32)[:batch_axes].reshape(batch_axes, -1).T
        rows = ai.concat(1, [constant(places), rows])
    return reshape(ai.gather_nd(x, rows), result.shape)


def scatter_nd(result: Result, x: Value, indices: Value, updates: Value) -> Value:
    *outer, length = shape_of(indices)
    parts = reshape(updates, [prod(outer), *result.shape[length:]])
    return ai.scatter_nd(x, _rows(indices, length), parts)
