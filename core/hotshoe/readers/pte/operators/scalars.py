"""Arithmetic on sizes and other plain numbers. It is done here, and leaves no nodes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from hotshoe.graph import Node, build
from hotshoe.graph.node import cast
from hotshoe.graph.ops.definition import I64, require
from hotshoe.graph.sizes import Size, hint, product
from hotshoe.readers.pte.operators.call import Context, Dim, Item, Scalar, converts

_Number = bool | int | float | Size
_PRIMITIVES = "executorch_prim"


@converts("sym_size.int")
def _size(x: Node, axis: int) -> Dim:
    size: Dim = x.shape[build.axis_of(axis, x.rank)]
    return size


@converts("sym_numel")
def _count(x: Node) -> Dim:
    return product(x.shape)


@converts("_local_scalar_dense")
def _item(x: Node) -> Item:
    single = build.reshape(x, ())
    return Item(cast(single, I64) if x.dtype.kind in "iu" else single)


def _computed(function: Callable[..., Any], *numbers: Any) -> Any:
    if function is operator.truediv or any(isinstance(number, float) for number in numbers):
        numbers = tuple(int(n) if isinstance(n, Size) else n for n in numbers)
    result = function(*numbers)
    require(isinstance(result, float) or abs(hint(result)) < 2**63, "its result is too large")
    return result


def _with_items(function: Callable[..., Any], a: Scalar, b: Scalar) -> Item | Dim | None:
    """Adds or subtracts without reading an integer item's value, or else gives None."""
    if function is operator.add and not isinstance(a, Item):
        a, b = b, a
    if function not in (operator.add, operator.sub) or not isinstance(a, Item):
        return None
    if a.tensor.dtype != I64 or isinstance(b, float):
        return None
    if not isinstance(b, Item):
        return Item(a.tensor, _computed(function, a.offset, b))
    return a.offset - b.offset if function is operator.sub and a.tensor is b.tensor else None


def _binary(function: Callable[..., Any]) -> Callable[..., Any]:
    def convert(a: Scalar, b: Scalar, *, context: Context) -> Any:
        kept = _with_items(function, a, b)
        return _computed(function, *map(context.concrete, (a, b))) if kept is None else kept

    return convert


def _unary(function: Callable[..., Any]) -> Callable[..., Any]:
    def convert(a: _Number) -> Any:
        is_whole = isinstance(a, Size) and function in (math.ceil, math.trunc, round)
        return a if is_whole else _computed(function, a)

    return convert


_BINARY: dict[str, Callable[..., Any]] = {
    **{f"{name}.Scalar": getattr(operator, name) for name in ("add", "sub", "mul", "truediv")},
    **{f"{name}.Scalar": getattr(operator, name) for name in ("eq", "gt", "lt", "ge", "le")},
    "floordiv.Scalar floordiv.int": operator.floordiv,
    "mod.Scalar mod.int": operator.mod,
    "sym_max.Scalar": max,
    "sym_min.Scalar": min,
}
_UNARY: dict[str, Callable[..., Any]] = {
    "neg.Scalar": operator.neg,
    "sym_not.Scalar": operator.not_,
    "sym_float.Scalar": float,
    "sym_int.Scalar trunc.Scalar": math.trunc,
    "ceil.Scalar": math.ceil,
    "round.Scalar": round,
}
for _table, _make in ((_BINARY, _binary), (_UNARY, _unary)):
    for _names, _function in _table.items():
        converts(_names, _PRIMITIVES)(_make(_function))


@converts("sym_ite.Scalar", _PRIMITIVES)
def _choose(condition: bool, a: Scalar, b: Scalar) -> Scalar:
    return a if condition else b
