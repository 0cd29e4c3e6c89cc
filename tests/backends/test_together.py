"""Several backends in one model, and all of them in one process."""

import numpy as np
import pytest

import hotshoe
from hotshoe.cache import Cache
from hotshoe.plugins.selection import select
from support.backends import PROFILES, require
from support.models import Builder, assert_close, floats, mlp, oracle
from support.processes import python


def test_one_model_over_three_backends():
    require("vulkan"), require("xnnpack")
    b = Builder()
    x = b.input("x", ("batch", 32))
    for _ in range(2):
        # Vulkan has no sine, and neither has an arctangent.
        x = b.Add(x, b.Atan(b.Sin(b.Relu(b.MatMul(x, b.weight(32, 32))))))
    module = hotshoe.load(b.model(x), ["vulkan", "xnnpack"])
    for feed in ({"x": floats(3, 32)}, {"x": floats(50, 32)}):
        assert_close(module(feed), oracle(b.model(x), feed))
        used = [partition.backend for partition in module.explain(feed).partitions]
        assert used == ["vulkan", "xnnpack", "portable"] * 2 + ["vulkan"]


@pytest.mark.parametrize("direction", [1, -1])
def test_all_plugins_live_in_one_process_and_keep_quiet(tmp_path, direction):
    names = [require(name) for name in PROFILES][::direction]
    (tmp_path / "model").write_bytes(mlp())
    code = """
        import sys, numpy as np, hotshoe
        x = np.random.default_rng(0).standard_normal((2, 96), dtype=np.float32)
        modules = [hotshoe.load(sys.argv[1], name, strict=True) for name in sys.argv[3:]]
        np.save(sys.argv[2], [module(x)[0] for module in modules * 2])
    """
    assert python(code, tmp_path / "model", tmp_path / "results.npy", *names) == ""
    (expected,) = oracle(mlp(), {"x": floats(2, 96)})
    for name, result in zip(names * 2, np.load(tmp_path / "results.npy"), strict=True):
        np.testing.assert_allclose(result, expected, atol=PROFILES[name].tolerance * expected.max())


@pytest.mark.parametrize("name", PROFILES)
def test_auto_skips_a_backend_only_if_it_is_emulated(name):
    x = floats(1, 96)
    backend = select(require(name), None, Cache(None)).backends[0]
    report = hotshoe.load(mlp(), "auto").explain(x)
    assert (name in report.devices) != backend.is_emulated
    assert (
        dict(report.skipped).get(name, "").startswith("is emulated here (") == backend.is_emulated
    )
    assert "llvmpipe" not in str(report.devices)
