"""Operators that select elements by their values. NaN is the largest value, and equals itself.

Where the number of results depends on the data, the result is a *padded* int64 vector: it has room
for as many as there can be, the unused places hold 0, and one more element at the end is the count.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from hotshoe.graph.ops.definition import (
    BOOL,
    F32,
    I64,
    Inferred,
    Tensor,
    define,
    per_input,
    require,
    require_axis,
)
from hotshoe.graph.sizes import Dim, product
from hotshoe.signature import Array


def _padded(length: int, count: int, *parts: Any) -> Array:
    rows = [np.pad(np.asarray(part, I64), (0, length - len(part))) for part in parts]
    return np.concatenate([*rows, [count]])


def _ranks(x: Array) -> Array:
    """Gives integers that are ordered as the elements are."""
    return np.unique(x.ravel(), return_inverse=True)[1].reshape(x.shape)


def _top_k(x: Tensor, /, axis: int, count: Dim, largest: bool) -> Inferred:
    require_axis(axis, x)
    require(0 <= count <= x.shape[axis], "it takes {} of {} elements", count, x.shape[axis])
    return I64, (*x.shape[:axis], count, *x.shape[axis + 1 :])


def _top_k_reference(x: Array, axis: int, count: int, largest: bool) -> Any:
    order = np.argsort(-_ranks(x) if largest else _ranks(x), axis, kind="stable")
    return np.take(order, np.arange(count), axis)


def _nonzero(mask: Tensor, /) -> Inferred:
    require(mask.dtype == BOOL, "its mask is {}, not bool", mask.dtype)
    return I64, (product(mask.shape) + 1,)


def _nonzero_reference(mask: Array) -> Array:
    positions = np.flatnonzero(mask)
    return _padded(mask.size, len(positions), positions)


def _unique(rows: Tensor, /, is_sorted: bool) -> Inferred:
    require(len(rows.shape) == 2, "shape {} is not that of a matrix", rows.shape)
    return I64, (3 * rows.shape[0] + 1,)


def _unique_reference(rows: Array, is_sorted: bool) -> Array:
    # The added column lets NumPy compare rows that have none.
    ranks = np.pad(_ranks(rows), ((0, 0), (0, 1)))
    _, firsts, inverse, counts = np.unique(ranks, True, True, True, axis=0)
    order = np.arange(len(firsts)) if is_sorted else np.argsort(firsts)
    inverse = np.argsort(order)[inverse.ravel()]
    return _padded(len(rows), len(firsts), firsts[order], inverse, counts[order])


def _nms(
    boxes: Tensor, scores: Tensor, /, *limits: Tensor, capacity: Dim, is_centered: bool
) -> Inferred:
    fits = len(scores.shape) == 3 and boxes.shape == (scores.shape[0], scores.shape[2], 4)
    require(fits, "boxes of shape {} do not fit scores of shape {}", boxes.shape, scores.shape)
    types = [x.dtype for x in (boxes, scores, *limits)]
    fits = types in ([F32, F32, I64, F32], [F32, F32, I64, F32, F32])
    require(fits and not any(x.shape for x in limits), "it takes float32 boxes and scalar limits")
    return I64, (scores.shape[0] * scores.shape[1] * capacity + 1,)


def _overlaps(boxes: Array, index: int, is_centered: bool) -> Any:
    """Gives the intersection over union of one box with each box."""
    a, b = boxes[:, :2], boxes[:, 2:]
    low, high = (a - b / 2, a + b / 2) if is_centered else (np.minimum(a, b), np.maximum(a, b))
    areas = (high - low).prod(1)
    shared = np.maximum(np.minimum(high, high[index]) - np.maximum(low, low[index]), 0).prod(1)
    return shared / (areas + areas[index] - shared)


def _nms_reference(
    boxes: Array,
    scores: Array,
    most: Array,
    iou_threshold: Array,
    score_threshold: Array | None = None,
    *,
    capacity: int,
    is_centered: bool,
) -> Array:
    if not 0 <= iou_threshold <= 1:
        raise IndexError(f"iou_threshold is {iou_threshold}, and must be from 0 to 1")
    positions: list[Any] = []
    for batch, label in np.ndindex(scores.shape[:2]):
        own = scores[batch, label]
        left = _top_k_reference(own, 0, len(own), largest=True)
        left = left if score_threshold is None else left[own[left] > score_threshold]
        end = len(positions) + min(int(most), capacity)
        while len(left) and len(positions) < end:
            best, left = left[0], left[1:]
            positions.append(np.ravel_multi_index((batch, label, best), scores.shape))
            overlaps = _overlaps(boxes[batch].astype(F32), best, is_centered)
            left = left[~(overlaps[left] > iou_threshold)]
    return _padded(len(scores) * scores.shape[1] * capacity, len(positions), positions)


# This gives indices, the best first. Of equal elements the first comes first.
define("top_k", _top_k, _top_k_reference, per_input(4), axis=..., count=..., largest=True)
# This gives the positions of the true elements in the flattened mask.
define("nonzero", _nonzero, _nonzero_reference, per_input(1))
# This gives three parts, each as long as the matrix: where each distinct row first occurs, which
# distinct row each row is, and how often each occurs. Unsorted, they are in order of occurrence.
define("unique", _unique, _unique_reference, per_input(16), is_sorted=True)
# This is ONNX's NonMaxSuppression, and gives positions in the flattened scores. Each class has room
# for `capacity` boxes, which is at most their number.
define("nms", _nms, _nms_reference, per_input(16), capacity=..., is_centered=False)
