"""Random graphs: the passes, the partitioner, the arena and the kernels all at once."""

import os

import numpy as np
import pytest

import hotshoe
from hotshoe.planning import compiler
from support.backends import require
from support.models import Builder, assert_close, floats, oracle
from support.random_models import RandomImageModel
from support.random_tensors import RandomTensorModel

EXAMPLES = int(os.environ.get("HOTSHOE_TEST_EXAMPLES", "40"))
# jit runs a compiler for each.
GRAPHS = {"portable": 5 * EXAMPLES, "xnnpack": 5 * EXAMPLES, "jit": EXAMPLES // 2}


@pytest.fixture(params=["optimized", "as read"])
def passes(request, monkeypatch):
    monkeypatch.setenv("HOTSHOE_CACHE_SIZE", "0")
    if request.param == "as read":
        monkeypatch.setattr(compiler, "pipeline", lambda *_, **__: [])


def check_tensor_graph(seed, backend):
    case = RandomTensorModel(seed)
    results = hotshoe.load(case.model, [backend])(case.feed)
    for result, wanted in zip(results, case.expected, strict=True):
        assert result.shape == wanted.shape
        np.testing.assert_allclose(result, wanted, rtol=1e-4, atol=1e-4, equal_nan=True)


@pytest.mark.parametrize("backend", GRAPHS)
def test_awkward_tensors_against_numpy(backend, passes):
    require(backend)
    for seed in range(GRAPHS[backend]):
        try:
            check_tensor_graph(seed, backend)
        except Exception as error:
            error.add_note(f"with seed {seed}")
            raise


@pytest.mark.parametrize("backend", GRAPHS)
def test_images_against_onnx_runtime(backend, passes):
    require(backend)
    for seed in range(GRAPHS[backend] // (5 if backend == "jit" else 2)):
        model = RandomImageModel(seed).model
        module = hotshoe.load(model, [backend])
        for shape in ((1, 4, 6, 6), (2, 4, 9, 4), (3, 4, 1, 5)):
            feed = {"x": floats(*shape, seed=seed)}
            try:
                assert_close(module(feed), oracle(model, feed))
            except Exception as error:
                error.add_note(f"with seed {seed} and shape {shape}")
                raise


@pytest.mark.parametrize("backend", GRAPHS)
def test_operators_that_could_lose_a_nan(backend):
    b, x = Builder(), floats(1, 2, 2, 2)
    x[0, 0, 0, 0], x[0, 1, 1, 1] = np.nan, -np.inf
    outputs = [
        op(b.input(f"x{i}", x.shape), [2, 3]) for i, op in enumerate((b.ReduceMax, b.ReduceMin))
    ]
    outputs += [b.AveragePool("x0", kernel_shape=[2, 2]), b.Sqrt("x0")]
    results = hotshoe.load(b.model(*outputs), require(backend), strict=True)(x, x)
    with np.errstate(invalid="ignore"):
        expected = [f(x, (2, 3), keepdims=True) for f in (np.max, np.min, np.mean)] + [np.sqrt(x)]
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-6)
