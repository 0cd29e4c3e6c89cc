"""Matrix products, convolution, pooling, resizing and normalization."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hotshoe.errors import UnsupportedError
from hotshoe.graph import Node, apply, build, constant, fold
from hotshoe.graph.build import reshape
from hotshoe.graph.node import cast
from hotshoe.graph.ops.definition import F32, F64, I64, require
from hotshoe.graph.sizes import hint, product, same_shape
from hotshoe.readers.composites import windows
from hotshoe.readers.composites.functions import per_channel, standardized
from hotshoe.readers.composites.movement import number
from hotshoe.readers.composites.resize import (
    Ratio,
    Sampling,
    gather_clamped,
    repeated,
    resized,
    to_float32,
)
from hotshoe.readers.pte.operators.call import Dim, as_tensor, converts

_LARGEST_TABLE = 1 << 24


@converts("mm.out bmm.out")
def _matmul(a: Node, b: Node) -> Node:
    # A linear layer whose input is not contiguous comes as a product with copies of its weights.
    copies = b.inputs[0] if b.op == "reshape" else b
    if (
        copies.op == "expand"
        and same_shape(copies.inputs[0].shape, b.shape[-2:])
        and same_shape(copies.shape[-2:], b.shape[-2:])
    ):
        require(a.shape[:-2] == b.shape[:-2], "cannot multiply {} by {}", a.shape, b.shape)
        b = copies.inputs[0]
    return apply("matmul", a, b)


@converts("linear.out")
def _linear(x: Node, weight: Node, bias: Node | None) -> Node:
    result = build.matmul(x, fold(build.move_axis(weight, -1, 0)))
    return result + bias if bias else result


@converts("addmm.out")
def _addmm(added: Node, a: Node, b: Node, beta: int | float, alpha: int | float) -> Node:
    if (alpha, beta, a.dtype) == (1, 1, F32) and same_shape(added.shape, b.shape[1:]):
        return apply("matmul", a, b, added)
    result = apply("matmul", a, b) * as_tensor(alpha, a.dtype)
    return result + added * as_tensor(beta, a.dtype) if beta else result


def _axes(x: Node, *lists: Sequence[int]) -> list[windows.Axis]:
    """Joins the window, strides, dilations and padding. A single number stands for all axes."""
    sizes = x.shape[2:]
    if len(sizes) not in (1, 2, 3):
        raise UnsupportedError(f"{len(sizes)} spatial axes")
    window, strides, dilations, pads = (
        [*each] * (len(sizes) if len(each) == 1 else 1) for each in lists
    )
    require(min(strides) > 0, "its strides are {}", strides)
    return [
        windows.Axis(*each)
        for each in zip(sizes, window, strides, dilations, pads, pads, strict=True)
    ]


@converts("convolution.out")
def _convolution(
    x: Node,
    weight: Node,
    bias: Node | None,
    strides: list[int],
    pads: list[int],
    dilations: list[int],
    is_transposed: bool,
    output_padding: list[int],
    groups: int,
) -> Node:
    axes = _axes(x, [*map(int, weight.shape[2:])], strides, dilations, pads)
    if not is_transposed:
        return windows.conv(x, weight, bias, axes, groups)
    return windows.conv_transpose(
        x, weight, bias, axes, groups, ((output_padding or [0]) * 3)[: len(axes)]
    )


def _on_batch(x: Node, function: Callable[[Node], Node]) -> Node:
    result = function(build.with_rank(x, 4))
    return reshape(result, result.shape[4 - x.rank :])


@converts("max_pool2d_with_indices.out")
def _max_pool(
    x: Node,
    window: list[int],
    strides: list[int],
    pads: list[int],
    dilations: list[int],
    ceil_mode: bool,
) -> list[Node | None]:
    axes = _axes(build.with_rank(x, 4), window, strides or window, dilations, pads)
    settings = {"ceil_mode": ceil_mode, "count_include_pad": False}
    return [_on_batch(x, lambda images: windows.pool("max_pool", images, axes, **settings)), None]


@converts("avg_pool2d.out")
def _average_pool(
    x: Node,
    window: list[int],
    strides: list[int],
    pads: list[int],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None,
) -> Node:
    axes = _axes(build.with_rank(x, 4), window, strides or window, [1], pads)
    if divisor and ceil_mode:
        # Every window must count in full, also one that overhangs the padding.
        axes, ceil_mode = (
            [a._replace(after=a.after + windows.ceil_mode_padding(a)) for a in axes],
            False,
        )
    settings = {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad or bool(divisor)}
    result = _on_batch(x, lambda images: windows.pool("avg_pool", images, axes, **settings))
    return result * (axes[0].window * axes[1].window / divisor) if divisor else result


def _adaptive_mean(x: Node, axis: int, old: int, new: int) -> Node:
    """Gathers each window. A product with weights of 0 would spread a NaN to all the others."""
    starts, ends = np.arange(new) * old // new, -(-np.arange(1, new + 1) * old // new)
    taps = starts + np.arange((ends - starts).max())[:, None]
    # A short window is filled up with a zero, which is put after the last element.
    padded = build.pad(x, [0] * x.rank, [int(i == axis) for i in range(x.rank)])
    gathered = build.gather(padded, constant(np.where(taps < ends, taps, old), I64), axis)
    counts = (ends - starts).reshape(new, *[1] * (x.rank - 1 - axis))
    return build.reduce("reduce_sum", gathered, [axis], keep=False) / constant(counts, x.dtype)


@converts("_adaptive_avg_pool2d.out")
def _adaptive_pool(x: Node, sizes: list[int]) -> Node:
    pairs = list(zip(map(int, x.shape[-2:]), sizes, strict=True))
    if 0 in sizes:
        return build.expand(constant(0, x.dtype), (*x.shape[:-2], *sizes))
    require(all(0 < old * new <= _LARGEST_TABLE for old, new in pairs), "cannot pool to {}", sizes)
    if all(old % new == 0 for old, new in pairs):
        return _average_pool(x, [old // new for old, new in pairs], [], [0], False, False, None)
    for axis, (old, new) in enumerate(pairs, x.rank - 2):
        x = _adaptive_mean(x, axis, old, new)
    return x


def _scaled(size: Dim, scale: float) -> Dim:
    """PyTorch multiplies in float64, which is exact for a scale with few bits."""
    top, bottom = scale.as_integer_ratio()
    return size * top // bottom if max(top, bottom) <= _LARGEST_TABLE else int(int(size) * scale)


def _output_sizes(
    x: Node, sizes: list[Dim] | None, scales: list[float] | None
) -> list[tuple[int, Dim, Ratio | float]]:
    """Gives each spatial axis with its new size and its scale."""
    old = x.shape[2:]
    new = sizes or [_scaled(size, scale) for size, scale in zip(old, scales or (), strict=True)]
    require(all(0 < size <= _LARGEST_TABLE for size in new), "cannot resize to {}", new)
    factors = [Ratio(b, a) for a, b in zip(old, new, strict=True)] if sizes else scales or ()
    return list(zip(range(2, x.rank), new, factors, strict=True))


@converts("upsample_nearest2d.vec_out")
def _nearest(x: Node, sizes: list[Dim] | None, scales: list[float] | None) -> Node:
    for axis, size, scale in reversed(_output_sizes(x, sizes, scales)):
        if isinstance(scale, Ratio):
            stride = number(scale.old, F64) / number(scale.new, F64)
        else:
            stride = constant(1 / scale, F64)
        # PyTorch computes this in float32, and a tie must round the same way.
        places = to_float32(cast(apply("iota", count=size), F64) * to_float32(stride))
        # A power of two leaves nothing to round.
        factor = hint(size) / max(hint(x.shape[axis]), 1) if isinstance(scale, Ratio) else scale
        copies = repeated(x, axis, size) if factor in (1, 2, 4, 8, 16) else None
        x = copies or gather_clamped(x, apply("floor", places), axis)
    return x


@converts("upsample_bilinear2d.vec_out")
def _bilinear(
    x: Node, sizes: list[Dim] | None, align_corners: bool, scales: list[float] | None
) -> Node:
    how = Sampling("linear", "align_corners" if align_corners else "half_pixel")
    for axis, size, scale in _output_sizes(x, sizes, scales):
        x = x if size == x.shape[axis] else resized(x, axis, scale, size, how)
    return x


def _antialiased(how: Sampling) -> Callable[..., Node]:
    def convert(
        x: Node, sizes: list[Dim], align_corners: bool, height: float | None, width: float | None
    ) -> Node:
        targets = _output_sizes(x, sizes, None)
        for (axis, size, ratio), scale in zip(targets, (height, width), strict=True):
            if size == (old := x.shape[axis]):
                continue
            if align_corners and 1 in (size, old):
                raise UnsupportedError("align_corners and a size of 1")
            # With antialiasing, PyTorch's align_corners changes the scale and nothing else.
            factor = Ratio(size - 1, old - 1) if align_corners else scale or ratio
            x = resized(x, axis, factor, size, how)
        return x

    return convert


_ANTIALIASING = Sampling(
    "linear", "half_pixel", antialias=True, cubic_coefficient=-0.5, excludes_outside=True
)
converts("_upsample_bilinear2d_aa.out")(_antialiased(_ANTIALIASING))
converts("_upsample_bicubic2d_aa.out")(_antialiased(_ANTIALIASING._replace(mode="cubic")))


def _affine(x: Node, gain: Node | None, bias: Node | None) -> list[Any]:
    """Gives a norm's results. The mean and deviation are None, since only training uses them."""
    x = x * gain if gain else x
    return [x + bias if bias else x, None, None]


