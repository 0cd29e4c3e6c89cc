"""Builds nodes as NumPy would be called: axes may be negative, and needless nodes are left out."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import groupby

import numpy as np

from hotshoe.graph.node import Node, apply, constant
from hotshoe.graph.ops.definition import I64, broadcast, require
from hotshoe.graph.sizes import Dim, is_static, same, same_shape


def axis_of(axis: Dim, rank: int) -> int:
    require(-rank <= axis < rank, "axis {} is out of range for rank {}", axis, rank)
    return int(axis) % rank


def axes_of(axes: Iterable[Dim], rank: int) -> list[int]:
    result = [axis_of(axis, rank) for axis in axes]
    require(len(set(result)) == len(result), "axes {} repeat", result)
    return result


def sizes(values: Sequence[Dim], shape: tuple[int, ...] | None = None) -> Node:
    """Makes an int64 tensor that holds sizes. It is a vector unless `shape` is given."""
    shape = (len(values),) if shape is None else shape
    if is_static(tuple(values)):
        return constant(np.array(values, I64).reshape(shape))
    return apply("sizes", values=tuple(values), shape=shape)


def reshape(x: Node, shape: Sequence[Dim]) -> Node:
    x = x.inputs[0] if x.op == "reshape" and not same_shape(x.shape, shape) else x
    return x if same_shape(x.shape, shape) else apply("reshape", x, shape=tuple(shape))


def unsqueeze(x: Node, axes: Sequence[Dim]) -> Node:
    shape = list(x.shape)
    for axis in sorted(axes_of(axes, x.rank + len(axes))):
        shape.insert(axis, 1)
    return reshape(x, shape)


def squeeze(x: Node, axes: Iterable[Dim]) -> Node:
    dropped = axes_of(axes, x.rank)
    require(all(x.shape[i] == 1 for i in dropped), "axes {} of {} are not 1", dropped, x.shape)
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


def with_rank(x: Node, rank: int) -> Node:
    """Adds leading axes of size 1 up to `rank`, as broadcasting does."""
    return reshape(x, (1,) * (rank - x.rank) + x.shape)


def transpose(x: Node, order: Sequence[int]) -> Node:
    require(len(order) == x.rank, "{} is no order of the axes of shape {}", order, x.shape)
    order = axes_of(order, x.rank)
    if x.op == "transpose":
        x, order = x.inputs[0], [x.attrs["order"][axis] for axis in order]
    return x if order == list(range(x.rank)) else apply("transpose", x, order=tuple(order))


def move_axis(x: Node, source: int, destination: int) -> Node:
    order = list(range(x.rank))
    order.insert(axis_of(destination, x.rank), order.pop(axis_of(source, x.rank)))
    return transpose(x, order)


def expand(x: Node, shape: Sequence[Dim]) -> Node:
    target = broadcast(x.shape, tuple(shape))
    return x if same_shape(x.shape, target) else apply("expand", x, shape=target)


def slice_axes(x: Node, cuts: dict[int, tuple[Dim, Dim, int]]) -> Node:
    """Slices the axes in `cuts`, which gives the start, count and stride for each."""
    every = [cuts.get(axis, (0, size, 1)) for axis, size in enumerate(x.shape)]
    if all(same_shape(cut, (0, size, 1)) for cut, size in zip(every, x.shape, strict=True)):
        return x
    starts, shape, steps = zip(*every, strict=True)
    return apply("slice", x, starts=starts, steps=steps, shape=shape)


def narrow(x: Node, axis: int, start: Dim, count: Dim, step: int = 1) -> Node:
    return slice_axes(x, {axis_of(axis, x.rank): (start, count, step)})


def flip(x: Node, axis: int) -> Node:
    return narrow(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


def concat(parts: Sequence[Node], axis: int) -> Node:
    joined = apply("concat", *parts, axis=axis_of(axis, parts[0].rank))
    return parts[0] if len(parts) == 1 else joined


def pad(x: Node, before: Sequence[Dim], after: Sequence[Dim], value: Node | float = 0) -> Node:
    if all(same(width, 0) for width in (*before, *after)):
        return x
    return apply("pad", x, value, before=tuple(before), after=tuple(after))


def gather(x: Node, indices: Node, axis: int) -> Node:
    return apply("gather", x, indices, axis=axis_of(axis, x.rank))


def reduce(op: str, x: Node, axes: Iterable[Dim], *, keep: bool = True) -> Node:
    ordered = sorted(axes_of(axes, x.rank))
    runs = [[*run] for _, run in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0])]
    if len(runs) > 1 and (x.dtype == "float16" or (op == "reduce_mean" and x.dtype.kind != "f")):
        # Reducing one run of axes after another would round the partial results.
        others = [axis for axis in range(x.rank) if axis not in ordered]
        reduced = reduce(op, transpose(x, others + ordered), range(len(others), x.rank))
        x = reshape(reduced, [1 if axis in ordered else n for axis, n in enumerate(x.shape)])
    else:
        for run in runs:
            x = apply(op, x, axes=tuple(axis for _, axis in run))
    return x if keep else squeeze(x, ordered)


def matmul(a: Node, b: Node) -> Node:
    """Multiplies as `numpy.matmul` does, so an operand may be a vector."""
    require(a.rank and b.rank, "cannot multiply {} by {}", a.shape, b.shape)
    result = apply("matmul", with_rank(a, 2), unsqueeze(b, [1]) if b.rank == 1 else b)
    vector_axes = [axis for axis, operand in ((-2, a), (-1, b)) if operand.rank == 1]
    return squeeze(result, vector_axes) if vector_axes else result
