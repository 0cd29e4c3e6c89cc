"""Runs Hotshoe's own operators on a backend, with no reader and no passes in between."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hotshoe.cache import Cache
from hotshoe.graph import OPERATORS, Graph, Node, apply, constant
from hotshoe.native import ffi, lib
from hotshoe.native.tensors import Tensors
from hotshoe.planning.lowering import make_plan
from hotshoe.plugins.plugin import Backend
from hotshoe.plugins.selection import select
from hotshoe.runtime.calls import Call, NativeSignature
from hotshoe.runtime.prepared_plans import PreparedPlan, new_region_number
from hotshoe.runtime.sessions import Session, new_weight_store
from hotshoe.runtime.weights import WeightSource
from hotshoe.signature import Array, Signature, TensorSpec
from hotshoe.testing.red_zones import with_red_zones

# These are shares of the largest value. float16 keeps 11 bits, and float64 keeps 53.
_TOLERANCES = {"float16": 1e-3, "float64": 1e-12}
# The cache groups entries by the digest of a model's file, which these graphs lack.
_GROUP = bytes(range(16))


class Weight(NamedTuple):
    """Marks an operand as a constant of the model."""

    array: Array


Operand = Array | Weight


def reference(op: str, operands: Sequence[Operand], attrs: Mapping[str, Any], dtype: Any) -> Array:
    """Runs an operator's NumPy reference in float64, so that its own rounding is negligible."""
    arrays = [np.asarray(x.array if isinstance(x, Weight) else x) for x in operands]
    wide = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in arrays]
    with np.errstate(all="ignore"):
        attrs = {**OPERATORS[op].attributes, **attrs}
        return np.asarray(OPERATORS[op].reference(*wide, **attrs)).astype(dtype)


def assert_agrees(result: Array, expected: Array, tolerance: float) -> None:
    """Compares float32 within `tolerance` times the largest value, and integers exactly."""
    if result.shape != expected.shape:
        raise AssertionError(f"the result has shape {result.shape}, not {expected.shape}")
    if result.dtype.kind == "f":
        scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=1))
        allowed = _TOLERANCES.get(result.dtype.name, tolerance) * scale
        wide = result.astype(np.float64)
        wrong = ~np.isclose(wide, expected, rtol=0, atol=allowed, equal_nan=True)
    else:
        allowed, wrong = 0, result != expected
    if wrong.any():
        first = tuple(np.argwhere(wrong)[0].tolist())
        raise AssertionError(
            f"{np.count_nonzero(wrong)} of {result.size} values are off by more than {allowed:.2g}"
            f": at {list(first)} it gives {result[first]}, not {expected[first]}"
        )


def operator_graph(
    op: str, operands: Sequence[Operand], attrs: Mapping[str, Any]
) -> tuple[Graph, list[Array]]:
    """Gives a graph of one operator, and the arrays to feed it."""
    fed = [np.array(x, order="C") for x in operands if not isinstance(x, Weight)]
    graph = Graph([Node("input", (), {}, x.dtype, x.shape, f"x{i}") for i, x in enumerate(fed)])
    inputs = iter(graph.inputs)
    nodes = [constant(x.array) if isinstance(x, Weight) else next(inputs) for x in operands]
    result = apply(op, *nodes, **attrs)
    graph.add(result, op)
    graph.keep([node for node in graph.nodes if 0 not in node.shape])
    graph.outputs = [result]
    return graph, fed


class Runner:
    """Runs a graph in a session of its own, by default with red zones around each tensor."""

    def __init__(
        self,
        graph: Graph,
        backends: Sequence[Backend],
        threads: int = 3,
        has_red_zones: bool = True,
    ) -> None:
        self.plan = make_plan(graph, backends)
        backends = [with_red_zones(backend) if has_red_zones else backend for backend in backends]
        inputs, outputs = (
            [TensorSpec(node.name, node.dtype, node.shape) for node in nodes]
            for nodes in (graph.inputs, graph.outputs)
        )
        region = new_region_number()
        self._signature = NativeSignature(Signature(inputs, outputs), region)
        taken, given = (
            [(x.shape, x.dtype) for x in nodes] for nodes in (graph.inputs, graph.outputs)
        )
        self._call = Call(self._signature, ffi.NULL, taken).expect(given)
        self._session = Session(threads, os.cpu_count() or 1, new_weight_store())
        weights = WeightSource(self.plan, Cache(None), _GROUP, contextlib.nullcontext)
        self._session.add_plan(PreparedPlan(self.plan, backends, [region]), Tensors(taken), weights)

    def __call__(self, fed: Sequence[Array]) -> list[Array]:
        results = [np.empty(shape, dtype) for shape, dtype in self._call.output_types]
        buffers = [ffi.from_buffer(x) for x in (*fed, *results)]
        if status := lib.hs_run(self._session.pointer, self._call.pointer, buffers):
            raise self._session.run_error(status)
        return results


def run_operator(
    op: str,
    operands: Sequence[Operand],
    attrs: Mapping[str, Any],
    backend: str,
    options: Mapping[str, Any] | None = None,
    threads: int = 3,
) -> tuple[Array, set[str]]:
    """Gives the result and the backends that ran. A write out of bounds is an AssertionError."""
    graph, fed = operator_graph(op, operands, attrs)
    backends = select([backend], {backend: options or {}}, Cache(None)).backends
    runner = Runner(graph, backends, threads)
    return runner(fed)[0], runner.plan.backends
