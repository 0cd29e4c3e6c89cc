"""Operators that work element by element. Operands share a type and broadcast as in NumPy."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from hotshoe.graph.ops.definition import (
    BOOL,
    FLOATS,
    I32,
    I64,
    NUMBERS,
    OPERATORS,
    Inferred,
    Tensor,
    broadcast,
    common_type,
    define,
    per_output,
    require,
)
from hotshoe.signature import Array, DType


def _unary(x: Tensor, /, **_: Any) -> Inferred:
    return x.dtype, x.shape


def _binary(a: Tensor, b: Tensor, /) -> Inferred:
    return common_type(a, b), broadcast(a.shape, b.shape)


def _comparison(a: Tensor, b: Tensor, /) -> Inferred:
    return BOOL, _binary(a, b)[1]


def _where(test: Tensor, a: Tensor, b: Tensor, /) -> Inferred:
    require(test.dtype == BOOL, "its condition is {}, not bool", test.dtype)
    return common_type(a, b), broadcast(test.shape, a.shape, b.shape)


def _clamp(x: Tensor, /, bounds: tuple[float, float]) -> Inferred:
    require(bounds[0] <= bounds[1], "its bounds {} are not in order", bounds)
    return x.dtype, x.shape


def _erf(x: Array) -> Any:
    return np.vectorize(math.erf, otypes=[np.float64])(x)


def _gelu_tanh(x: Array) -> Any:
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def _nonzero(divisor: Array) -> Array:
    if divisor.dtype.kind != "f" and not divisor.all():
        raise ZeroDivisionError("an integer is divided by zero")
    return divisor


def _divide(a: Array, b: Array) -> Any:
    """Integers round toward zero."""
    if a.dtype.kind == "f":
        return a / b
    if object in (a.dtype, b.dtype):
        # For symbolic sizes this compares signs alone. `fmod` would put a guard on each remainder.
        return np.where((a < 0) != (b < 0), -(-a // b), a // b)
    return (a - np.fmod(a, _nonzero(b))) // b


def _power(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return np.power(a, b)
    return np.where((b < 0) & (np.abs(a) != 1), 0, np.power(a, np.where(b < 0, b % 2, b)))


def _cast(x: Array, dtype: DType) -> Array:
    return x.astype(dtype)


_DEFINED_BEFORE = set(OPERATORS)

for _name, _reference in {"abs": np.abs, "neg": np.negative, "sign": np.sign}.items():
    define(_name, _unary, _reference, None, NUMBERS)

_FLOAT_FUNCTIONS: dict[str, Any] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "sin": np.sin,
    "cos": np.cos,
    "atan": np.arctan,
    "tanh": np.tanh,
    "erf": _erf,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(x, 0),
    "gelu": lambda x: 0.5 * x * (1 + _erf(x / math.sqrt(2))),
    "gelu_tanh": _gelu_tanh,
    "hardswish": lambda x: np.clip(x + 3, 0, 6) * (x / 6),
}
for _name, _function in _FLOAT_FUNCTIONS.items():
    define(_name, _unary, _function, per_output(4), FLOATS)

define(
    "leaky_relu", _unary, lambda x, alpha: np.where(x < 0, alpha * x, x), None, FLOATS, alpha=...
)
define(
    "elu", _unary, lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x), None, FLOATS, alpha=...
)
define("clamp", _clamp, lambda x, bounds: np.clip(x, *bounds), None, FLOATS, bounds=...)
define("isnan", lambda x: (BOOL, x.shape), np.isnan, None, FLOATS)
define("not", _unary, np.logical_not, None, (BOOL,))

_ARITHMETIC: dict[str, Any] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "mod": lambda a, b: np.mod(a, _nonzero(b)),
    "fmod": lambda a, b: np.fmod(a, _nonzero(b)),
    "pow": _power,
    "max": np.maximum,
    "min": np.minimum,
}
for _name, _function in _ARITHMETIC.items():
    define(_name, _binary, _function, None, NUMBERS)
define("atan2", _binary, np.arctan2, per_output(4), FLOATS)

for _name, _function in {"equal": np.equal, "less": np.less, "less_equal": np.less_equal}.items():
    define(_name, _comparison, _function, None, NUMBERS)

for _name in ("and", "or", "xor"):
    define(_name, _binary, getattr(np, f"logical_{_name}"), None, (BOOL,))
    define(f"bitwise_{_name}", _binary, getattr(np, f"bitwise_{_name}"), None, (I32, I64))

define("where", _where, np.where)
define("cast", lambda x, dtype: (dtype, x.shape), _cast, dtype=...)

ELEMENTWISE = frozenset(OPERATORS.keys() - _DEFINED_BEFORE)
