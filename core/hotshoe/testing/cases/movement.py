"""Cases for the operators that move, select or generate elements."""

from __future__ import annotations

import numpy as np

from hotshoe.testing.cases.drawing import (
    EVERY_TYPE,
    SIZES,
    Case,
    CaseMaker,
    Drawn,
    assume,
)
from hotshoe.testing.graphs import Weight


def reshape(c: Case) -> Drawn:
    x = c.any_array(EVERY_TYPE)
    sizes = c.shuffled(x.shape)
    joined = c.between(0, x.ndim)
    return [x], {"shape": (int(np.prod(sizes[:joined])), *sizes[joined:])}


def expand(c: Case) -> Drawn:
    shape = c.shape()
    return [c.array(c.broadcast_to(shape), c.pick(*EVERY_TYPE))], {"shape": shape}


def transpose(c: Case) -> Drawn:
    x = c.any_array(EVERY_TYPE, 1)
    return [x], {"order": c.shuffled(range(x.ndim))}


def _any_slice(c: Case, size: int) -> slice:
    start, stop = (c.pick(None, None, c.between(-size, size)) for _ in range(2))
    return slice(start, stop, c.pick(1, 1, 2, 3, -1, -2, size + 1))


def slice_(c: Case) -> Drawn:
    x, plain = c.any_array(EVERY_TYPE, 1), c.pick(True, False)
    cuts = [range(size)[_any_slice(c, size)] for size in x.shape]
    cuts = (
        [range(size)[c.between(0, size // 2) : c.between(size // 2, size) + 1] for size in x.shape]
        if plain
        else cuts
    )
    starts, steps, shape = zip(*((cut.start, cut.step, len(cut)) for cut in cuts), strict=True)
    return [x], {"starts": starts, "steps": steps, "shape": shape}


def concat(c: Case) -> Drawn:
    x = c.any_array(EVERY_TYPE, 1)
    axis = c.axis(x)
    shapes = [
        (*x.shape[:axis], size, *x.shape[axis + 1 :]) for size in c.shape(0, 9, (0, 1, 1, 2, 3, 5))
    ]
    return [x, *(c.maybe_weight(c.array(shape, x.dtype.name)) for shape in shapes)], {"axis": axis}


def pad(c: Case) -> Drawn:
    x = c.any_array(EVERY_TYPE, 1)
    before, after = (tuple(c.between(0, 2) for _ in x.shape) for _ in range(2))
    zero, other = Weight(np.zeros((), x.dtype)), c.maybe_weight(c.array((), x.dtype.name))
    return [x, c.pick(zero, other)], {"before": before, "after": after}


def gather(c: Case) -> Drawn:
    x = c.any_array(EVERY_TYPE, 1)
    axis = c.axis(x)
    return [c.maybe_weight(x), c.indices(c.shape(0, 2, range(5)), x.shape[axis])], {"axis": axis}


def gather_elements(c: Case) -> Drawn:
    x = c.any_array(EVERY_TYPE, 1)
    axis = c.axis(x)
    shape = [
        c.between(1, 5) if i == axis else c.between(size // 2, size)
        for i, size in enumerate(x.shape)
    ]
    return [x, c.indices(shape, x.shape[axis])], {"axis": axis}


def gather_nd(c: Case) -> Drawn:
    x = c.any_array(EVERY_TYPE, 1)
    batch_axes = c.axis(x)
    rows = (*x.shape[:batch_axes], *c.shape(1, 2, range(1, 5)))
    addressed = x.shape[batch_axes : c.between(batch_axes + 1, x.ndim)]
    indices = np.stack([c.indices(rows, size) for size in addressed], -1)
    return [x, indices], {"batch_axes": batch_axes}


def scatter_nd(c: Case) -> Drawn:
    x = c.any_array(EVERY_TYPE, 1)
    depth = c.between(1, x.ndim)
    assume(x.size)
    places = c.random.permutation(int(np.prod(x.shape[:depth])))[: c.between(0, 6)]
    indices = np.stack(np.unravel_index(places, x.shape[:depth]), -1)
    return [x, indices, c.array((len(places), *x.shape[depth:]), x.dtype.name)], {}


def sizes(c: Case) -> Drawn:
    values = [c.pick(0, 1, -7, 384, 2**40, 2**63 - 1, -(2**63)) for _ in range(c.between(0, 5))]
    return [], {"values": tuple(values), "shape": (len(values),)}


CASES: dict[str, CaseMaker] = {
    "reshape": reshape,
    "expand": expand,
    "transpose": transpose,
    "slice": slice_,
    "concat": concat,
    "pad": pad,
    "gather": gather,
    "gather_elements": gather_elements,
    "gather_nd": gather_nd,
    "scatter_nd": scatter_nd,
    "iota": lambda c: ([], {"count": c.pick(*SIZES)}),
    "sizes": sizes,
}
