"""The calls of tests/fixtures/pte/edge_cases.py against eager PyTorch, element by element."""

import numpy as np
import pytest

import hotshoe
from support.backends import require
from support.pte import calls, path

CALLS = {call.method: call for call in calls("edge-cases")}
# Of 0 and -0, these may give either.
EITHER_ZERO = {"maximum", "minimum", "clamp", "relu", "relu6", "prelu", "remainder"}


@pytest.mark.parametrize("method", CALLS)
@pytest.mark.parametrize(
    ("form", "backend"), [("", "portable"), (".kept", "portable"), (".xnnpack", "xnnpack")]
)
def test_edge_cases(form, method, backend):
    _, inputs, outputs = CALLS[method]
    results = hotshoe.load(path(f"edge-cases{form}"), require(backend)).method(method)(*inputs)
    is_elementwise = method in ("special_unary", "special_binary")
    for (name, result), expected in zip(results.items(), outputs, strict=True):
        assert (result.dtype, result.shape) == (expected.dtype, expected.shape), name
        if expected.dtype.kind != "f":
            np.testing.assert_array_equal(result, expected, err_msg=name)
            continue
        floor = 1e-44 if is_elementwise else 2e-6  # The terms of a sum may cancel.
        if name == "sigmoid":  # It may underflow, as in test_special_values.py.
            floor = np.finfo(np.float32).tiny
        np.testing.assert_allclose(result, expected, rtol=1e-5, atol=floor, err_msg=name)
        if is_elementwise and name not in EITHER_ZERO:
            zeros = expected == 0
            assert (np.signbit(result[zeros]) == np.signbit(expected[zeros])).all(), name
