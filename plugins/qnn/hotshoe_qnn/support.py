"""Which nodes HTP takes."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from hotshoe_qnn.hazards import hazard
from hotshoe_qnn.limits import ABSORBING

if TYPE_CHECKING:
    from hotshoe.graph import Node

_MAX_RANK = 4
# HTP has no room for a product over 65,536 terms, and it is slow to compile such a long axis.
_LONGEST_AXIS = 56 * 1024
_MAX_RANKS = dict.fromkeys(("reshape", "transpose", "slice", "concat"), 5)

# These operators have the same attributes in ONNX, under the names given here.
DIRECT = {
    "abs": "Abs",
    "neg": "Neg",
    "tanh": "Tanh",
    "sigmoid": "Sigmoid",
    "gelu": "Gelu",
    # The two differ by less than 5e-4, which is within float16's rounding.
    "gelu_tanh": "Gelu",
    "hardswish": "HardSwish",
    "softmax": "Softmax",
    "concat": "Concat",
}
BINARY = {"add": "Add", "sub": "Sub", "mul": "Mul", "div": "Div", "max": "Max", "min": "Min"}
REDUCTIONS = {
    "reduce_sum": "ReduceSum",
    "reduce_mean": "ReduceMean",
    "reduce_max": "ReduceMax",
    "reduce_min": "ReduceMin",
}

_REFUSALS = {
    **dict.fromkeys(
        ("floor", "ceil", "round", "sign", "mod", "fmod", "equal", "less", "less_equal"),
        "it is discontinuous, so rounding to float16 would change its result",
    ),
    **dict.fromkeys(("argmax", "argmin"), "rounding to float16 would make ties"),
    **dict.fromkeys(("sin", "cos", "atan"), "HTP gets it wrong for large arguments"),
    **dict.fromkeys(
        ("gather", "gather_elements", "gather_nd", "scatter_nd"),
        "HTP cuts int64 indices to 32 bits",
    ),
    "softplus": "HTP's is off by 1% near zero",
    "isnan": "HTP turns NaN into a number",
    "erf": "HTP has erf only as a part of gelu",
}


def _convolution(node: Node) -> str | None:
    if not all(x.constant for x in node.inputs[1:]):
        return "its weights are not constant"
    if node.attrs["strides"] != (1, 1) and node.attrs["dilations"] != (1, 1):
        return "it is both strided and dilated"
    if node.inputs[1].shape[1:3] == (1, 1) and len(set(node.attrs["strides"])) > 1:
        return "HTP gets a 1x1 convolution with unequal strides wrong"
    return None


def _pad(node: Node) -> str | None:
    if any(node.attrs["after"][-1:]):
        return "HTP leaves other values in the padding after the last axis"
    fill = node.inputs[1].constant
    return None if fill and not fill.array().any() else "HTP fills with 0 whatever it is told"


def _deconvolution(node: Node) -> str | None:
    if node.attrs["groups"] != 1 or node.attrs["dilations"] != (1, 1):
        return "it is grouped or dilated"
    if any(e >= s for e, s in zip(node.attrs["extra"], node.attrs["strides"], strict=True)):
        return "its output padding is not below its stride"
    if any(e > p for e, p in zip(node.attrs["extra"], node.attrs["pads"][2:], strict=True)):
        return "HTP leaves the bias out of output padding that no filter reaches"
    return _convolution(node)


def _pool(node: Node) -> str | None:
    if node.attrs["dilations"] != (1, 1):
        return "it is dilated"
    if any(p >= size for p, size in zip(node.attrs["pads"], node.attrs["window"] * 2, strict=True)):
        return "a window lies wholly in the padding"
    return None


def _average_pool(node: Node) -> str | None:
    pads, sides = node.attrs["pads"], node.inputs[0].shape[1:3]
    if pads[:2] != pads[2:]:
        return "HTP crashes or gets it wrong with uneven padding"
    if any(size > side for size, side in zip(node.attrs["window"], sides, strict=True)):
        return "HTP miscounts a window that is larger than the image"
    return _pool(node)


def _masked_attention(node: Node) -> str | None:
    masks = node.inputs[3:]
    if len(masks) > 1:
        return "it has both a boolean mask and an added one"
    if masks and masks[0].dtype == bool and node.attrs["fill"] > -ABSORBING:
        return "its fill is not low enough for the mask to be added"
    return None


_LIMITS: dict[str, Callable[[Node], str | None]] = {
    "conv": _convolution,
    "conv_transpose": _deconvolution,
    "max_pool": _pool,
    "avg_pool": _average_pool,
    "slice": lambda node: None if min(node.attrs["steps"], default=0) > 0 else "it runs backwards",
    "pad": _pad,
    "masked_attention": _masked_attention,
}
_UNLIMITED = (
    *("clamp", "elu", "leaky_relu", "exp", "sqrt", "log"),
    *("reshape", "expand", "transpose", "layer_norm", "matmul", "attention"),
)
OPERATORS = frozenset((*DIRECT, *BINARY, *REDUCTIONS, *_LIMITS, *_UNLIMITED))


def reason_to_decline(node: Node) -> str | None:
    if node.op not in OPERATORS:
        return _REFUSALS.get(node.op, f"it has no {node.op}")
    for x in (node, *node.inputs):
        if x.dtype == np.int64:
            return "HTP cuts int64 to 32 bits"
        if x.dtype != np.float32 and node.op != "masked_attention":
            return f"it takes float32, not {x.dtype}"
        if x.rank > (most := _MAX_RANKS.get(node.op, _MAX_RANK)):
            return f"its limit is rank {most}"
        if max(x.shape, default=1) > _LONGEST_AXIS:
            return f"HTP compiles an axis beyond {_LONGEST_AXIS} slowly or not at all"
        if 0 in x.shape:
            return "an operand is empty"
    if all(x.constant for x in node.inputs):
        return "all its operands are constant"
    return (_LIMITS[node.op](node) if node.op in _LIMITS else None) or hazard(node)
