"""Convolution and pooling.

ONNX has channels first and any number of spatial axes; our operators have channels last and two.
The transposes added here cancel in the layout pass.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from hotshoe.errors import UnsupportedError
from hotshoe.graph import Node, apply
from hotshoe.graph.build import move_axis, pad, reshape, squeeze, transpose, unsqueeze
from hotshoe.graph.ops.definition import require
from hotshoe.graph.sizes import Dim
from hotshoe.readers.onnx.operators.call import Call, converts


class _Axis(NamedTuple):
    size: Dim = 1
    window: int = 1
    stride: int = 1
    dilation: int = 1
    before: Dim = 0
    after: Dim = 0

    @property
    def reach(self) -> int:
        return (self.window - 1) * self.dilation + 1

    def padded_by(self, total: Dim, mode: str) -> _Axis:
        """The odd one of a total goes at the end for SAME_UPPER, and otherwise at the start."""
        before = total // 2 if mode == "SAME_UPPER" else total - total // 2
        return self._replace(before=before, after=total - before)


def _padding_mode(call: Call) -> str:
    return call.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def _declared_axes(call: Call, window: Sequence[Dim]) -> list[_Axis]:
    sizes = call[0].shape[2:]
    count = len(sizes)
    if count not in (1, 2):
        raise UnsupportedError(f"{count} spatial axes")
    strides, dilations = (call.integers(name) or [1] * count for name in ("strides", "dilations"))
    pads = call.integers("pads")
    pads = pads if pads and _padding_mode(call) == "NOTSET" else [0] * 2 * count
    require(min(strides) > 0, "its strides are {}", strides)
    columns = zip(
        sizes, map(int, window), strides, dilations, pads[:count], pads[count:], strict=True
    )
    return [_Axis(*column) for column in columns]


def _sliding_axes(call: Call, window: Sequence[Dim]) -> list[_Axis]:
    axes, mode = _declared_axes(call, window), _padding_mode(call)
    if not mode.startswith("SAME"):
        return axes
    return [a.padded_by(max(a.reach - 1 - (a.size - 1) % a.stride, 0), mode) for a in axes]


def _both(axes: Sequence[_Axis]) -> tuple[_Axis, _Axis]:
    return axes[0] if len(axes) == 2 else _Axis(), axes[-1]


def _geometry(axes: Sequence[_Axis]) -> dict[str, Any]:
    y, x = _both(axes)
    pads = (y.before, x.before, y.after, x.after)
    return {"strides": (y.stride, x.stride), "dilations": (y.dilation, x.dilation), "pads": pads}


def _images(x: Node) -> Node:
    moved = move_axis(x, 1, -1)
    return unsqueeze(moved, [1]) if x.rank == 3 else moved


def _channels_first(images: Node, rank: int) -> Node:
    return move_axis(squeeze(images, [1]) if rank == 3 else images, -1, 1)


def _window_of_weights(call: Call) -> Sequence[Dim]:
    window, declared = call[1].shape[2:], tuple(call.integers("kernel_shape"))
    require(declared in ((), window), "kernel_shape {} is not that of weights {}", declared, window)
    return window


def _bias(call: Call) -> list[Node]:
    return [call[2]] if call.optional(2) else []


@converts("Conv")
def _conv(call: Call) -> Node:
    geometry = _geometry(_sliding_axes(call, _window_of_weights(call)))
    operands = (_images(call[0]), _images(call[1]), *_bias(call))
    result = apply("conv", *operands, groups=call.integer("group", 1), **geometry)
    return _channels_first(result, call[0].rank)


@converts("ConvTranspose")
def _conv_transpose(call: Call) -> Node:
    axes, mode = _declared_axes(call, _window_of_weights(call)), _padding_mode(call)
    extra: list[Dim] = [*call.integers("output_padding", [0] * len(axes))]
    wanted: list[Dim] = [*call.integers("output_shape")[-len(axes) :]]
    if not wanted and mode.startswith("SAME"):
        wanted = [axis.size * axis.stride for axis in axes]
    for i, size in enumerate(wanted):
        surplus = (axes[i].size - 1) * axes[i].stride + axes[i].reach + extra[i] - size
        axes[i], extra[i] = axes[i].padded_by(max(surplus, 0), mode), extra[i] - min(surplus, 0)

    # From [inputs, outputs of a group, ...] to [outputs, inputs of a group, ...].
    groups, (inputs, outputs, *window) = call.integer("group", 1), call[1].shape
    grouped = reshape(call[1], (groups, inputs // groups, outputs, *window))
    swapped = transpose(grouped, (0, 2, 1, *range(3, grouped.rank)))
    weight = reshape(swapped, (groups * outputs, inputs // groups, *window))
    operands = (_images(call[0]), _images(weight), *_bias(call))
    result = apply(
        "conv_transpose", *operands, groups=groups, extra=(0, *extra)[-2:], **_geometry(axes)
    )
    return _channels_first(result, call[0].rank)


def _overhang(axis: _Axis) -> Dim:
    """The padding that ceil_mode adds: enough for a last window, if that starts in the input."""
    room = axis.size + axis.before + axis.after - axis.reach
    missing = -room % axis.stride
    return missing if room + missing < axis.size + axis.before else 0


def _pool(op: str, call: Call, *, counts_padding: bool) -> Node:
    x, axes = _images(call[0]), _sliding_axes(call, call.integers("kernel_shape"))
    rounds_up = call.integer("ceil_mode", 0) and _padding_mode(call) == "NOTSET"
    overhangs = [_overhang(axis) if rounds_up else 0 for axis in axes]
    if counts_padding:
        top, left, bottom, right = _geometry(axes)["pads"]
        x = pad(x, (0, top, left, 0), (0, bottom, right, 0))
        axes = [axis._replace(before=0, after=0) for axis in axes]
    axes = [a._replace(after=a.after + more) for a, more in zip(axes, overhangs, strict=True)]
    window = tuple(axis.window for axis in _both(axes))
    return _channels_first(apply(op, x, window=window, **_geometry(axes)), call[0].rank)


@converts("MaxPool")
def _max_pool(call: Call) -> Node:
    call.ignore("storage_order")  # It concerns the second output alone, which is refused.
    return _pool("max_pool", call, counts_padding=False)


@converts("AveragePool")
def _average_pool(call: Call) -> Node:
    return _pool("avg_pool", call, counts_padding=bool(call.integer("count_include_pad", 0)))
