"""For each operator that the backend takes, the rule that writes it in the SDK's operators.

A rule gets the result's type, then the operands and the attributes.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from coreai import authoring as ai
from coreai.authoring import Value

from hotshoe_coreai import indexing, layers
from hotshoe_coreai.tensors import clamp, constant, like, pad, reshape, unsigned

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


def _log1p(x: Value) -> Value:
    # Near zero, 1 + x would round most of x away.
    is_small = ai.broadcasting_greater(like(x, 0.5), ai.abs_(x))
    near_zero = _times(ai.atanh(ai.divide(x, _offset(x, 2))), 2)
    return ai.where(is_small, near_zero, ai.log(_offset(x, 1)))


def _softplus(x: Value) -> Value:
    return ai.add(clamp(x, (0, np.inf)), _log1p(ai.exp(_times(ai.abs_(x), -1))))


def _mod(a: Value, b: Value) -> Value:
    """The SDK's remainder has the sign of `a`, and this one that of `b`."""
    rest = ai.broadcasting_modulo(a, b)
    differs = ai.broadcasting_xor(_is_negative(rest), _is_negative(b))
    is_off = ai.and_(differs, ai.broadcasting_not_equal(rest, like(a, 0)))
    return ai.where(is_off, ai.broadcasting_add(rest, b), rest)


def _gated(x: Value, gate: Value) -> Value:
    return ai.mul(_times(x, 0.5), _offset(gate, 1))


def _gelu_tanh(x: Value) -> Value:
    cubic = ai.add(x, _times(ai.mul(ai.mul(x, x), x), 0.044715))
    return _gated(x, ai.tanh(_times(cubic, (2 / np.pi) ** 0.5)))


def _elu(x: Value, alpha: float) -> Value:
    return ai.where(_is_negative(x), _times(_offset(ai.exp(x), -1), alpha), x)


def _argmax(x: Value, axis: int) -> Value:
    # The SDK's skips a NaN, where ours gives the first one's position.
    nans = ai.not_equal(x, x)
    first_nan = ai.argmax(ai.cast(nans, np.float32), axis)
    positions = (ai.cast(found, np.int64) for found in (first_nan, ai.argmax(x, axis)))
    return ai.where(ai.any_(nans, [axis]), *positions)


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
    "log1p": _log1p,
    "sin": ai.sin,
    "cos": ai.cos,
    "atan": ai.atan,
    "tanh": ai.tanh,
    "erf": ai.erf,
    "sigmoid": ai.sigmoid,
    "softplus": _softplus,
    # The SDK's own gelu crashes its compiler whenever that finds the operand to be constant.
    "gelu": lambda x: _gated(x, ai.erf(_times(x, 0.5**0.5))),
    "gelu_tanh": _gelu_tanh,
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
    "mod": _mod,
    "fmod": ai.broadcasting_modulo,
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
    "iota": lambda count: constant(np.arange(count, dtype=np.int64)),
    "slice": indexing.cut,
    "concat": lambda *parts, axis: ai.concat(axis, [*parts]),
    "pad": lambda x, fill, before, after: pad(x, before, after, ai.shrink_dims(fill, [0])),
    "reduce_sum": ai.reduce_sum,
    "reduce_prod": ai.reduce_product,
    "reduce_mean": ai.reduce_mean,
    "reduce_max": ai.reduce_max,
    "reduce_min": ai.reduce_min,
    "argmax": _argmax,
    "argmin": lambda x, axis: _argmax(_times(x, -1), axis),
    "cumsum": lambda x, axis: ai.scan(x, unsigned(axis), False),
    "softmax": ai.softmax,
}


def _ignoring_result(rule: _Rule) -> _Rule:
    return lambda _, *operands, **attrs: rule(*operands, **attrs)


RULES: dict[str, _Rule] = {
    **{op: _ignoring_result(rule) for op, rule in _PLAIN.items()},
    "reshape": lambda result, x, shape: reshape(x, result.shape),
    "sizes": lambda result, values, shape: constant(
        np.array(values, np.int64).reshape(result.shape)
    ),
    "expand": lambda result, x, shape: ai.broadcast_to(x, [*result.shape]),
    "gather": indexing.gather,
    "gather_elements": indexing.gather_elements,
    "gather_nd": indexing.gather_nd,
    "scatter_nd": indexing.scatter_nd,
    "matmul": layers.matmul,
    "attention": layers.attention,
    "masked_attention": layers.attention,
    "layer_norm": layers.layer_norm,
    "conv": layers.conv,
    "conv_transpose": layers.conv_transpose,
    "max_pool": layers.max_pool,
    "avg_pool": layers.avg_pool,
}
