"""Arithmetic, logic and activations. Each computes in the type that the file gives its result."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from hotshoe.errors import UnsupportedError
from hotshoe.graph import Node, apply, build
from hotshoe.graph.folding import scalar
from hotshoe.graph.node import cast
from hotshoe.graph.ops.definition import BOOL, F32, F64, I64
from hotshoe.readers.composites import functions
from hotshoe.readers.pte.operators.call import Item, Operand, Scalar, as_tensor, converts
from hotshoe.signature import DType

_Unary = Callable[[Node], Node]
_Binary = Callable[[Node, Node], Node]


def _for_floats(function: _Unary) -> _Unary:
    return lambda x: function(x) if x.dtype.kind == "f" else x


def _logarithm(base: int, x: Node) -> Node:
    """In float32 the quotient would miss whole numbers, and floor(log2(8192)) would be 12."""
    return cast(apply("log", cast(x, F64)) / math.log(base), x.dtype)


_UNARY: dict[str, _Unary] = {
    **{
        op: partial(apply, op)
        for op in (
            "abs",
            "neg",
            "sign",
            "sqrt",
            "exp",
            "expm1",
            "log",
            "log1p",
            "sin",
            "cos",
            "atan",
            "tanh",
            "erf",
            "sigmoid",
        )
    },
    **{op: _for_floats(partial(apply, op)) for op in ("floor", "ceil", "round")},
    "trunc": _for_floats(functions.trunc),
    "relu": lambda x: functions.clamp(x, 0),
    "reciprocal": lambda x: apply("div", 1, x),
    "rsqrt": lambda x: apply("div", 1, apply("sqrt", x)),
    "log2": partial(_logarithm, 2),
    "log10": partial(_logarithm, 10),
    "tan": lambda x: apply("sin", x) / apply("cos", x),
    "asin": functions.asin,
    "acos": functions.acos,
    **functions.HYPERBOLIC,
    "bitwise_not": lambda x: (
        apply("not", x)
        if x.dtype == BOOL
        else -x - 1
        if x.dtype.kind == "i"
        else apply("sub", np.iinfo(x.dtype).max, x)
    ),
    "logical_not": lambda x: apply("not", cast(x, BOOL)),
}


def _unary(function: _Unary) -> Callable[..., Node]:
    def convert(x: Node, *, dtype: DType) -> Node:
        return function(cast(x, dtype))

    return convert


for _name, _one in _UNARY.items():
    converts(f"{_name}.out")(_unary(_one))


def _floor_divide(a: Node, b: Node) -> Node:
    """Follows Python's `//`, which corrects the truncated quotient by the remainder's sign."""
    remainder, quotient = apply("fmod", a, b), a / b
    is_above = apply("less", apply("sign", remainder) * apply("sign", b), 0)
    if a.dtype.kind != "f":
        return quotient - cast(is_above, a.dtype)
    whole = apply("round", (a - remainder) / b) - cast(is_above, a.dtype)
    # A zero takes the sign of the true quotient.
    signed = apply("where", apply("equal", whole, 0), quotient * 0, whole)
    return apply("where", apply("equal", b, 0), quotient, signed)


def _bitwise(op: str, a: Node, b: Node) -> Node:
    return apply(op if a.dtype == BOOL else f"bitwise_{op}", a, b)


_BINARY: dict[str, _Binary] = {
    "mul.out mul.Scalar_out": Node.__mul__,
    "div.out div.Scalar_out": Node.__truediv__,
    "floor_divide.out": _floor_divide,
    "remainder.Tensor_out remainder.Scalar_out": partial(apply, "mod"),
    "fmod.Tensor_out fmod.Scalar_out": partial(apply, "fmod"),
    "pow.Tensor_Tensor_out pow.Scalar_out": partial(apply, "pow"),
    "maximum.out": partial(apply, "max"),
    "minimum.out": partial(apply, "min"),
    "atan2.out": partial(apply, "atan2"),
    **{
        f"logical_{op}.out bitwise_{op}.Tensor_out bitwise_{op}.Scalar_out": partial(_bitwise, op)
        for op in ("and", "or", "xor")
    },
}


def _binary(function: _Binary) -> Callable[..., Node]:
    def convert(a: Operand, b: Operand, *, dtype: DType) -> Node:
        return function(as_tensor(a, dtype), as_tensor(b, dtype))

    return convert


for _names, _two in _BINARY.items():
    converts(_names)(_binary(_two))


@converts("pow.Tensor_Scalar_out")
def _power(x: Node, exponent: Scalar, *, dtype: DType) -> Node:
    # PyTorch takes roots for these, which differ from the powers at -0 and -inf.
    if isinstance(exponent, float) and abs(exponent) == 0.5:
        return _UNARY["sqrt" if exponent > 0 else "rsqrt"](cast(x, dtype))
    return apply("pow", cast(x, dtype), as_tensor(exponent, dtype))


def _scaled(x: Operand, factor: Scalar, dtype: DType) -> Node:
    scale = as_tensor(factor, dtype)
    return as_tensor(x, dtype) if scalar(scale) == 1 else as_tensor(x, dtype) * scale


@converts("add.out add.Scalar_out")
def _add(a: Node, b: Operand, alpha: Scalar, *, dtype: DType) -> Node:
    return as_tensor(a, dtype) + _scaled(b, alpha, dtype)


@converts("sub.out sub.Scalar_out")
def _subtract(a: Node, b: Operand, alpha: Scalar, *, dtype: DType) -> Node:
    return as_tensor(a, dtype) - _scaled(b, alpha, dtype)


@converts("rsub.Scalar_out")
def _subtract_from(a: Node, b: Operand, alpha: Scalar, *, dtype: DType) -> Node:
    return as_tensor(b, dtype) - _scaled(a, alpha, dtype)


@converts("div.out_mode div.Scalar_mode_out")
def _divide(a: Node, b: Operand, mode: str | None, *, dtype: DType) -> Node:
    a, b = as_tensor(a, dtype), as_tensor(b, dtype)
    modes = {None: a / b, "trunc": _UNARY["trunc"](a / b), "floor": _floor_divide(a, b)}
    return modes[mode]


def _compared_type(a: Node, b: Operand) -> DType:
    """Follows PyTorch's type promotion: a number or a 0-d tensor does not widen a float."""
    other = b.tensor if isinstance(b, Item) else b
    if not isinstance(other, Node):
        if a.dtype.kind == "f" or isinstance(other, float):
            return a.dtype if a.dtype.kind == "f" else F32
        fits = (
            a.dtype != BOOL
            and isinstance(other, int)
            and np.can_cast(np.min_scalar_type(other), a.dtype)
        )
        return a.dtype if fits else I64
    floats = sorted(
        (x for x in (a, other) if x.dtype.kind == "f"), key=lambda x: (x.rank > 0, x.dtype)
    )
    return floats[-1].dtype if floats else np.promote_types(a.dtype, other.dtype)


