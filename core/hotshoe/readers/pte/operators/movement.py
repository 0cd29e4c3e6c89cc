"""Operators that make, copy and rearrange tensors. The graph ignores their dim orders."""

from __future__ import annotations

import math
from collections.abc import Callable

from hotshoe.graph import Node, apply, build
from hotshoe.graph.build import axis_of, expand, narrow, reshape, transpose
from hotshoe.graph.node import cast
from hotshoe.graph.ops.definition import F64, I64, require
from hotshoe.graph.sizes import same, same_shape
from hotshoe.readers.composites import movement
from hotshoe.readers.pte.operators.call import (
    Context,
    Dim,
    Item,
    Operand,
    Scalar,
    along_axis,
    as_tensor,
    converts,
)
from hotshoe.signature import DType

_ORDERS = "dim_order_ops"


@converts("alias_copy.out detach_copy.out lift_fresh_copy.out _conj_physical.out")
def _same(x: Node) -> Node:
    return x


@converts("clone.out")
def _clone(x: Node, memory_format: object) -> Node:
    return x


@converts("_to_copy.out")
@converts("_to_dim_order_copy.out _clone_dim_order.out", _ORDERS)
def _converted(x: Node, non_blocking: bool, order: object, *, dtype: DType) -> Node:
    return cast(x, dtype)


@converts("copy.out copy_")
def _copy(target: Node, source: Node, non_blocking: bool) -> Node:
    return expand(cast(source, target.dtype), target.shape)


@converts("full.out")
def _full(shape: list[Dim], value: Scalar, *, dtype: DType) -> Node:
    return expand(as_tensor(value, dtype), shape)


@converts("zeros.out")
def _zeros(shape: list[Dim], *, dtype: DType) -> Node:
    return _full(shape, 0, dtype=dtype)


@converts("ones.out")
def _ones(shape: list[Dim], *, dtype: DType) -> Node:
    return _full(shape, 1, dtype=dtype)


@converts("empty.out")
@converts("_empty_dim_order.out", _ORDERS)
def _empty(shape: list[Dim], order: object, *, dtype: DType) -> Node:
    return _full(shape, 0, dtype=dtype)


@converts("fill.Scalar_out fill.Tensor_out")
def _fill(x: Node, value: Operand, *, dtype: DType) -> Node:
    return expand(as_tensor(value, dtype), x.shape)


@converts("full_like.out")
def _full_like(x: Node, value: Scalar, memory_format: object, *, dtype: DType) -> Node:
    return _fill(x, value, dtype=dtype)


@converts("scalar_tensor.out")
def _scalar_tensor(value: Scalar, *, dtype: DType) -> Node:
    return as_tensor(value, dtype)


def item_distance(start: Scalar, end: Scalar | None) -> Dim | None:
    """Gives `end - start` if both are one item with different offsets, and otherwise None."""
    if isinstance(start, Item) and isinstance(end, Item) and start.tensor is end.tensor:
        return end.offset - start.offset
    return None


