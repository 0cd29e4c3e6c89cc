"""Reductions and other operators along axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from hotshoe.graph import Node, apply, build
from hotshoe.graph.build import axis_of, reduce, reshape
from hotshoe.graph.node import cast
from hotshoe.graph.ops.definition import BOOL
from hotshoe.graph.sizes import product
from hotshoe.readers.composites import functions
from hotshoe.readers.pte.operators.call import along_axis, as_tensor, converts
from hotshoe.signature import DType

_Axes = int | list[int] | None


def _axes(x: Node, axes: _Axes) -> Sequence[int]:
    """Gives the axes to reduce. None or an empty list means all of them."""
    listed = [axes] if isinstance(axes, int) else axes
    return listed if listed and x.rank else range(x.rank)


def _register(op: str, whole: str, along: str, *, takes_type: bool) -> None:
    def along_axes(x: Node, axes: _Axes, keep: bool, *, dtype: DType) -> Node:
        return reduce(op, cast(x, dtype), _axes(x, axes), keep=keep)

    def typed_along_axes(x: Node, axes: _Axes, keep: bool, _: object, *, dtype: DType) -> Node:
        return along_axes(x, axes, keep, dtype=dtype)

    def over_all(x: Node, *, dtype: DType) -> Node:
        return along_axes(x, None, False, dtype=dtype)

    def typed_over_all(x: Node, _: object, *, dtype: DType) -> Node:
        return over_all(x, dtype=dtype)

    converts(along)(typed_along_axes if takes_type else along_axes)
    converts(whole)(typed_over_all if takes_type else over_all)


_register("reduce_sum", "", "sum.IntList_out", takes_type=True)
_register("reduce_mean", "mean.dtype_out", "mean.out", takes_type=True)
_register("reduce_prod", "prod.out", "prod.int_out", takes_type=True)
_register("reduce_max", "max.unary_out", "amax.out", takes_type=False)
_register("reduce_min", "min.unary_out", "amin.out", takes_type=False)


@converts("any.out any.dims_out")
def _any(x: Node, axes: _Axes, keep: bool) -> Node:
    return reduce("reduce_max", cast(x, BOOL), [] if axes == [] else _axes(x, axes), keep=keep)


@converts("any.all_out")
def _any_of_all(x: Node) -> Node:
    return _any(x, None, False)


def _arg_reduction(op: str) -> Callable[..., Node]:
    def convert(x: Node, axis: int | None, keep: bool) -> Node:
        if axis is None or not x.rank:
            return reshape(apply(op, reshape(x, [product(x.shape)]), axis=0), [1] * x.rank * keep)
        result = apply(op, x, axis=axis_of(axis, x.rank))
        return result if keep else build.squeeze(result, [axis])

    return convert


def _reduction_with_indices(end: str) -> Callable[..., list[Node]]:
    def convert(x: Node, axis: int, keep: bool) -> list[Node]:
        best = reduce(f"reduce_{end}", x, _axes(x, axis), keep=keep)
        return [best, _arg_reduction(f"arg{end}")(x, axis, keep)]

    return convert


for _end in ("max", "min"):
    converts(f"arg{_end}.out")(_arg_reduction(f"arg{_end}"))
    converts(f"{_end}.dim_{_end}")(_reduction_with_indices(_end))


@converts("var_mean.correction_out")
def _variance_and_mean(x: Node, axes: _Axes, correction: float | None, keep: bool) -> list[Node]:
    along = _axes(x, axes)
    mean = reduce("reduce_mean", x, along)
    count = as_tensor(product([x.shape[axis] for axis in along]), x.dtype)
    degrees_of_freedom = apply("max", count - (1 if correction is None else correction), 0)
    centred = x - mean
    variance = reduce("reduce_sum", centred * centred, along, keep=keep) / degrees_of_freedom
    return [variance, reshape(mean, variance.shape)]


@converts("var.correction_out")
def _variance(x: Node, axes: _Axes, correction: float | None, keep: bool) -> Node:
    return _variance_and_mean(x, axes, correction, keep)[0]


@converts("var.out")
def _variance_with_flag(x: Node, axes: _Axes, is_unbiased: bool, keep: bool) -> Node:
    return _variance(x, axes, float(is_unbiased), keep)


@converts("cumsum.out")
def _cumulative_sum(x: Node, axis: int, _: object, *, dtype: DType) -> Node:
    return along_axis(lambda x, axis: apply("cumsum", x, axis=axis), cast(x, dtype), axis)


@converts("_softmax.out")
def _softmax(x: Node, axis: int, widens: bool) -> Node:
    return along_axis(functions.softmax, x, axis)


@converts("_log_softmax.out")
def _log_softmax(x: Node, axis: int, widens: bool) -> Node:
    return along_axis(functions.log_softmax, x, axis)