def _comparison(op: str, *, swapped: bool = False, negated: bool = False) -> Callable[..., Node]:
    def convert(a: Node, b: Operand) -> Node:
        pair = [as_tensor(x, _compared_type(a, b)) for x in ((b, a) if swapped else (a, b))]
        return apply("not", apply(op, *pair)) if negated else apply(op, *pair)

    return convert


for _name, _converter in {
    "eq": _comparison("equal"),
    "ne": _comparison("equal", negated=True),
    "lt": _comparison("less"),
    "le": _comparison("less_equal"),
    "gt": _comparison("less", swapped=True),
    "ge": _comparison("less_equal", swapped=True),
}.items():
    converts(f"{_name}.Scalar_out {_name}.Tensor_out")(_converter)


@converts("isnan.out")
def _is_nan(x: Node) -> Node:
    return apply("isnan", x if x.dtype.kind == "f" else cast(x, F32))


@converts("isinf.out")
def _is_infinite(x: Node) -> Node:
    return apply("equal", apply("abs", x if x.dtype.kind == "f" else cast(x, F32)), math.inf)


@converts("where.self_out")
def _where(test: Node, a: Node, b: Node, *, dtype: DType) -> Node:
    return apply("where", cast(test, BOOL), as_tensor(a, dtype), as_tensor(b, dtype))


@converts("masked_fill.Scalar_out")
def _masked_fill(x: Node, mask: Node, value: Scalar) -> Node:
    return apply("where", mask, as_tensor(value, x.dtype), x)


@converts("clamp.out clamp.Tensor_out hardtanh.out")
def _clamp(x: Node, low: Operand | None, high: Operand | None, *, dtype: DType) -> Node:
    x, bounds = (
        cast(x, dtype),
        (-math.inf if low is None else low, math.inf if high is None else high),
    )
    numbers: list[Any] = [bound for bound in bounds if isinstance(bound, int | float)]
    if dtype.kind == "f" and len(numbers) == 2 and numbers[0] <= numbers[1]:
        return functions.clamp(x, *numbers)
    x = x if low is None else apply("max", x, as_tensor(low, dtype))
    return x if high is None else apply("min", x, as_tensor(high, dtype))


@converts("gelu.out")
def _gelu(x: Node, approximation: str) -> Node:
    return apply({"none": "gelu", "tanh": "gelu_tanh"}[approximation], x)


@converts("leaky_relu.out")
def _leaky_relu(x: Node, slope: float) -> Node:
    return apply("leaky_relu", x, alpha=slope)


@converts("elu.out")
def _elu(x: Node, alpha: float, scale: float, input_scale: float) -> Node:
    if input_scale == 1:
        result = apply("elu", x, alpha=alpha)
    else:
        result = apply("where", apply("less", 0, x), x, apply("expm1", x * input_scale) * alpha)
    return result if scale == 1 else result * scale


@converts("logit.out")
def _logit(x: Node, eps: float | None, *, dtype: DType) -> Node:
    x = cast(x, dtype)
    if eps is not None and eps >= 0:
        # This is no clamp: above 0.5 the two bounds cross.
        x = apply("where", apply("less", x, eps), eps, apply("min", x, 1 - eps))
    return apply("log", x / apply("sub", 1, x))


@converts("glu.out")
def _glu(x: Node, axis: int) -> Node:
    half = x.shape[axis] // 2
    return build.narrow(x, axis, 0, half) * apply("sigmoid", build.narrow(x, axis, half, half))


@converts("native_dropout.out")
def _dropout(x: Node, probability: float, is_training: bool | None) -> list[Node]:
    if is_training is not False and probability:
        raise UnsupportedError("training mode")
    return [x, build.expand(as_tensor(True, BOOL), x.shape)]
