"""Runs Hotshoe's own operators on a backend, with no reader and no passes in between."""

import contextlib
import os

import numpy as np

from hotshoe.cache import Cache
from hotshoe.graph import OPERATORS, Graph, Node, apply, constant
from hotshoe.native import ffi, lib
from hotshoe.planning.compiler import make_plan
from hotshoe.plugins.selection import select
from hotshoe.runtime.lanes import Lane
from hotshoe.runtime.weights import WeightStore
from hotshoe.signature import TensorSpec

GUARD = 256


class Weight:
    """Marks an operand as a constant of the model."""

    def __init__(self, array):
        self.array = array

    def __repr__(self):
        return f"Weight({self.array!r})"


class _NoFile:
    group = bytes(range(16))
    reading = contextlib.nullcontext

    def __init__(self, result):
        self.outputs = [TensorSpec("y", result.dtype, result.shape)]


def _values(operand):
    return operand.array if isinstance(operand, Weight) else operand


def reference(op, operands, attrs, dtype):
    """In float64, so that the oracle's own rounding does not count against a backend."""
    arrays = [np.asarray(_values(x)) for x in operands]
    wide = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in arrays]
    with np.errstate(all="ignore"):
        attrs = {**OPERATORS[op].attributes, **attrs}
        return np.asarray(OPERATORS[op].reference(*wide, **attrs)).astype(dtype)


def run_operator(op, operands, attrs, backend, options=None, threads=3):
    """The result and the backends that ran it. It checks that nothing around it was written."""
    fed = [np.array(x, order="C") for x in operands if not isinstance(x, Weight)]
    graph = Graph([Node("input", (), {}, x.dtype, x.shape, f"x{i}") for i, x in enumerate(fed)])
    inputs = iter(graph.inputs)
    nodes = [constant(x.array) if isinstance(x, Weight) else next(inputs) for x in operands]
    result = apply(op, *nodes, **attrs)
    graph.add(result, op)
    graph.keep([node for node in graph.nodes if 0 not in node.shape])
    graph.outputs = [result]

    cache = Cache(None)
    backends = select([backend], {backend: options or {}}, cache).backends
    plan = make_plan(graph, backends)
    lane = Lane(threads, os.cpu_count())
    instance = lane.instantiate(None, plan, WeightStore(_NoFile(result), cache, backends))

    size = int(np.prod(result.shape)) * result.dtype.itemsize
    memory = np.full(size + 2 * GUARD, 0xA5, np.uint8)
    originals = [x.tobytes() for x in fed]
    buffers = [*map(ffi.from_buffer, fed), ffi.from_buffer(memory[GUARD:])]
    if status := lib.hs_plan_run(instance.handle, buffers, lane.failure):
        raise lane.error(status, plan)
    assert (np.delete(memory, np.s_[GUARD : GUARD + size]) == 0xA5).all(), "it wrote out of bounds"
    assert [x.tobytes() for x in fed] == originals, "it wrote to an input"
    return memory[GUARD : GUARD + size].view(result.dtype).reshape(result.shape), plan.backends
