"""Each of XNNPACK's nodes in the graph's operators. Images are channels-last in both."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from hotshoe.graph import Node, apply, build, fold
from hotshoe.graph.ops.definition import require
from hotshoe.graph.sizes import Dim
from hotshoe.readers.composites.movement import reshape_inferring_size
from hotshoe.readers.composites.resize import Ratio, Sampling, resized

_TRANSPOSED_SECOND, _TRANSPOSED_FIRST, _ALIGNED_CORNERS = 1, 2, 8

# Each kind may have these flags, besides those that say how weights are stored or packed.
FLAGS = {
    "FullyConnected": _TRANSPOSED_SECOND,
    "BatchMatrixMultiply": _TRANSPOSED_FIRST | _TRANSPOSED_SECOND,
}
HARMLESS_FLAGS = _ALIGNED_CORNERS | 0x40 | 0x80 | 0x100 | 0x1000


def _same(op: str, _: Any, *operands: Node) -> Node:
    return apply(op, *operands)


def _geometry(n: Any) -> dict[str, Any]:
    return {
        "strides": (n.stride_y, n.stride_x),
        "dilations": (n.dilation_y or 1, n.dilation_x or 1),
        "pads": (n.top, n.left, n.bottom, n.right),
    }


def _conv(op: str, n: Any, x: Node, weight: Node, *bias: Node, **more: Any) -> Node:
    require(weight.shape[1:3] == (n.height, n.width), "its weights have shape {}", weight.shape)
    return apply(op, x, weight, *bias, **_geometry(n), groups=n.groups, **more)


def _conv2d(n: Any, x: Node, weight: Node, *bias: Node) -> Node:
    is_pointwise = (n.height, n.width, n.stride_y, n.stride_x, n.groups) == (1, 1, 1, 1, 1)
    is_linear = is_pointwise and not any(_geometry(n)["pads"]) and weight.shape != (1, 1, 1, 1)
    if x.op == "round_to_int8" and is_linear:
        # XNNPACK runs this as a linear layer, and so quantizes each pixel rather than each image.
        x = apply("round_to_int8", x.inputs[0], axis=3)
    return _conv("conv", n, x, weight, *bias)


def _depthwise(n: Any, x: Node, weight: Node, *bias: Node) -> Node:
    return _conv("conv", n, x, fold(build.transpose(weight, (3, 1, 2, 0))), *bias)


def _pool(op: str, n: Any, x: Node) -> Node:
    return apply(op, x, window=(n.height, n.width), **_geometry(n))


def _max_pool(n: Any, x: Node) -> Node:
    # ExecuTorch writes a maximum along a dynamic axis as a window as long as the axis's bound.
    if x.rank == 4 and 1 in (n.height, n.width) and not any(_geometry(n)["pads"]):
        axis, length = (2, n.width) if n.height == 1 else (1, n.height)
        if x.shape[axis] < length and (n.stride_y, n.stride_x)[2 - axis] == 1:
            return build.reduce("reduce_max", x, [axis])
    return _pool("max_pool", n, x)


def _fully_connected(n: Any, x: Node, weight: Node, *bias: Node) -> Node:
    rows = build.with_rank(x, max(x.rank, 2))
    result = apply("matmul", rows, weight, *bias, transpose_b=not n.flags & _TRANSPOSED_SECOND)
    return build.reshape(result, (*x.shape[:-1], result.shape[-1]))


def _batch_matmul(n: Any, a: Node, b: Node) -> Node:
    a = build.move_axis(a, -1, -2) if n.flags & _TRANSPOSED_FIRST else a
    return apply("matmul", a, build.move_axis(b, -1, -2) if n.flags & _TRANSPOSED_SECOND else b)


def _resize(n: Any, x: Node) -> Node:
    how = Sampling("linear", "align_corners" if n.flags & _ALIGNED_CORNERS else "half_pixel")
    for axis, size in ((1, n.height), (2, n.width)):
        x = resized(x, axis, Ratio(size, x.shape[axis]), size, how)
    return x


def _reshape(n: Any, x: Node) -> Node:
    shape: list[Dim] = [size or -1 for size in n.numbers_of_axes]
    return reshape_inferring_size(x, shape)


def _slice(n: Any, x: Node) -> Node:
    cuts = enumerate(zip(n.starts, n.sizes, x.shape, strict=True))
    return build.slice_axes(
        x, {i: (start, size or whole - start, 1) for i, (start, size, whole) in cuts}
    )


_SAME = {
    **{name: name.lower() for name in ("Add", "Div", "Sigmoid", "Floor", "Hardswish", "Abs")},
    **{name: name.lower() for name in ("Log", "Gelu", "Tanh", "Exp", "Sin", "Cos")},
    "Subtract": "sub",
    "Multiply": "mul",
    "Minimum": "min",
    "Maximum": "max",
    "Negate": "neg",
    "SquareRoot": "sqrt",
    "Ceiling": "ceil",
    "ApproxGelu": "gelu_tanh",
}

NODES: dict[str, Callable[..., Node]] = {
    **{kind: partial(_same, op) for kind, op in _SAME.items()},
    # These three only apply the bounds and the type of their result.
    **dict.fromkeys(("Clamp", "Convert", "Copy"), lambda n, x: x),
    **{f"Concatenate{i}": lambda n, *parts: build.concat(parts, n.axis) for i in range(2, 6)},
    "Square": lambda n, x: x * x,
    "ReciprocalSquareRoot": lambda n, x: apply("div", 1, apply("sqrt", x)),
    "LeakyReLU": lambda n, x: apply("leaky_relu", x, alpha=n.alpha),
    "ELU": lambda n, x: apply("elu", x, alpha=n.alpha),
    "PReLU": lambda n, x, slope: apply("max", x, 0) + apply("min", x, 0) * slope,
    "Softmax": lambda n, x: apply("softmax", x, axis=x.rank - 1),
    "FullyConnected": _fully_connected,
    "BatchMatrixMultiply": _batch_matmul,
    "Conv2d": _conv2d,
    "DepthwiseConv2d": _depthwise,
    "ConvTranspose2d": lambda n, *x: _conv("conv_transpose", n, *x, extra=(n.extra_y, n.extra_x)),
    "MaxPooling2d": _max_pool,
    "AvgPooling2d": partial(_pool, "avg_pool"),
    "GlobalAvgPooling2d": lambda n, x: build.reduce("reduce_mean", x, (-3, -2)),
    "ResizeBilinear2D": _resize,
    "Transpose": lambda n, x: build.transpose(x, n.numbers_of_axes or [0]),
    "Reshape": _reshape,
    "Slice": _slice,
    "ConstantPad": lambda n, x: build.pad(x, n.before, n.after, n.value),
}
