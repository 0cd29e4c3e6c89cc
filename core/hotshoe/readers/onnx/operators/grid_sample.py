"""GridSample and AffineGrid. A grid's coordinates run from -1 to 1, last axis first."""

from __future__ import annotations

import itertools
from functools import partial, reduce

from hotshoe.errors import UnsupportedError
from hotshoe.graph import Node, apply, build, constant, fold
from hotshoe.graph.node import cast
from hotshoe.graph.ops.definition import I64, require
from hotshoe.graph.sizes import Dim
from hotshoe.readers.composites.functions import clamp
from hotshoe.readers.composites.movement import number, positions, stack, unstack
from hotshoe.readers.onnx.operators.call import Call, converts

_CUBIC = -0.75
_MOST_TAPS = 64


def _neighbours(place: Node, mode: str) -> list[tuple[Node, Node]]:
    """Gives the integer positions around `place`, and their interpolation weights."""
    if mode == "nearest":
        return [(apply("round", place), constant(1, place.dtype))]
    floor = apply("floor", place)
    past, short = place - floor, floor + 1 - place
    if mode.endswith("linear"):
        return [(floor, short), (floor + 1, past)]
    near = [(d * (_CUBIC + 2) - (_CUBIC + 3)) * d * d + 1 for d in (past, short)]
    far = [past * short * d * _CUBIC for d in (short, past)]
    return [(floor + i, weight) for i, weight in enumerate((far[0], *near, far[1]), -1)]


def _reflected(place: Node, size: Dim, margin: float) -> Node:
    if not margin and size == 1:
        return place * 0
    span = number(size - (not margin), place.dtype)
    return apply("abs", apply("mod", place + fold(span + margin), fold(span * 2)) - span) - margin


def _inside(place: Node, size: Dim) -> Node:
    if isinstance(size, int):
        return clamp(place, 0, size - 1)
    return apply("min", clamp(place, 0), number(size - 1, place.dtype))


def _taps(call: Call, coordinate: Node, size: Dim) -> list[tuple[Node, Node, Node]]:
    """Gives the taps along one axis: the index to read, its weight, and whether it counts."""
    mode = call.choice("mode", "linear", "nearest", "cubic", "bilinear", "bicubic")
    padding = call.choice("padding_mode", "zeros", "border", "reflection")
    margin = 0 if call.integer("align_corners", 0) else 0.5

    def folded(place: Node) -> Node:
        place = _reflected(place, size, margin) if padding == "reflection" else place
        return place if padding == "zeros" else _inside(place, size)

    place = (coordinate + 1) * fold(number(size - (not margin), coordinate.dtype) / 2) - margin
    place = place if mode.endswith("cubic") else folded(place)
    taps = []
    for whole, weight in _neighbours(place, mode):
        whole = folded(whole)
        is_inside = apply("equal", whole, _inside(whole, size))
        # A tap of weight 0 does not count, since 0 times an infinite pixel is NaN.
        counts = apply("and", is_inside, apply("less", 0, apply("abs", weight)))
        taps.append((cast(apply("where", is_inside, whole, 0), I64), weight, counts))
    return taps


def _without_taps(call: Call, grid: Node) -> Node:
    """Gives 0 for each point of the grid, or NaN if its coordinates name no pixel."""
    is_cubic, padding = call.text("mode").endswith("cubic"), call.text("padding_mode")
    allows_infinity = padding != "reflection" and not (padding == "border" and is_cubic)
    zeros = clamp(grid, 0, 0) if allows_infinity else grid - grid
    return build.reduce("reduce_sum", zeros, [-1])


@converts("GridSample")
def _grid_sample(call: Call) -> Node:
    x, grid = call[0], call[1]
    fits = x.rank == grid.rank == grid.shape[-1] + 2 and all(x.shape[2:])
    require(fits, "a grid of shape {} does not fit shape {}", grid.shape, x.shape)
    if x.dtype.kind != "f":
        raise UnsupportedError(f"an input of type {x.dtype}")
    grid = cast(grid, x.dtype)
    coordinates = unstack(grid, grid.rank - 1)[::-1]
    every = [_taps(call, c, size) for c, size in zip(coordinates, x.shape[2:], strict=True)]
    if len(every[0]) ** len(every) > _MOST_TAPS:
        raise UnsupportedError(f"{len(every)} spatial axes")
    pixels, terms = build.move_axis(x, 1, -1), [_without_taps(call, grid)]
    for taps in itertools.product(*every):
        indices, weights, tests = zip(*taps, strict=True)
        read = apply("gather_nd", pixels, stack(indices, -1), batch_axes=1)
        weight, counts = (
            build.unsqueeze(reduce(partial(apply, op), factors), [-1])
            for op, factors in (("mul", weights), ("and", tests))
        )
        terms.append(apply("where", counts, read * weight, 0))
    return build.move_axis(sum(terms[1:], terms[0]), -1, 1)


@converts("AffineGrid")
def _affine_grid(call: Call) -> Node:
    matrices, sizes = call[0], call.dims(1)[2:]
    margin, rank = 0 if call.integer("align_corners", 0) else 0.5, len(sizes) + 2
    *columns, result = (build.unsqueeze(x, range(1, rank - 1)) for x in unstack(matrices, 2))
    for axis, (size, column) in enumerate(zip(sizes, columns[::-1], strict=True), 1):
        places = cast(positions(size, axis, rank), matrices.dtype) + margin
        span = number(size if margin else max(size - 1, 1), matrices.dtype)
        result = result + (places * fold(apply("div", 2, span)) - 1) * column
    return result
