"""The positions of the best few elements."""

from __future__ import annotations

import numpy as np

from hotshoe.errors import UnsupportedError
from hotshoe.graph import Node, apply, build, constant
from hotshoe.graph.node import cast
from hotshoe.graph.ops.definition import F32, I64, require
from hotshoe.readers.composites.movement import positions

_MOST_PICKED = 1024


def top_positions(x: Node, count: int, axis: int, *, largest: bool) -> Node:
    """Picks the best that is left, again and again. Of equals the first comes first."""
    if count > _MOST_PICKED:
        raise UnsupportedError(f"k={count} (the limit is {_MOST_PICKED})")
    require(0 <= count <= x.shape[axis], "it takes {} of {}", count, x.shape[axis])
    if not count:
        return build.expand(constant(0, I64), (*x.shape[:axis], 0, *x.shape[axis + 1 :]))
    worst = (
        (-np.inf, np.inf) if x.dtype.kind == "f" else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    )
    places, picks = positions(x.shape[axis], axis, x.rank), []
    is_left, is_nan = constant(True), apply("not", apply("equal", x, x))
    for _ in range(count):
        rest = apply("where", is_left, x, constant(worst[not largest], x.dtype))
        best = build.reduce("reduce_max" if largest else "reduce_min", rest, [axis])
        # Not an argmax of `rest`, which may pick a place twice among values that are the worst.
        is_best = apply("or", apply("equal", x, best), is_nan)
        picks.append(apply("argmax", cast(apply("and", is_best, is_left), F32), axis=axis))
        is_left = apply("and", is_left, apply("not", apply("equal", places, picks[-1])))
    return build.concat(picks, axis)
