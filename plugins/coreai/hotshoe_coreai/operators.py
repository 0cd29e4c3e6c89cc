"""For each operator that the backend takes, the rule that writes it in the SDK's operators.

A rule gets the result's type, then the operands and the attributes.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from coreai import authoring as ai
from coreai.authoring import Value

from hotshoe_coreai import layers
from hotshoe_coreai.tensors import Result, clamp, like, pad, unsigned

_Rule = Callable[..., Value]


def _times(x: Value, number: float) -> Value:
    return ai.broadcasting_mul(x, like(x, number))


def _offset(x: Value, number: float) -> Value:
    return ai.broadcasting_add(x, like(x, number))


def _is_negative(x: Value) -> Value:
    return ai.broadcasting_greater(like(x, 0), x)


def _sign(x: Value) -> Value:
    positive = ai.broadcasting_where(ai.broadcasting_greater(x, like(x, 0)), like(x, 1), x)
    return ai.broadcasting_where(_is_negative(x), like(x, -1), positive)


def _floor(x: Value) -> Value:
    nearest = ai.round_(x)
    return ai.where(ai.greater(nearest, x), _offset(nearest, -1), nearest)


def _softplus(x: Value) -> Value:
    tail = ai.log(_offset(ai.exp(_times(ai.abs_(x), -1)), 1))
    return ai.add(clamp(x, (0, np.inf)), tail)


def _elu(x: Value, alpha: float) -> Value:
    return ai.where(_is_negative(x), _times(_offset(ai.exp(x), -1), alpha), x)


def _slice(result: Result, x: Value, starts: Any, steps: Any, shape: Any) -> Value:
    if not shape:
        return x
    # An end before the first element cannot be written, so a backward slice is taken forward.
    lasts = np.add(starts, np.subtract(shape, 1) * steps)
    bounds = np.minimum(starts, lasts), np.maximum(starts, lasts) + 1
    strides = np.where(np.equal(shape, 1), 1, np.abs(steps))
    forward = ai.slice_(x, *(numbers.astype(np.int32) for numbers in (*bounds, strides)))
    backward: Any = [axis for axis, step in enumerate(steps) if step < 0]
    return ai.reverse(forward, backward) if backward else forward


def _position(x: Value, axis: int) -> Value:
    return ai.cast(ai.argmax(x, axis), np.int64)


# These need only the operands and the attributes.
_PLAIN: dict[str, _Rule] = {
    "abs": ai.abs_,
    "neg": lambda x: _times(x, -1),
    "sign": _sign,
    "floor": _floor,
    "ceil": lambda x: _times(_floor(_times(x, -1)), -1),
    "round": ai.round_,
    "sqrt": ai.sqrt,
    "exp": ai.exp,
    "log": ai.log,
    "sin": ai.sin,
    "cos": ai.cos,
    "atan": ai.atan,
    "tanh": ai.tanh,
    "erf": ai.erf,
    "sigmoid": ai.sigmoid,
    "softplus": _softplus,
    "gelu": ai.gelu,
    "gelu_tanh": lambda x: ai.gelu(x, approximate="tanh"),
    "hardswish": lambda x: ai.mul(clamp(_offset(x, 3), (0, 6)), _times(x, 1 / 6)),
    "leaky_relu": lambda x, alpha: ai.where(_is_negative(x), _times(x, alpha), x),
    "elu": _elu,
    "clamp": clamp,
    "isnan": lambda x: ai.not_equal(x, x),
    "not": ai.not_,
    "add": ai.broadcasting_add,
    "sub": ai.broadcasting_sub,
    "mul": ai.broadcasting_mul,
    "div": ai.broadcasting_divide,
    "pow": ai.broadcasting_pow,
    "max": ai.broadcasting_maximum,
    "min": ai.broadcasting_minimum,
    "equal": ai.broadcasting_equal,
    "less": lambda a, b: ai.broadcasting_greater(b, a),
    "less_equal": lambda a, b: ai.or_(ai.broadcasting_greater(b, a), ai.broadcasting_equal(a, b)),
    "and": ai.broadcasting_and,
    "or": ai.broadcasting_or,
    "xor": ai.broadcasting_xor,
    "where": ai.broadcasting_where,
    "cast": lambda x, dtype: ai.cast(x, np.dtype(dtype).type),
    "transpose": lambda x, order: ai.transpose(x, unsigned(order)) if order else x,
    "concat": lambda *parts, axis: ai.concat(axis, [*parts]),
    "pad": lambda x, fill, before, after: pad(x, before, after, ai.shrink_dims(fill, [0])),
    "reduce_sum": ai.reduce_sum,
    "reduce_prod": ai.reduce_product,
    "reduce_mean": ai.reduce_mean,
    "reduce_max": ai.reduce_max,
    "reduce_min": ai.reduce_min,
    "argmax": _position,
    "argmin": lambda x, axis: _position(_times(x, -1), axis),
    "cumsum": lambda x, axis: ai.scan(x, unsigned(axis), False),
    "softmax": ai.softmax,
}


def _ignoring_result(rule: _Rule) -> _Rule:
    return lambda _, *operands, **attrs: rule(*operands, **attrs)


RULES: dict[str, _Rule] = {
    **{op: _ignoring_result(rule) for op, rule in _PLAIN.items()},
    "reshape": lambda result, x, shape: ai.reshape(x, [*result.shape]),
    "expand": lambda result, x, shape: ai.broadcast_to(x, [*result.shape]),
    "slice": _slice,
    "matmul": layers.matmul,
    "attention": layers.attention,
    "layer_norm": layers.layer_norm,
    "conv": layers.conv,
    "conv_transpose": layers.conv_transpose,
    "max_pool": layers.max_pool,
    "avg_pool": layers.avg_pool,
}
