"""TopK, composed of argmax and argmin."""

from __future__ import annotations

import numpy as np

from hotshoe.errors import UnsupportedError
from hotshoe.graph import Node, apply, build, constant
from hotshoe.graph.ops.definition import F32, I64, require
from hotshoe.readers.composites.movement import positions

_MOST_PICKED = 1024


def top_k_indices(x: Node, count: int, axis: int, *, largest: bool) -> Node:
    """Finds the indices by a selection sort that stops after `count` rounds.

    The first of equal elements comes first, and NaN counts as the largest value, as in PyTorch.
    """
    if count > _MOST_PICKED:
        raise UnsupportedError(f"k={count} (the limit is {_MOST_PICKED})")
    require(0 <= count <= x.shape[axis], "it takes {} of {}", count, x.shape[axis])
    if not count:
        return build.expand(constant(0, I64), (*x.shape[:axis], 0, *x.shape[axis + 1 :]))
    limits = (
        (-np.inf, np.inf) if x.dtype.kind == "f" else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    )
    worst, is_number = constant(limits[not largest], x.dtype), apply("equal", x, x)
    rest = apply("where", is_number, x, worst)
    # A round picks the highest priority: that of the best number left, or of a NaN.
    priorities = apply("where", is_number, constant(0, F32), 3 if largest else 1)
    if_best = apply("where", is_number, 2, priorities)
    places, is_picked, picks = positions(x.shape[axis], axis, x.rank), constant(False), []
    for _ in range(count):
        # A backend's reduce_max may flush a subnormal to 0, which no element would then equal.
        index = apply("argmax" if largest else "argmin", rest, axis=axis)
        best = apply("gather_elements", rest, index, axis=axis)
        # `index` itself could repeat among elements that equal `worst`.
        ranks = apply("where", apply("equal", rest, best), if_best, priorities)
        picks.append(apply("argmax", apply("where", is_picked, -1, ranks), axis=axis))
        is_picked = apply("or", is_picked, apply("equal", places, picks[-1]))
        rest = apply("where", is_picked, worst, rest)
    return build.concat(picks, axis)
