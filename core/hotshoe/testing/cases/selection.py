"""Cases for the operators that select elements by their values, and for the random ones."""

from __future__ import annotations

import numpy as np

from hotshoe.graph.ops import RANDOM
from hotshoe.signature import Array
from hotshoe.testing.cases.drawing import EVERY_TYPE, Case, CaseMaker, Drawn, Shape


def _with_ties(c: Case, shape: Shape) -> Array:
    dtype = c.pick(*EVERY_TYPE)
    x = c.array(shape, dtype, *c.pick((-2, 2), (-100, 100)))
    if x.dtype.kind != "f" or c.pick(True, False):
        return x
    return np.asarray(c.random.choice([np.nan, -np.inf, -0.0, 0, 1, np.inf], shape), dtype)


def top_k(c: Case) -> Drawn:
    x = _with_ties(c, c.pick(c.shape(1), (c.pick(1, 40), 700)))
    axis = c.axis(x)
    count = c.between(0, c.pick(x.shape[axis], min(x.shape[axis], 5)))
    return [x], {"axis": axis, "count": count, "largest": c.pick(True, False)}


def unique(c: Case) -> Drawn:
    rows = _with_ties(c, (c.pick(0, 1, 7, 40, 300), c.pick(0, 1, 1, 2, 3)))
    return [rows], {"is_sorted": c.pick(True, False)}


def nms(c: Case) -> Drawn:
    batch, classes, count = c.pick(0, 1, 1, 2), c.pick(1, 3), c.pick(0, 1, 9, 70, 300)
    boxes = c.array((batch, count, 4), low=-1, high=8)
    scores = c.array((batch, classes, count), low=0, high=1).round(c.pick(1, 6))
    limits = [np.array(c.pick(-1, 3, 40, 2**63 - 1)), np.array(c.pick(0, 0.3, 0.6), "float32")]
    limits += [np.array(0.5, "float32")] * c.between(0, 1)
    attrs = {"capacity": min(count, c.pick(20, count)), "is_centered": c.pick(True, False)}
    return [boxes, scores, *map(c.maybe_weight, limits)], attrs


CASES: dict[str, CaseMaker] = {
    "top_k": top_k,
    "nonzero": lambda c: ([c.any_array(["bool"])], {}),
    "unique": unique,
    "nms": nms,
    **dict.fromkeys(
        sorted(RANDOM), lambda c: ([], {"seed": c.between(0, 2**40), "shape": c.shape()})
    ),
}
