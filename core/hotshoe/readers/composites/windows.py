"""Convolution and pooling with channels first, and one or two spatial axes.

Our operators have channels last. The transposes added here cancel in the layout pass.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from hotshoe.graph import Node, apply
from hotshoe.graph.build import (
    move_axis,
    pad,
    reshape,
    squeeze,
    transpose,
    unsqueeze,
)
from hotshoe.graph.sizes import Dim


class Axis(NamedTuple):
    size: Dim = 1
    window: int = 1
    stride: int = 1
    dilation: int = 1
    before: Dim = 0
    after: Dim = 0

    @property
    def reach(self) -> int:
        return (self.window - 1) * self.dilation + 1


def _both(axes: Sequence[Axis]) -> tuple[Axis, Axis]:
    return axes[0] if len(axes) == 2 else Axis(), axes[-1]


def _geometry(axes: Sequence[Axis]) -> dict[str, Any]:
    y, x = _both(axes)
    pads = (y.before, x.before, y.after, x.after)
    return {"strides": (y.stride, x.stride), "dilations": (y.dilation, x.dilation), "pads": pads}


def _images(x: Node) -> Node:
    moved = move_axis(x, 1, -1)
    return unsqueeze(moved, [1]) if x.rank == 3 else moved


def _channels_first(images: Node, rank: int) -> Node:
    return move_axis(squeeze(images, [1]) if rank == 3 else images, -1, 1)


def _overhang(axis: Axis) -> Dim:
    """The padding that ceil_mode adds: enough for a last window, if that starts in the input."""
    room = axis.size + axis.before + axis.after - axis.reach
    missing = -room % axis.stride
    return missing if room + missing < axis.size + axis.before else 0


def conv(x: Node, weight: Node, bias: Node | None, axes: Sequence[Axis], groups: int) -> Node:
    operands = (_images(x), _images(weight), *filter(None, [bias]))
    return _channels_first(apply("conv", *operands, groups=groups, **_geometry(axes)), x.rank)


def conv_transpose(
    x: Node,
    weight: Node,
    bias: Node | None,
    axes: Sequence[Axis],
    groups: int,
    extra: Sequence[Dim],
) -> Node:
    # From [inputs, outputs of a group, ...] to [outputs, inputs of a group, ...].
    inputs, outputs, *window = weight.shape
    grouped = reshape(weight, (groups, inputs // groups, outputs, *window))
    swapped = transpose(grouped, (0, 2, 1, *range(3, grouped.rank)))
    weight = reshape(swapped, (groups * outputs, inputs // groups, *window))
    operands = (_images(x), _images(weight), *filter(None, [bias]))
    result = apply(
        "conv_transpose", *operands, groups=groups, extra=(0, *extra)[-2:], **_geometry(axes)
    )
    return _channels_first(result, x.rank)


def pool(op: str, x: Node, axes: Sequence[Axis], *, rounds_up: bool, counts_padding: bool) -> Node:
    images, overhangs = _images(x), [_overhang(axis) if rounds_up else 0 for axis in axes]
    if counts_padding:
        top, left, bottom, right = _geometry(axes)["pads"]
        images = pad(images, (0, top, left, 0), (0, bottom, right, 0))
        axes = [axis._replace(before=0, after=0) for axis in axes]
    axes = [a._replace(after=a.after + more) for a, more in zip(axes, overhangs, strict=True)]
    window = tuple(axis.window for axis in _both(axes))
    return _channels_first(apply(op, images, window=window, **_geometry(axes)), x.rank)