def _channel_affine(x: Node, *vectors: Node | None) -> list[Any]:
    return _affine(x, *(vector and per_channel(vector, x) for vector in vectors))


@converts("native_layer_norm.out")
def _layer_norm(
    x: Node, row: list[Dim], gain: Node | None, bias: Node | None, epsilon: float
) -> list[Any]:
    return _affine(standardized(x, x.shape[: x.rank - len(row)], product(row), epsilon), gain, bias)


@converts("native_group_norm.out")
def _group_norm(
    x: Node,
    gain: Node | None,
    bias: Node | None,
    batch: Dim,
    channels: Dim,
    pixels: Dim,
    groups: int,
    epsilon: float,
) -> list[Any]:
    result = standardized(x, (batch, groups), channels // groups * pixels, epsilon)
    return _channel_affine(result, gain, bias)


@converts("_native_batch_norm_legit_no_training.out")
def _batch_norm(
    x: Node,
    gain: Node | None,
    bias: Node | None,
    mean: Node,
    variance: Node,
    momentum: float,
    epsilon: float,
) -> list[Any]:
    scale = apply("div", gain or 1, apply("sqrt", variance + epsilon))
    return _channel_affine(x, scale, bias - mean * scale if bias else -(mean * scale))


@converts("_native_batch_norm_legit.no_stats_out")
def _instance_norm(
    x: Node,
    gain: Node | None,
    bias: Node | None,
    is_training: bool,
    momentum: float,
    epsilon: float,
) -> list[Any]:
    rows = build.move_axis(x, 1, 0)
    result = standardized(rows, rows.shape[:1], product(rows.shape[1:]), epsilon)
    return _channel_affine(build.move_axis(result, 0, 1), gain, bias)
