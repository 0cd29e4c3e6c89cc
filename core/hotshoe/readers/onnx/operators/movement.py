"""Shapes, slices, indexing and padding."""

from __future__ import annotations

import math

from hotshoe.errors import UnsupportedError
from hotshoe.graph import Node, apply, build, constant
from hotshoe.graph.build import axes_of, axis_of, expand, narrow, reshape, sizes, transpose
from hotshoe.graph.node import cast
from hotshoe.graph.ops.definition import F32, I64, require
from hotshoe.graph.sizes import Dim, product
from hotshoe.readers.onnx.operators.call import CONVERTERS, Call, converts

CONVERTERS.update(
    {
        "Shape": lambda c: sizes(c[0].shape[c.integer("start", 0) : c.integer("end", c[0].rank)]),
        "Size": lambda c: sizes([product(c[0].shape)], ()),
        "Unsqueeze": lambda c: build.unsqueeze(c[0], c.axes(1)),
        "Transpose": lambda c: transpose(c[0], c.integers("perm", range(c[0].rank)[::-1])),
        "Expand": lambda c: expand(c[0], c.dims(1)),
        "ConstantOfShape": lambda c: expand(
            reshape(c.tensor("value") or constant(0, F32), ()), c.dims(0)
        ),
        "Concat": lambda c: build.concat(c.inputs(), c.integer("axis")),
        "Gather": lambda c: build.gather(c[0], c[1], c.integer("axis", 0)),
        "GatherElements": lambda c: apply(
            "gather_elements", c[0], c[1], axis=axis_of(c.integer("axis", 0), c[0].rank)
        ),
        "GatherND": lambda c: apply("gather_nd", c[0], c[1], batch_axes=c.integer("batch_dims", 0)),
    }
)


def _positions(count: Dim, axis: int, rank: int) -> Node:
    """0 to `count` along one axis, ready to broadcast."""
    return reshape(apply("iota", count=count), [count if i == axis else 1 for i in range(rank)])


@converts("Reshape")
def _reshape(call: Call) -> Node:
    x, shape = call[0], call.dims(1)
    if not call.integer("allowzero", 0):
        shape = [x.shape[axis] if size == 0 else size for axis, size in enumerate(shape)]
    if -1 in shape:
        free = shape.index(-1)
        rest = product(shape[:free] + shape[free + 1 :])
        fits = rest > 0 and product(x.shape) % rest == 0
        require(fits, "cannot reshape {} to {}", x.shape, shape)
        shape[free] = product(x.shape) // rest
    return reshape(x, shape)


@converts("Flatten")
def _flatten(call: Call) -> Node:
    x, axis = call[0], call.integer("axis", 1)
    require(abs(axis) <= x.rank, "axis {} is out of range for rank {}", axis, x.rank)
    return reshape(x, (product(x.shape[:axis]), product(x.shape[axis:])))


@converts("Squeeze")
def _squeeze(call: Call) -> Node:
    x = call[0]
    return build.squeeze(x, call.axes(1) or [i for i, size in enumerate(x.shape) if size == 1])


