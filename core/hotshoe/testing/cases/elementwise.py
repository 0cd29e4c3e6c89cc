"""Cases for the operators that work element by element."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hotshoe.testing.cases.drawing import (
    EVERY_TYPE,
    FLOATS,
    NUMBERS,
    Case,
    CaseMaker,
    Drawn,
)


def unary(
    types: Sequence[str] = FLOATS, low: float = -4, high: float = 4, **choices: Sequence[object]
) -> CaseMaker:
    def case(c: Case) -> Drawn:
        attrs = {name: c.pick(*values) for name, values in choices.items()}
        return [c.array(c.shape(), c.pick(*types), low, high)], attrs

    return case


def binary(
    types: Sequence[str] = NUMBERS,
    left: tuple[int, int] = (-4, 4),
    right: tuple[int, int] = (-4, 4),
    whole: bool = False,
    nonzero: bool = False,
) -> CaseMaker:
    def case(c: Case) -> Drawn:
        shape, dtype = c.shape(), c.pick(*types)
        a, b = (c.array(c.broadcast_to(shape), dtype, *limits) for limits in (left, right))
        a, b = (np.asarray(np.round(x)) for x in (a, b)) if whole else (a, b)
        b = np.where(np.abs(b) < 0.5, 1, b).astype(dtype) if nonzero else b
        return [a, c.maybe_weight(b)], {}

    return case


def where(c: Case) -> Drawn:
    shape, dtype = c.shape(), c.pick(*EVERY_TYPE)
    return [c.array(c.broadcast_to(shape), kind) for kind in ("bool", dtype, dtype)], {}


def cast(c: Case) -> Drawn:
    source, target = c.pick(*EVERY_TYPE), c.pick(*EVERY_TYPE)
    low = 0 if target[0] == "u" and source[0] == "f" else -100
    return [c.array(c.shape(), source, low, 100)], {"dtype": np.dtype(target)}


CASES: dict[str, CaseMaker] = {
    **dict.fromkeys(["abs", "neg", "sign"], unary(NUMBERS)),
    **dict.fromkeys(["floor", "ceil", "round", "exp", "sin", "cos", "atan", "isnan"], unary()),
    "expm1": unary(),
    **dict.fromkeys(["tanh", "erf", "sigmoid", "softplus", "hardswish"], unary(low=-9, high=9)),
    **dict.fromkeys(["gelu", "gelu_tanh"], unary(low=-9, high=9)),
    **dict.fromkeys(["sqrt", "log", "log1p"], unary(low=0.01, high=50)),
    **dict.fromkeys(["leaky_relu", "elu"], unary(alpha=[0.2, 1.0, 2.5, -0.5])),
    "clamp": unary(bounds=[(0.0, np.inf), (-np.inf, 1.0), (-1.5, 2.0), (1.0, 1.0)]),
    "not": unary(["bool"]),
    **dict.fromkeys(["add", "sub", "mul", "max", "min"], binary()),
    **dict.fromkeys(["div", "mod", "fmod"], binary(left=(-50, 50), nonzero=True)),
    "atan2": binary(FLOATS),
    "pow": binary(left=(1, 4), right=(-2, 4)),
    **dict.fromkeys(["equal", "less", "less_equal"], binary(whole=True)),
    **dict.fromkeys(["and", "or", "xor"], binary(["bool"])),
    **dict.fromkeys(["bitwise_and", "bitwise_or", "bitwise_xor"], binary(["int32", "int64"])),
    "where": where,
    "cast": cast,
}
