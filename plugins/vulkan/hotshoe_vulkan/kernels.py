"""One function for each shader, which lays out its constants as the shader declares them."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from math import prod
from typing import Any, NamedTuple

from hotshoe.graph import Node
from hotshoe_vulkan.program import Buffer, Dispatch, Kernel
from hotshoe_vulkan.support import BINARY, LINES, MAX_RANK, UNARY

MAP_OPERATIONS = (*BINARY, "select")

_TEAM = 64
_LARGEST_FLOAT = 3.4028234e38


class Activation(NamedTuple):
    """The function that a kernel applies last to each result, and its two parameters."""

    number: int = 0
    p: float = 0.0
    q: float = 0.0

    @classmethod
    def of(cls, op: str, *parameters: float) -> Activation:
        finite = (max(min(float(p), _LARGEST_FLOAT), -_LARGEST_FLOAT) for p in parameters)
        return cls(UNARY.index(op) + 1, *finite)


NO_ACTIVATION = Activation()


class View(NamedTuple):
    buffer: Buffer
    strides: Sequence[int]
    start: int = 0


def dense(buffer: Buffer, shape: Sequence[int], rank: int = 0) -> View:
    """Views a contiguous buffer with `rank` axes, broadcasting those of size 1."""
    strides = [0 if size == 1 else prod(shape[axis + 1 :]) for axis, size in enumerate(shape)]
    return View(buffer, [0] * (rank - len(shape)) + strides)


def map_elements(
    shape: Sequence[int],
    views: Sequence[View],
    op: str = "",
    activation: Activation = NO_ACTIVATION,
) -> Dispatch:
    """Makes an elementwise dispatch. `views` are the result, and one or two operands."""
    axes: list[list[int]] = []  # From the innermost: the size, and each view's stride.
    for axis in reversed(range(len(shape))):
        strides = [view.strides[axis] for view in views] + [0] * (3 - len(views))
        if axes and strides == [stride * axes[-1][0] for stride in axes[-1][1:]]:
            axes[-1][0] *= shape[axis]
        elif shape[axis] != 1:
            axes.append([shape[axis], *strides])
    axes = axes or [[1, 0, 0, 0]]

    def is_wide(index: int, view: View) -> bool:
        inner, *outer = (axis[1 + index] for axis in axes)
        return (inner == 0 and index > 0) or (
            inner == 1 and not any(n % 4 for n in (view.start, *outer))
        )

    wide = axes[0][0] % 4 == 0 and all(map(is_wide, range(3), views))
    count = prod(shape) // (4 if wide else 1)
    columns = zip(*axes, *[[0] * 4] * (MAX_RANK - len(axes)), strict=True)
    pushed = [
        *activation[1:],
        count,
        views[0].start,
        views[1].start,
        *(n for c in columns for n in c),
    ]
    choices = (activation.number, MAP_OPERATIONS.index(op) + 1 if op else 0, len(axes), wide)
    return Dispatch(Kernel.MAP, [view.buffer for view in views], (count, 1, 1), choices, pushed)


def geometry(node: Node) -> list[int]:
    """Lists the image, the result's image, the window, the strides, the dilations and the pads."""
    window = node.attrs.get("window") or node.inputs[1].shape[1:3]
    attrs = node.attrs
    images = (*node.inputs[0].shape[1:3], *node.shape[1:3])
    return [*images, *window, *attrs["strides"], *attrs["dilations"], *attrs["pads"][:2]]


def slide(node: Node, buffers: Sequence[Buffer], activation: Activation) -> Dispatch:
    width = 1 if node.shape[3] % 4 else 4
    count = prod(node.shape) // width
    choices = (activation.number, ("conv", "max_pool", "avg_pool").index(node.op), width == 4)
    pushed = [*activation[1:], count, node.shape[3] // width, *geometry(node)]
    return Dispatch(Kernel.WINDOW, buffers, (count, 1, 1), choices, pushed)


def along_lines(
    op: str,
    buffers: Sequence[Buffer],
    shape: Sequence[int],
    axes: Sequence[int],
    epsilon: float = 0.0,
    zero_rows: int = 0,
) -> Dispatch:
    length, inner = prod(shape[axes[0] : axes[-1] + 1]), prod(shape[axes[-1] + 1 :])
    count = prod(shape) // length
    # One thread for each line reads neighbouring addresses only if the lines are interleaved.
    team = _TEAM if length >= (_TEAM if inner == 1 else 16 * _TEAM) else 1
    pushed = [epsilon, count, length, inner, zero_rows or len(buffers) > 2]
    return Dispatch(Kernel.LINES, buffers, (count * team, 1, 1), (0, LINES.index(op), team), pushed)


class Left(IntEnum):
    MATRIX, IMAGES, SPREAD_IMAGES = range(3)


class Right(IntEnum):
    PACKED, PACKED_HALVES, STRIDED = range(3)


class Product(NamedTuple):
    """The push constants of shaders/product.glsl, in its order. Strides are in elements."""

    rows: int
    columns: int
    depth: int
    batch_count: int
    left_stride: int
    result_stride: int
    result_start: int
    left_batch: int
    right_batch: int
    result_batch: int
    right_depth_stride: int
    right_column_stride: int


def multiply(
    sizes: Product,
    buffers: Sequence[Buffer],
    left: Left,
    right: Right,
    activation: Activation,
    window: Sequence[Any] = (1,) * 12,
) -> Dispatch:
    wide_left = not any(n % 4 for n in (sizes.depth, sizes.left_stride, sizes.left_batch))
    placement = (sizes.columns, sizes.result_stride, sizes.result_start, sizes.result_batch)
    choices = (activation.number, left, right, wide_left, not any(n % 4 for n in placement))
    extents = (sizes.columns, sizes.rows, sizes.batch_count)
    return Dispatch(Kernel.PRODUCT, buffers, extents, choices, [*activation[1:], *sizes, *window])