def _cut(size: Dim, start: Dim, end: Dim, step: int) -> tuple[Dim, Dim, int]:
    require(step != 0, "its step is 0")
    start, end = (place + size if place < 0 else place for place in (start, end))
    if step > 0:
        start, end = min(max(start, 0), size), min(max(end, 0), size)
    else:
        start, end = min(max(start, 0), size - 1), min(max(end, -1), size - 1)
    return start, max(-((start - end) // step), 0), step


@converts("Slice")
def _slice(call: Call) -> Node:
    x = call[0]
    starts, ends = call.integers("starts") or call.dims(1), call.integers("ends") or call.dims(2)
    axes = axes_of(call.axes(3) or range(len(starts)), x.rank)
    ranges = zip(axes, starts, ends, call.dims(4) or [1] * len(axes), strict=True)
    return build.slice_axes(x, {a: _cut(x.shape[a], s, e, int(step)) for a, s, e, step in ranges})


@converts("Split")
def _split(call: Call) -> list[Node]:
    x, axis = call[0], axis_of(call.integer("axis", 0), call[0].rank)
    total, count = x.shape[axis], call.integer("num_outputs", call.output_count)
    require(count == call.output_count, "it has {} outputs, not {}", call.output_count, count)
    lengths = [*call.integers("split")] or call.dims(1)
    if not lengths:
        require(call.opset >= 18 or total % count == 0, "cannot split {} in {}", total, count)
        most = -(-total // count)
        lengths = [max(min(most, total - i * most), 0) for i in range(count)]
    fits = len(lengths) == count and sum(lengths) == total
    require(fits, "cannot split {} into {} parts of {}", total, count, lengths)
    parts: list[Node] = []
    start: Dim = 0
    for length in lengths:
        parts.append(narrow(x, axis, start, length))
        start += length
    return parts


@converts("Tile")
def _tile(call: Call) -> Node:
    x = call[0]
    for axis, (size, repeats) in enumerate(zip(x.shape, call.dims(1), strict=True)):
        if not isinstance(repeats, int) or repeats != 1:
            before, after = x.shape[:axis], x.shape[axis + 1 :]
            rows = reshape(x, (product(before), 1, size * product(after)))
            x = reshape(expand(rows, (1, repeats, 1)), (*before, repeats * size, *after))
    return x


@converts("Range")
def _range(call: Call) -> Node:
    call.ignore("stash_type")
    start, step, dtype = reshape(call[0], ()), reshape(call[2], ()), call[0].dtype
    if dtype.kind == "f":
        count: Dim = math.ceil((call.number(1) - call.number(0)) / call.number(2))
    else:
        count = -((call.dims(0)[0] - call.dims(1)[0]) // call.dims(2)[0])
    return cast(apply("iota", count=max(count, 0)), dtype) * step + start


@converts("Trilu")
def _triangle(call: Call) -> Node:
    x, shift = call[0], call.optional(1)
    rows, columns = _positions(x.shape[-2], 0, 2), _positions(x.shape[-1], 1, 2)
    diagonal = rows + reshape(shift, ()) if shift else rows
    pair = (diagonal, columns) if call.integer("upper", 1) else (columns, diagonal)
    return apply("where", apply("less_equal", *pair), x, 0)


@converts("OneHot")
def _one_hot(call: Call) -> Node:
    depth, axis = int(call.number(1)), axis_of(call.integer("axis", -1), call[0].rank + 1)
    indices = build.unsqueeze(cast(call[0], I64), [axis])
    indices = apply("where", apply("less", indices, 0), indices + depth, indices)
    hot = apply("equal", indices, _positions(depth, axis, indices.rank))
    return apply("where", hot, narrow(call[2], 0, 1, 1), narrow(call[2], 0, 0, 1))


@converts("ScatterND")
def _scatter_nd(call: Call) -> Node:
    call.choice("reduction", "none")
    return apply("scatter_nd", call[0], call[1], call[2])


@converts("ScatterElements")
def _scatter_elements(call: Call) -> Node:
    call.choice("reduction", "none")
    x, indices, axis = call[0], cast(call[1], I64), axis_of(call.integer("axis", 0), call[0].rank)
    places = [
        indices if i == axis else expand(_positions(size, i, x.rank), indices.shape)
        for i, size in enumerate(indices.shape)
    ]
    stacked = build.concat([build.unsqueeze(place, [-1]) for place in places], -1)
    return apply("scatter_nd", x, stacked, call[2])


def _padded_positions(mode: str, size: Dim, before: Dim, after: Dim) -> Node:
    require(size > 0, "cannot pad an empty axis with its own values")
    places, last = apply("iota", count=before + size + after) - sizes([before]), sizes([size - 1])
    if mode == "wrap":
        return apply("mod", places, sizes([size]))
    if mode == "edge" or size == 1:
        return apply("min", apply("max", places, 0), last)
    return apply("abs", apply("mod", places + last, last * 2) - last)


@converts("Pad")
def _pad(call: Call) -> Node:
    x, widths = call[0], [*call.integers("pads")] or call.dims(1)
    mode = call.choice("mode", "constant", "reflect", "edge", "wrap")
    axes = axes_of(call.dims(3) or range(x.rank), x.rank)
    require(len(widths) == 2 * len(axes), "pads {} do not fit {} axes", widths, len(axes))
    before: list[Dim] = [0] * x.rank
    after = before.copy()
    for axis, first, last in zip(axes, widths[: len(axes)], widths[len(axes) :], strict=True):
        # A negative width crops, and may reach into the padding of the other end.
        size = x.shape[axis] + first + last
        start = min(-min(first, 0), x.shape[axis])
        x = narrow(x, axis, start, max(x.shape[axis] - start + min(last, 0), 0))
        before[axis] = min(max(first, 0), size)
        after[axis] = size - before[axis] - x.shape[axis]
    if mode == "constant":
        fill = call.optional(2)
        return build.pad(x, before, after, reshape(fill, ()) if fill else call.real("value", 0))
    for axis in axes:
        if before[axis] or after[axis]:
            x = build.gather(
                x, _padded_positions(mode, x.shape[axis], before[axis], after[axis]), axis
            )
    return x


def _block_size(call: Call) -> int:
    size = call.integer("blocksize")
    if call[0].rank != 4 or size < 1:
        raise UnsupportedError(f"rank {call[0].rank} and block size {size}")
    return size


@converts("DepthToSpace")
def _depth_to_space(call: Call) -> Node:
    block = _block_size(call)
    batch, channels, height, width = call[0].shape
    depth = channels // block**2
    if call.choice("mode", "DCR", "CRD") == "DCR":
        split, order = (block, block, depth), (0, 3, 4, 1, 5, 2)
    else:
        split, order = (depth, block, block), (0, 1, 4, 2, 5, 3)
    spread = transpose(reshape(call[0], (batch, *split, height, width)), order)
    return reshape(spread, (batch, depth, height * block, width * block))


@converts("SpaceToDepth")
def _space_to_depth(call: Call) -> Node:
    block = _block_size(call)
    batch, channels, height, width = call[0].shape
    order = (0, 3, 5, 1, 2, 4) if call.choice("mode", "DCR", "CRD") == "DCR" else (0, 1, 3, 5, 2, 4)
    split = reshape(call[0], (batch, channels, height // block, block, width // block, block))
    return reshape(
        transpose(split, order), (batch, channels * block**2, height // block, width // block)
    )
