"""Runs a case in each way, and compares the results with the intervals."""

from typing import NamedTuple

import numpy as np

import hotshoe
from hotshoe.graph.bindings import Bindings
from hotshoe.graph.constants import run_reference
from hotshoe.readers import parse
from support.models import oracle
from support.search import misfits, onnx_runtime

REFERENCE, ONNX_RUNTIME, MISFITS = "reference", "onnxruntime", "misfits"
ENGINES = (ONNX_RUNTIME, REFERENCE, "portable", "xnnpack", "jit", "auto", MISFITS)


class Fault(NamedTuple):
    engine: str
    kind: str
    """"value", "shape", "crash", or the name of an exception."""
    detail: str


def _reference(model, feed):
    """The graph as it is read, with no pass, on the operators' NumPy definitions.

    Gives None for a model of several regions.
    """
    parsed = parse(memoryview(model))
    specs = parsed.signatures["forward"].inputs
    arrays = [feed[spec.name] for spec in specs]
    shapes = [array.shape for array in arrays]
    fixed = [spec._replace(shape=shape) for spec, shape in zip(specs, shapes, strict=True)]
    graph = parsed.build("forward", Bindings(fixed, shapes, arrays, allows_regions=True), {}, b"")
    if graph.exit:
        return None
    known = dict(zip(graph.inputs, arrays, strict=True))

    def value(node):
        if node.constant:
            return node.constant.array()
        if node not in known:
            operands = [*map(value, node.inputs)]
            known[node] = run_reference(node.op, operands, node.attrs, node.dtype)
        return known[node]

    return [*map(value, graph.outputs)]


def run(engine, model, feeds, options):
    """Gives the number of each call's feed, and its results."""
    if engine in (REFERENCE, ONNX_RUNTIME):
        call = _reference if engine == REFERENCE else oracle
        return [(i, results) for i, feed in enumerate(feeds) if (results := call(model, feed))]
    # Only a large tensor is shared out among threads.
    threads = 3 if any(array.size > 1000 for array in feeds[0].values()) else 1
    choice = engine if engine == "auto" else [engine]
    order, every = [*range(len(feeds))], []
    # A module meets a shape again, and then a second module finds the plans in the cache.
    for calls in ([*order, *order[:2]], order[::-1]) if len(feeds) > 2 else (order,):
        module = hotshoe.load(model, choice, options=options, threads=threads)
        every += [(i, module(feeds[i])) for i in calls]
    return every


def _compare(engine, name, result, bounds):
    if (result.dtype, result.shape) != (bounds.dtype, bounds.shape):
        found, wanted = (f"{x.dtype}{list(x.shape)}" for x in (result, bounds))
        return Fault(engine, "shape", f"{name} is {found}, not {wanted}")
    with np.errstate(all="ignore"):
        wrong = np.argwhere(~bounds.holds(result))
    if not len(wrong):
        return None
    at = tuple(wrong[0].tolist())
    wanted = f"{bounds.low[at]:.9g} to {bounds.high[at]:.9g}" + " or nan" * int(bounds.nan[at])
    share = f"{len(wrong)} of {result.size} are wrong"
    return Fault(engine, "value", f"{name}{list(at)} is {result[at]!s}, not {wanted}; {share}")


def _check(engine, case, model, calls, options):
    if engine == ONNX_RUNTIME:
        excused = [onnx_runtime.unreliable_values(case, known) for known in calls]
        # It may also refuse or crash on those, so it gets the graph without them.
        skipped = set().union(*excused)
        if not (outputs := [name for name in case.outputs if name not in skipped]):
            return None
        # It shares memory among tensors whose axes have one name, even if their sizes differ.
        case = case._replace(outputs=outputs, labels=None).pruned()
        model = case.model(calls)
    try:
        if engine == MISFITS:
            detail = misfits.difference(case, model, calls)
            return detail and Fault(engine, "shape", detail)
        every = run(engine, model, case.feeds, options)
    except Exception as error:
        return Fault(engine, type(error).__name__, str(error))
    for i, results in every:
        for name, result in zip(case.outputs, results, strict=True):
            if fault := _compare(engine, name, result, calls[i][name]):
                return fault._replace(detail=f"in call {i}, {fault.detail}")
    return None


def find_faults(case, engines, options=None):
    """The first fault of each engine that has one."""
    calls = case.bounds()
    model = case.model(calls)
    found = (_check(engine, case, model, calls, options) for engine in engines)
    return [fault for fault in found if fault]
