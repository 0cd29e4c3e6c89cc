"""Runs a case in each way, and compares the results with the intervals."""

from typing import NamedTuple

import numpy as np

import hotshoe
from hotshoe.graph.bindings import Bindings
from hotshoe.graph.constants import run_reference
from hotshoe.readers import parse
from support.models import oracle
from support.search import onnx_runtime

REFERENCE, ONNX_RUNTIME = "reference", "onnxruntime"
ENGINES = (ONNX_RUNTIME, REFERENCE, "portable", "xnnpack", "jit", "auto")


class Fault(NamedTuple):
    engine: str
    kind: str
    """"value", "shape", "crash", or the name of an exception."""
    detail: str


def _reference(model, feed):
    """The graph as it is read, with no pass, on the operators' NumPy definitions."""
    parsed = parse(memoryview(model))
    specs = parsed.signatures["forward"].inputs
    arrays = [feed[spec.name] for spec in specs]
    shapes = [array.shape for array in arrays]
    fixed = [spec._replace(shape=shape) for spec, shape in zip(specs, shapes, strict=True)]
    graph = parsed.build("forward", Bindings(fixed, shapes, arrays), {}, b"")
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
    """The results of each call."""
    if engine in (REFERENCE, ONNX_RUNTIME):
        return [(_reference if engine == REFERENCE else oracle)(model, feed) for feed in feeds]
    # Only a large tensor is shared out among threads.
    threads = 3 if any(array.size > 1000 for array in feeds[0].values()) else 1
    choice = engine if engine == "auto" else [engine]
    module = hotshoe.load(model, choice, options=options, threads=threads)
    return [module(feed) for feed in feeds]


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
        if skipped := set().union(*excused):
            case = case._replace(outputs=[n for n in case.outputs if n not in skipped]).pruned()
            if not case.outputs:
                return None
            model = case.model(calls)
    try:
        every = run(engine, model, case.feeds, options)
    except Exception as error:
        return Fault(engine, type(error).__name__, str(error))
    for results, known in zip(every, calls, strict=True):
        for name, result in zip(case.outputs, results, strict=True):
            if fault := _compare(engine, name, result, known[name]):
                return fault
    return None


def find_faults(case, engines, options=None):
    """The first fault of each engine that has one."""
    calls = case.bounds()
    model = case.model(calls)
    found = (_check(engine, case, model, calls, options) for engine in engines)
    return [fault for fault in found if fault]
