"""Selection by value: TopK, and the operators whose results have sizes that depend on data."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from hotshoe.graph import Node, apply
from hotshoe.graph.build import axis_of, gather, move_axis, narrow, reshape, sizes
from hotshoe.graph.node import cast
from hotshoe.graph.ops.definition import BOOL
from hotshoe.graph.sizes import Dim, product

Counter = Callable[[Callable[[], Node]], tuple[Node, Dim]]
"""A reader's way to make a padded result once, and to read its count, which breaks the graph."""


def top_k(x: Node, count: Dim, axis: int, *, largest: bool) -> list[Node]:
    """Gives the values and their indices."""
    axis = axis_of(axis, x.rank)
    indices = apply("top_k", x, axis=axis, count=count, largest=largest)
    return [apply("gather_elements", x, indices, axis=axis), indices]


def with_count(padded: Node) -> list[Node]:
    return [padded, narrow(padded, 0, padded.shape[0] - 1, 1)]


def true_positions(x: Node, counter: Counter) -> Node:
    """Gives the positions of the nonzero elements in the flattened tensor."""
    padded, count = counter(lambda: apply("nonzero", cast(x, BOOL)))
    return narrow(padded, 0, 0, count)


def unraveled(positions: Node, shape: Sequence[Dim], *, axis: int) -> Node:
    """Turns flat positions into a matrix of coordinates, with those of one along `axis`."""
    across = (len(shape), 1) if axis == 0 else (1, len(shape))
    positions = reshape(positions, (1, *positions.shape) if axis == 0 else (*positions.shape, 1))
    if len(shape) == 1:
        return positions
    strides = [product(shape[i + 1 :]) for i in range(len(shape))]
    return apply("mod", positions / sizes(strides, across), sizes(shape, across))


def unique(x: Node, axis: int, counter: Counter, *, is_sorted: bool) -> list[Node]:
    """Gives the distinct slices, where each first occurs, which each slice is, and their counts."""
    length, moved = x.shape[axis], move_axis(x, axis, 0)
    rows = reshape(moved, (length, product(moved.shape[1:])))
    padded, count = counter(lambda: apply("unique", rows, is_sorted=is_sorted))
    firsts, inverse = narrow(padded, 0, 0, count), narrow(padded, 0, length, length)
    return [gather(x, firsts, axis), firsts, inverse, narrow(padded, 0, 2 * length, count)]
