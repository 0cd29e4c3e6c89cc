"""ONNX Runtime as the oracle of single operators, and where it is no oracle.

Hotshoe's results there are still held to the intervals.
"""

import platform

import numpy as np
from onnx import helper

from support.models import oracle, value_info
from support.search.intervals import F32, exactly, rounded
from support.search.semantics import require


def around_result(node, operands, opset):
    """Intervals around its results for ordinary numbers. The operator must be well-conditioned."""
    given = {name: x for name, x in zip(node.input, operands, strict=True) if name}
    require([x.low.size > 0 and x.is_finite.all() for x in given.values()])
    largest = max(x.magnitude.max() for x in given.values() if x.dtype == F32)
    width = max((x.high - x.low).max() for x in given.values())
    require(largest < 50 and width < 1e-3)
    inputs = [value_info(name, x.dtype, [None] * len(x.shape)) for name, x in given.items()]
    graph = helper.make_graph(
        [node], "one", inputs, [value_info(n, F32, None) for n in node.output]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=11)
    try:
        results = oracle(
            model.SerializeToString(), {n: np.asarray(x.sample()) for n, x in given.items()}
        )
    except Exception as error:
        raise ValueError(error) from error
    require([x.size > 0 and np.isfinite(x).all() for x in results])
    # A result may be the sum of as many terms as an axis is long, each of them as uncertain.
    terms = max(max(x.shape, default=1) for x in given.values())
    error = 4 * terms * width * max(largest, 1)
    return [rounded(exactly(x), error + 1e-4 * max(np.abs(x).max(), largest)) for x in results]


def _has_nan(x, *_):
    return x.nan


def _saturates(_, weight, *__):
    return weight.dtype == np.int8 and weight.magnitude > 64


def _attention(q, k, _, mask=None):
    # It refuses a mask that broadcasts over the queries or the keys, which opset 23 allows.
    if mask and mask.shape[-2:] != (q.shape[2], k.shape[2]):
        return True
    # It masks with the lowest finite number, which outweighs a score that is lower still.
    return not q.magnitude.max() * k.magnitude.max() < 1e30


# By operator, a test of its operands.
_DEPARTURES = {
    # ONNX says nothing of NaN here. ONNX Runtime skips it or not by its position; we follow NumPy.
    **dict.fromkeys(("ArgMax", "ArgMin", "TopK", "ReduceMax", "ReduceMin"), _has_nan),
    # So it does here, and it starts from the lowest finite number.
    "MaxPool": lambda x: x.nan | (x.low == -np.inf),
    # It takes the largest finite number for a bound that is left out.
    "Clip": lambda x, *ends: len(ends) < 2 and ~x.is_finite,
    # It merges the two sides by which is not zero, and so turns -0 into 0.
    "Where": lambda _, *sides: any(np.any((x.high == 0) & np.signbit(x.high)) for x in sides),
    # It folds the mean into the shift, where a huge factor then makes NaN.
    "InstanceNormalization": lambda x, gain, _: (
        ~(np.fmax(x.magnitude, 1).max(initial=1) * gain.magnitude < 1e35)
    ),
    "Attention": _attention,
    # Without VNNI it adds pairs of uint8 x int8 products in 16 bits, which saturate.
    "MatMulInteger": _saturates,
}


def _departs(op, operands):
    # The table describes its x86-64 kernels. Its others are trusted with finite numbers alone.
    if platform.machine() != "x86_64" and not all(x.is_finite.all() for x in operands):
        return True
    with np.errstate(all="ignore"):
        return op in _DEPARTURES and np.any(_DEPARTURES[op](*operands))


def _departs_in(node, known):
    operands = [known[name] for name in node.inputs if name]
    # It refuses a Scan of no iterations, and gives a Loop's empty stack the shape that it infers.
    is_empty = node.op in ("Loop", "Scan") and not known[node.outputs[-1]].low.size
    return is_empty or _departs(node.op, operands)


def unreliable_values(case, known):
    """The names of the values that a departure reaches."""
    names = set()
    for node in case.nodes:
        found = [_departs_in(node, known)]
        if node.bodies:
            node.bounds(known, lambda *run, found=found: found.append(_departs_in(*run)))
        if any(found) or names.intersection(node.reads):
            names.update(node.outputs)
    return names
