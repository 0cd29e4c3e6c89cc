"""Resize, one axis at a time: each output is a weighted sum of a few gathered inputs.

The tables of indices and weights are float64 nodes, so sizes stay symbolic and no backend computes
them in less precision. Where the sizes are fixed, the tables become constants at once.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache
from typing import NamedTuple

import numpy as np

from hotshoe.errors import UnsupportedError
from hotshoe.graph import Node, apply, constant
from hotshoe.graph.build import expand, gather, narrow, reshape, unsqueeze
from hotshoe.graph.folding import evaluate
from hotshoe.graph.node import cast
from hotshoe.graph.ops.definition import F32, F64, I64, require
from hotshoe.graph.sizes import Dim, hint, is_static, same
from hotshoe.readers.composites.movement import number, positions
from hotshoe.signature import MAX_RANK, Array

_LONGEST_TABLE = 1 << 20
_LARGEST_SUPPORT = 512
# ONNX Runtime takes a float32 coordinate this close to a half for a tie.
_TIE_TOLERANCE = 1e-6
# float32 holds every integer up to 2 to this power.
_PRECISION = 24

COORDINATES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
)
ROUNDINGS: dict[str, Callable[[Node, float], Node]] = {
    "round_prefer_floor": lambda place, tolerance: apply("ceil", place - 0.5 - tolerance),
    "round_prefer_ceil": lambda place, tolerance: apply("floor", place + 0.5 + tolerance),
    "floor": lambda place, _: apply("floor", place),
    "ceil": lambda place, _: apply("ceil", place),
}


class Ratio(NamedTuple):
    """The scale where a model gives sizes. Dividing once, and last, makes a tie exact."""

    new: Dim
    old: Dim


Scale = Ratio | float | Node


class Sampling(NamedTuple):
    mode: str
    """It is one of "nearest", "linear" and "cubic"."""
    coordinates: str
    rounding: str = "floor"
    antialias: bool = False
    cubic_coefficient: float = -0.75
    excludes_outside: bool = False


def scaled_size(old: Dim, scale: float) -> Dim:
    """Gives floor(scale * old) as float32 rounds it, in integer arithmetic for a symbolic size."""
    require(0 < scale < math.inf, "its scale is {}", scale)
    if not is_static(old):
        exact = Fraction(scale)
        simple = exact.limit_denominator(1000)
        # A scale such as 1/300 rounds to the floor of the simple product, unless it is too low.
        is_near = -(2 ** -(_PRECISION + 1)) <= exact / simple - 1 <= 2**-_PRECISION if simple else 0
        if is_near and old * simple.numerator <= 1 << (_PRECISION - (simple != exact)):
            return old * simple.numerator // simple.denominator
        # Otherwise rounding adds up to half a unit in the last place, which doubles each octave.
        top, bottom = old * exact.numerator, exact.denominator
        for octave in range(_PRECISION - 1 if old <= 1 << _PRECISION else 0):
            if top < bottom << octave:
                return (top + (bottom << octave >> (_PRECISION + 1))) // bottom
    return math.floor(np.float32(scale) * int(old))


def to_float32(x: Node) -> Node:
    """Rounds float64 values as an operation in float32 would have."""
    return cast(cast(x, F32), F64)


def _table(wanted: Node) -> Node:
    """Computes a table now, unless it depends on a symbolic size or on data."""

    @cache
    def computed(node: Node) -> Array | None:
        if node.constant:
            return node.constant.array()
        if not is_static(node.shape) or not (node.inputs or node.op == "iota"):
            return None
        operands = [array for array in map(computed, node.inputs) if array is not None]
        return evaluate(node, operands) if len(operands) == len(node.inputs) else None

    array = computed(wanted)
    return wanted if array is None else constant(array)


def gather_clamped(x: Node, places: Node, axis: int) -> Node:
    """Gathers at whole float64 places. One beyond an end of the axis reads that end."""
    inside = apply("min", apply("max", places, 0), number(x.shape[axis] - 1, F64))
    return gather(x, _table(cast(inside, I64)), axis)


def repeated(x: Node, axis: int, size: Dim) -> Node | None:
    """Repeats each element along the axis, if `size` is the same multiple of it in every call."""
    factor = hint(size) // max(hint(x.shape[axis]), 1)
    if x.rank == MAX_RANK or not same(size, x.shape[axis] * factor):
        return None
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    copies = expand(unsqueeze(x, [axis + 1]), (*before, x.shape[axis], factor, *after))
    return reshape(copies, (*before, size, *after))


def _repeats_elements(how: Sampling, scale: Scale, old: Dim, new: Dim) -> bool:
    """Whether output i reads input i * old // new, provided that new is a multiple of old."""
    if how.coordinates.endswith("half_pixel"):
        fits = how.rounding.startswith("round")
    else:
        fits = how.coordinates == "asymmetric" and how.rounding == "floor"
    if isinstance(scale, Ratio):
        return fits and same(scale.new * old, scale.old * new)
    return fits and not isinstance(scale, Node) and float(scale).is_integer()


