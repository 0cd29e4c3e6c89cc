"""Cases for the operators that work along axes."""

from __future__ import annotations

from collections.abc import Sequence

from hotshoe.testing.cases.drawing import (
    F32,
    FLOATS,
    INTEGERS,
    NUMBERS,
    Case,
    CaseMaker,
    Drawn,
    assume,
)


def reduction(low: float = -4, high: float = 4, types: Sequence[str] = NUMBERS) -> CaseMaker:
    def case(c: Case) -> Drawn:
        x = c.array(c.shape(1), c.pick(*types), low, high)
        first = c.axis(x)
        return [x], {"axes": tuple(range(first, c.between(first, x.ndim - 1) + 1))}

    return case


def along_axis(types: Sequence[str] = NUMBERS, empty: bool = True) -> CaseMaker:
    def case(c: Case) -> Drawn:
        x = c.any_array(types, 1)
        assume(empty or x.size)
        return [x], {"axis": c.axis(x)}

    return case


def layer_norm(c: Case) -> Drawn:
    x = c.array((*c.shape(0, 3), c.pick(1, 8, 17, 64, 130))) + c.pick(0, 5)
    affine = [c.maybe_weight(c.array(x.shape[-1:])) for _ in range(c.pick(0, 2))]
    return [x, *affine], {"epsilon": c.pick(1e-5, 0.1)}


CASES: dict[str, CaseMaker] = {
    **dict.fromkeys(["reduce_sum", "reduce_mean"], reduction(-1, 4)),
    **dict.fromkeys(["reduce_max", "reduce_min"], reduction()),
    "reduce_prod": lambda c: c.pick(reduction(0.99, 1.01, FLOATS), reduction(-2, 3, INTEGERS))(c),
    **dict.fromkeys(["argmax", "argmin"], along_axis(empty=False)),
    "cumsum": along_axis(),
    "softmax": along_axis(F32),
    "layer_norm": layer_norm,
}
