"""ONNX's own operator cases: each gives the right answer, or is listed as refused."""

import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import hotshoe
from hotshoe.readers.onnx.operators import CONVERTERS

REFUSED = set(Path(__file__).with_name("onnx_refused_cases.txt").read_text().split())


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return load_model_tests(kind="node")


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def run_case(case, backend):
    module = hotshoe.load(case.model.SerializeToString(), [backend])
    for inputs, expected in case.data_sets:
        outputs = module(*map(as_array, inputs))
        for result, wanted in zip(outputs, map(as_array, expected), strict=True):
            assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
            if case.name.startswith("test_bernoulli"):  # Its expected values are one random draw.
                assert set(result.flat) <= {0, 1}
            elif result.dtype.kind == "f":
                np.testing.assert_allclose(result, wanted, rtol=case.rtol, atol=case.atol)
            else:
                np.testing.assert_array_equal(result, wanted)


def test_no_case_gives_a_wrong_answer(cases, backend, monkeypatch):
    monkeypatch.setenv("HOTSHOE_CACHE_SIZE", "0")
    passed, refused, wrong = set(), {}, {}
    for case in cases:
        try:
            run_case(case, backend)
        except hotshoe.UnsupportedError as error:
            refused[case.name] = str(error)
        except Exception as error:
            wrong[case.name] = repr(error)[:300]
        else:
            passed.update(node.op_type for node in case.model.graph.node)
    assert not wrong, "\n".join(f"{name}: {error}" for name, error in wrong.items())
    regressed = [f"{name}: {why}" for name, why in refused.items() if name not in REFUSED]
    assert not regressed, "\n".join(regressed)
    stale = sorted(REFUSED - refused.keys())
    assert not stale, f"these are no longer refused; take them out of the list: {stale}"
    standard = {name for name in CONVERTERS if "." not in name}
    standard -= {"Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform"}  # No case.
    assert not standard - passed, "these converters pass no case"