def _coordinates(
    mode: str, scale: Scale, old: Dim, new: Dim, rounded: Callable[[Node], Node] = lambda x: x
) -> Node:
    """Gives the input coordinate of each output. `rounded` follows each operation."""
    places = cast(apply("iota", count=new), F64)
    if mode == "align_corners":
        scale = Ratio(max(new - 1, 1), old - 1)
    elif mode == "half_pixel_symmetric":
        places += number(1 - new, F64) / 2
    elif mode != "asymmetric":
        places += 0.5
    if isinstance(scale, Ratio):
        places = rounded(rounded(places * number(scale.old, F64)) / number(scale.new, F64))
    else:
        places = rounded(places / (cast(scale, F64) if isinstance(scale, Node) else scale))
    if mode == "half_pixel_symmetric":
        return places + number(old - 1, F64) / 2
    if mode == "pytorch_half_pixel" and new == 1:
        return places * 0
    return rounded(places - 0.5) if mode.endswith("half_pixel") else places


def _nearest(how: Sampling, scale: Scale, old: Dim, new: Dim) -> Node:
    """A ratio of sizes is exact. A float32 scale is not, so its ties fall as in ONNX Runtime.

    The symmetric mode is always exact, since ONNX Runtime mixes float32 and float64 there.
    """
    if isinstance(scale, Ratio) or how.coordinates == "half_pixel_symmetric":
        return ROUNDINGS[how.rounding](_coordinates(how.coordinates, scale, old, new), 0)
    places = _coordinates(how.coordinates, scale, old, new, to_float32)
    return ROUNDINGS[how.rounding](places, _TIE_TOLERANCE)


def _cubic(distance: Node, a: float) -> Node:
    near = (distance * (a + 2) - (a + 3)) * (distance * distance) + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    beyond = apply("where", apply("less", distance, 2), far, 0)
    return apply("where", apply("less", distance, 1), near, beyond)


def _without_zero_weights(taps: Node, weights: Node) -> tuple[Node, Node]:
    """Taps of weight 0 share the heaviest tap instead, since 0 times an infinity is NaN."""
    heaviest = apply("argmax", weights, axis=0)
    is_heaviest = apply("equal", positions(taps.shape[0], 0, 2), heaviest)
    shares = apply("or", apply("equal", weights, 0), is_heaviest)
    count = apply("reduce_sum", cast(shares, F64), axes=(0,))
    share = apply("reduce_max", weights, axes=(0,)) / count
    taps = apply("where", shares, narrow(taps, 0, 0, 1) + cast(heaviest, F64), taps)
    return _table(taps), _table(apply("where", shares, share, weights))


def _filter(how: Sampling, scale: Scale, old: Dim, new: Dim) -> tuple[Node, Node]:
    """Gives the places to read and their weights, with a column for each output."""
    support = 1 if how.mode == "linear" else 2
    shrinks: Node | float = 1
    if how.antialias:
        assert not isinstance(scale, Node)
        if not isinstance(scale, Ratio):
            support, shrinks = math.ceil(support / min(scale, 1)), min(scale, 1)
        elif scale.new < scale.old:
            support = int(-(-support * scale.old // scale.new))
            shrinks = number(scale.new, F64) / number(scale.old, F64)
    if support > _LARGEST_SUPPORT or (is_static(new) and support * new > _LONGEST_TABLE):
        raise UnsupportedError(f"{2 * support} samples for each of {new} outputs")
    places = _table(_coordinates(how.coordinates, scale, old, new))
    taps = apply("floor", places) + constant(np.arange(1 - support, support + 1)[:, None], F64)
    distances = apply("abs", taps - places) * shrinks
    if how.mode == "linear":
        weights = apply("max", apply("sub", 1, distances), 0)
    else:
        weights = _cubic(distances, how.cubic_coefficient)
    if how.excludes_outside:
        is_inside = apply("and", apply("less", -1, taps), apply("less", taps, number(old, F64)))
        weights = apply("where", is_inside, weights, 0)
    return _without_zero_weights(taps, _table(weights / apply("reduce_sum", weights, axes=(0,))))


def resized(x: Node, axis: int, scale: Scale, size: Dim, how: Sampling) -> Node:
    """Resizes one axis. With antialiasing the scale decides the number of taps, so is no node."""
    old = x.shape[axis]
    if size == 0:
        return narrow(x, axis, 0, 0)
    fits = size > 0 and old > 0 and not (is_static(size) and size > _LONGEST_TABLE)
    require(fits, "cannot resize {} to {}", old, size)
    if how.mode == "nearest":
        copies = repeated(x, axis, size) if _repeats_elements(how, scale, old, size) else None
        return copies or gather_clamped(x, _nearest(how, scale, old, size), axis)
    if x.dtype.kind != "f":
        raise UnsupportedError(f"mode={how.mode!r} on {x.dtype}")
    taps, weights = _filter(how, scale, old, size)

    def term(row: int) -> Node:
        weight = reshape(narrow(weights, 0, row, 1), (size, *[1] * (x.rank - axis - 1)))
        places = reshape(narrow(taps, 0, row, 1), (size,))
        return gather_clamped(x, places, axis) * _table(cast(weight, x.dtype))

    first, *others = map(term, range(taps.shape[0]))
    return sum(others, first)
