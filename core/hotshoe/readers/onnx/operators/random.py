"""Random numbers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from hotshoe.graph import Node, apply, constant
from hotshoe.graph.build import expand, reduce, sizes
from hotshoe.graph.node import cast
from hotshoe.graph.ops.definition import F32, F64, I32, I64, require
from hotshoe.graph.ops.random import NO_SEED
from hotshoe.graph.sizes import Dim
from hotshoe.readers.onnx.operators.call import Call, converts
from hotshoe.readers.onnx.tensors import dtype_of
from hotshoe.signature import DType


def _draw(op: str, call: Call, shape: Sequence[Dim]) -> Node:
    # A seed is a float32. Its bits keep 0.1 and 0.2 apart, as its integer part would not.
    seed = int(np.float32(call.real("seed", 0)).view(np.uint32)) if call.has("seed") else NO_SEED
    return apply(op, seed=seed, shape=tuple(shape))


def _result_type(call: Call, default: DType) -> DType:
    return dtype_of(code) if (code := call.integer("dtype", 0)) else default


def _standard_uniform(call: Call, shape: Sequence[Dim], dtype: DType) -> Node:
    """Draws from [0, 1) in float32, or in float64, where a second draw gives the lower bits."""
    upper = _draw("random_uniform", call, shape)
    if dtype != F64:
        return upper
    return cast(upper, F64) + cast(_draw("random_uniform", call, shape), F64) * 2**-24


def _uniform(call: Call, shape: Sequence[Dim], dtype: DType) -> Node:
    low, high = call.real("low", 0), call.real("high", 1)
    x = _standard_uniform(call, shape, dtype)
    if (low, high) == (0, 1) and x.dtype == dtype:
        return x
    x = x * (high - low) + low
    # Rounding could reach `high`, which the interval leaves out.
    with np.errstate(over="ignore"):
        highest = float(np.nextafter(dtype.type(high), dtype.type(low)))
    return apply("min", x, highest) if low < high else x


def _normal(call: Call, shape: Sequence[Dim], dtype: DType) -> Node:
    if dtype == F64:  # This is the Box-Muller transform.
        first, second = (_standard_uniform(call, shape, dtype) for _ in range(2))
        x = apply("sqrt", apply("log1p", -first) * -2) * apply("cos", second * (2 * math.pi))
    else:
        x = _draw("random_normal", call, shape)
    x, mean = x * call.real("scale", 1), call.real("mean", 0)
    return x + mean if mean else x


def _register(name: str, distribution: Callable[[Call, Sequence[Dim], DType], Node]) -> None:
    def convert(call: Call, shape: Sequence[Dim], default_type: DType) -> Node:
        dtype = _result_type(call, default_type)
        require(dtype.kind == "f", "its result is {}, not a float", dtype)
        return cast(distribution(call, shape, dtype), dtype)

    converts(name)(lambda call: convert(call, call.integers("shape"), F32))
    converts(f"{name}Like")(lambda call: convert(call, call[0].shape, call[0].dtype))


_register("RandomUniform", _uniform)
_register("RandomNormal", _normal)


@converts("Bernoulli")
def _bernoulli(call: Call) -> Node:
    chances = call[0]
    draws = _standard_uniform(call, chances.shape, chances.dtype)
    return cast(apply("less", draws, cast(chances, draws.dtype)), _result_type(call, chances.dtype))


@converts("Multinomial")
def _multinomial(call: Call) -> Node:
    """Samples by inversion: a binary search finds each draw among the cumulative weights."""
    logits, count = call[0], call.integer("sample_size", 1)
    fits = logits.rank == 2 and logits.shape[1] > 0
    require(fits, "its input has shape {}, not [batch, classes]", logits.shape)
    batch, classes = logits.shape
    weights = cast(apply("exp", logits - reduce("reduce_max", logits, [1])), F64)
    totals, last = apply("cumsum", weights, axis=1), sizes([classes - 1], ())
    found = expand(constant(0, I64), (batch, count))

    def total_at(places: Node) -> Node:
        return apply("gather_elements", totals, apply("min", places, last), axis=1)

    draws = _standard_uniform(call, (batch, count), F64) * total_at(found + last)
    strides = [1]
    while 2 * strides[-1] < classes:
        strides.append(2 * strides[-1])
    for stride in reversed(strides):
        is_beyond = apply("less_equal", total_at(found + (stride - 1)), draws)
        found = apply("where", is_beyond, found + stride, found)
    return cast(found, _result_type(call, I32))