@converts("arange.start_out")
def _range(
    start: Scalar, end: Scalar, step: Dim | float, *, dtype: DType, context: Context
) -> Node:
    length = item_distance(start, end)
    if length is None:
        start, end = context.concrete(start), context.concrete(end)
    numbers = [n for n in (start, end, step) if not isinstance(n, Item)]
    if is_real := any(isinstance(number, float) for number in numbers):
        start, end = (float(context.concrete(n)) for n in (start, end))
        count: Dim = math.ceil((end - start) / float(step))
    else:
        count = -(-(end - start if length is None else length) // step)  # type: ignore[operator, assignment]
    wide = F64 if is_real else I64
    steps = cast(apply("iota", count=max(count, 0)), wide)
    return cast(steps * as_tensor(step, wide) + as_tensor(start, wide), dtype)


@converts("arange.out")
def _range_from_zero(end: Dim | float, *, dtype: DType, context: Context) -> Node:
    return _range(0, end, 1, dtype=dtype, context=context)


@converts("view_copy.out")
@converts("et_view.default", "executorch_prim")
def _view(x: Node, shape: list[Dim]) -> Node:
    return movement.reshape_inferring_size(x, shape)


@converts("unsqueeze_copy.out")
def _unsqueeze(x: Node, axis: int) -> Node:
    return build.unsqueeze(x, [axis])


@converts("squeeze_copy.dim_out squeeze_copy.dims_out")
def _squeeze(x: Node, axes: int | list[int]) -> Node:
    listed = axes if isinstance(axes, list) else [axes]
    # The export left a dynamic axis in place, even if it is 1 in this call.
    return build.squeeze(x, [axis for axis in listed if x.rank and same(x.shape[axis], 1)])


@converts("permute_copy.out")
def _permute(x: Node, order: list[int]) -> Node:
    return transpose(x, order)


@converts("transpose_copy.int_out")
def _swap(x: Node, first: int, second: int) -> Node:
    if not x.rank:
        return x
    order = list(range(x.rank))
    order[first], order[second] = order[second], order[first]
    return transpose(x, order)


@converts("t_copy.out")
def _matrix_transpose(x: Node) -> Node:
    return transpose(x, range(x.rank)[::-1])


@converts("expand_copy.out")
def _expand(x: Node, shape: list[Dim], implicit: bool) -> Node:
    return expand(x, [1 if same(size, -1) else size for size in shape])


@converts("repeat.out")
def _repeat(x: Node, counts: list[Dim]) -> Node:
    return movement.tile(build.with_rank(x, len(counts)), counts)


@converts("cat.out")
def _concatenate(parts: list[Node], axis: int, *, dtype: DType) -> Node:
    # PyTorch ignores a part of shape [0], whatever the rank of the others.
    kept = [as_tensor(part, dtype) for part in parts if not same_shape(part.shape, (0,))]
    return build.concat(kept, axis) if kept else as_tensor(parts[0], dtype)


@converts("stack.out")
def _stack(parts: list[Node], axis: int, *, dtype: DType) -> Node:
    return _concatenate([build.unsqueeze(part, [axis]) for part in parts], axis, dtype=dtype)


@converts("split_with_sizes_copy.out")
def _split_by_sizes(x: Node, lengths: list[Dim], axis: int) -> list[Node]:
    require(sum(lengths) == x.shape[axis], "cannot split {} into {}", x.shape, lengths)
    return movement.split(x, axis, lengths)


@converts("split_copy.Tensor_out")
def _split(x: Node, length: Dim, axis: int, *, count: int) -> list[Node]:
    return _split_by_sizes(x, [*[length] * (count - 1), x.shape[axis] - length * (count - 1)], axis)


@converts("unbind_copy.int_out")
def _unbind(x: Node, axis: int, *, count: int) -> list[Node]:
    return [build.squeeze(part, [axis]) for part in _split_by_sizes(x, [1] * count, axis)]


@converts("flip.out")
def _flip(x: Node, axes: list[int]) -> Node:
    for axis in axes:
        x = along_axis(build.flip, x, axis)
    return x


@converts("roll.out")
def _roll(x: Node, shifts: list[Dim], axes: list[int]) -> Node:
    if not axes:
        return reshape(_roll(_view(x, [-1]), shifts, [0]), x.shape)
    for shift, axis in zip(shifts, axes, strict=True):
        size = x.shape[axis]
        if moved := size and shift % size:
            x = build.concat(
                [narrow(x, axis, size - moved, moved), narrow(x, axis, 0, size - moved)], axis
            )
    return x


@converts("tril.out")
def _lower_triangle(x: Node, diagonal: Dim | Item) -> Node:
    return movement.trilu(x, as_tensor(diagonal, I64), upper=False)


def _widths(x: Node, widths: list[Dim]) -> dict[int, tuple[Dim, Dim]]:
    """PyTorch lists the last axis first."""
    pairs = zip(widths[::2], widths[1::2], strict=True)
    return {axis_of(-1 - index, x.rank): pair for index, pair in enumerate(pairs)}


@converts("constant_pad_nd.out")
def _pad(x: Node, widths: list[Dim], value: Scalar) -> Node:
    return movement.padded(x, _widths(x, widths), "constant", as_tensor(value, x.dtype))


def _pad_with_own_values(mode: str) -> Callable[..., Node]:
    def convert(x: Node, widths: list[Dim]) -> Node:
        # PyTorch crops last, so the padding may repeat elements that are then cropped.
        grown = movement.padded(x, _widths(x, [max(width, 0) for width in widths]), mode)
        return _pad(grown, [min(width, 0) for width in widths], 0)

    return convert


for _name, _mode in (("reflection", "reflect"), ("replication", "edge")):
    converts(" ".join(f"{_name}_pad{n}d.out" for n in (1, 2, 3)))(_pad_with_own_values(_mode))


@converts("pixel_shuffle.out")
def _pixel_shuffle(x: Node, factor: int) -> Node:
    *batch, channels, height, width = x.shape
    depth = channels // factor**2
    spread = transpose(_view(x, [-1, factor, factor, height, width]), (0, 3, 1, 4, 2))
    return reshape(spread, (*batch, depth, height * factor, width * factor))


@converts("pixel_unshuffle.out")
def _pixel_unshuffle(x: Node, factor: int) -> Node:
    *batch, channels, height, width = x.shape
    blocks = _view(x, [-1, height // factor, factor, width // factor, factor])
    shape = (*batch, channels * factor**2, height // factor, width // factor)
    return reshape(transpose(blocks, (0, 2, 4, 1, 3)), shape)


@converts("rand.out")
def _uniform(shape: list[Dim]) -> Node:
    return apply("random_uniform", shape=tuple(shape))


@converts("randn.out")
def _normal(shape: list[Dim]) -> Node:
    return apply("random_normal", shape=tuple(shape))
