"""Where ONNX Runtime is no oracle. Hotshoe's results there are still held to the intervals."""

import platform

import numpy as np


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


def unreliable_values(case, known):
    """The names of the values that a departure reaches."""
    names = set()
    for node in case.nodes:
        operands = [known[name] for name in node.inputs if name]
        if names.intersection(node.inputs) or _departs(node.op, operands):
            names.update(node.outputs)
    return names
