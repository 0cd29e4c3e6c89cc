"""Which nodes XNNPACK takes."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from hotshoe.graph import Node

_FLOAT32 = np.dtype(np.float32)
_MAX_RANK = 6
_GROUP_MULTIPLE = 32
_MOST_SCORES = 1 << 28
# Changing a value's quantization goes through floats, which must not overflow.
_SMALLEST_SCALE, _LARGEST_SCALE = 2.0**-60, 2.0**60

# The C library runs these, which XNNPACK lacks or gets wrong. libm.c has the same order.
LIBM = ("exp", "log", "sin", "cos", "expm1")
# The values are XNNPACK's numbers for the operators.
UNARY = {
    "abs": 0,
    "gelu_tanh": 1,
    "round": 2,
    "ceil": 3,
    "clamp": 4,
    "elu": 7,
    "floor": 9,
    "gelu": 10,
    "hardswish": 11,
    "leaky_relu": 12,
    "neg": 14,
    "sigmoid": 16,
    "sqrt": 18,
    "tanh": 20,
}
BINARY = {"add": 0, "sub": 1, "mul": 2, "div": 3, "max": 4, "min": 5}
REDUCTIONS = {"reduce_sum": 0, "reduce_mean": 2, "reduce_max": 4, "reduce_min": 5}


def _convolution(node: Node) -> str | None:
    if not all(x.constant for x in node.inputs[1:]):
        return "its weights are not constant"
    return None


def _deconvolution(node: Node) -> str | None:
    if any(e >= s for e, s in zip(node.attrs["extra"], node.attrs["strides"], strict=True)):
        return "its output padding is not below its stride"
    return _convolution(node)


def _pool(node: Node) -> str | None:
    window, dilations = node.attrs["window"], node.attrs["dilations"]
    if window == (1, 1):
        return "its window is one pixel"
    if dilations != (1, 1) and (node.op == "avg_pool" or any(node.attrs["pads"])):
        return "it is dilated"
    if any(pad >= size for pad, size in zip(node.attrs["pads"], window * 2, strict=True)):
        return "a window lies wholly in the padding"
    return None


def _quantized_conv(node: Node) -> str | None:
    scales = node.inputs[2].constant
    ratio = node.attrs["first"].scale / node.attrs["result"].scale
    if scales and not 2**-32 < scales.array().min() * ratio <= scales.array().max() * ratio < 255:
        return "its scales are too far apart"
    return _convolution(node)


def _quantized_binary(node: Node) -> str | None:
    first, second, result = (node.attrs[name].scale for name in ("first", "second", "result"))
    is_sum = node.op == "quantized_add"
    factors, lowest = ((first, second), 2**-10) if is_sum else ((first * second,), 2**-16)
    if not all(lowest < factor / result < 255 for factor in factors):
        return "its scales are too far apart"
    return None


def _dynamic_matmul(node: Node) -> str | None:
    x, weight, scales, bias = node.inputs
    # Its kernels turn NaN into -inf, and the lowering multiplies the scales by a power of two.
    if bias.constant and not np.isfinite(bias.constant.array()).all():
        return "its bias is not finite"
    if scales.constant and not np.abs(scales.constant.array()).max() <= _LARGEST_SCALE:
        return "its scales are too large"
    groups = scales.shape[1]
    if groups > 1 and (weight.dtype != np.uint8 or x.shape[-1] // groups % _GROUP_MULTIPLE):
        return f"its groups are not 4-bit weights in multiples of {_GROUP_MULTIPLE}"
    return _convolution(node)


def _attention(node: Node) -> str | None:
    if not node.attrs.get("fill", 0) <= 0:
        return "its mask's fill value is not negative"
    count = prod(node.shape[:-1]) * node.inputs[1].shape[-2]
    return None if count <= _MOST_SCORES else "it would hold too many scores in memory"


_LIMITS: dict[str, Callable[[Node], str | None]] = {
    "conv": _convolution,
    "conv_transpose": _deconvolution,
    "max_pool": _pool,
    "avg_pool": _pool,
    "quantized_max_pool": _pool,
    "quantized_conv": _quantized_conv,
    "quantized_add": _quantized_binary,
    "quantized_mul": _quantized_binary,
    "dynamic_matmul": _dynamic_matmul,
    "attention": _attention,
    "masked_attention": _attention,
    "slice": lambda node: None if set(node.attrs["steps"]) == {1} else "its step is not 1",
    "pad": lambda node: None if node.inputs[1].constant else "its fill value is not constant",
    "elu": lambda node: None if 0 < node.attrs["alpha"] < np.inf else "its alpha is not positive",
    "leaky_relu": lambda node: (
        None if np.isfinite(node.attrs["alpha"]) else "its slope is not finite"
    ),
}
_UNLIMITED = ("matmul", "softmax", "layer_norm", "reshape", "transpose", "concat")
_CONVERSIONS = ("quantize", "dequantize")
OPERATORS = frozenset((*LIBM, *UNARY, *BINARY, *REDUCTIONS, *_LIMITS, *_UNLIMITED, *_CONVERSIONS))

_QUANTIZED = {op for op in OPERATORS if "quantize" in op} | {"dynamic_matmul"}
_MOVEMENTS = ("reshape", "transpose", "concat", "slice", "pad")


def reason_to_decline(node: Node) -> str | None:
    if node.op not in OPERATORS:
        return f"it has no {node.op}"
    has_variable = False
    takes_integers = node.op in _QUANTIZED or (node.dtype == np.int8 and node.op in _MOVEMENTS)
    for x in (node, *node.inputs):
        is_mask = node.op == "masked_attention" and x.dtype == np.bool_
        if x.dtype != _FLOAT32 and not takes_integers and not is_mask:
            return f"it computes in float32, not {x.dtype}"
        if len(x.shape) > _MAX_RANK:
            return f"its limit is rank {_MAX_RANK}"
        if 0 in x.shape:
            return "an operand is empty"
        has_variable |= x is not node and not x.constant
    if not has_variable:
        return "all its operands are constant"
    for name in ("first", "second", "result"):
        if name in node.attrs and not _SMALLEST_SCALE <= node.attrs[name].scale <= _LARGEST_SCALE:
            return "its scale is too large or too small"
    return _LIMITS[node.op](node) if node.op in _LIMITS else None
