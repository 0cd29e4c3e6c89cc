"""Core AI: models, options, the cache and threads."""

import asyncio
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import hotshoe
from hotshoe.testing import Weight, reference, run_operator
from support.backends import require
from support.models import Builder, assert_close, cnn, encoder, floats, mlp, oracle, tokens
from support.processes import python

UNITS = ["default", "cpu_only", "prefer_cpu", "prefer_gpu", "prefer_neural_engine"]
X = floats(2, 8)

only_cpu = pytest.mark.skipif(sys.platform == "darwin", reason="a Mac has more than the CPU")


@pytest.fixture(autouse=True)
def _coreai():
    require("coreai")


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model.onnx").write_bytes(mlp(width=8))
    return tmp_path / "model.onnx"


def load(model, **options):
    own = {f"coreai_{key}": value for key, value in options.items()}
    return hotshoe.load(model, "coreai", options={"coreai": own})


def expected(path, x=X):
    return oracle(path.read_bytes(), {"x": x})


def plans(folder):
    return list(folder.glob("*/*-plan-*.hsc"))


@pytest.mark.parametrize(
    ("build", "feeds"),
    [
        (cnn, [{"image": floats(1, 3, 32, 32)}, {"image": floats(2, 3, 21, 30)}]),
        (encoder, [tokens(1, 16), tokens(3, 9)]),
    ],
)
def test_models_agree_with_onnx_runtime(build, feeds):
    model = build()
    with load(model) as module:
        for feed in feeds:
            assert_close(module(feed), oracle(model, feed))
            flops = module.explain(feed).flops
            assert flops["coreai"] >= 0.95 * sum(flops.values())


def test_many_outputs_keep_their_order():
    b = Builder()
    x, y = b.input("x", X.shape), b.input("y", X.shape)
    outputs = [b.Sub(b.Mul(x, float(factor)), y) for factor in range(2, 14)]
    # The SDK's compiler finds that these are an input, a constant and another output.
    outputs += [b.Neg(b.Neg(x)), b.Sub(y, y), b.Mul(outputs[0], 1.0)]
    model, feed = b.model(*outputs), {"x": X, "y": floats(*X.shape, seed=1)}
    assert_close(load(model)(feed), oracle(model, feed))


@pytest.mark.parametrize(
    ("op", "operands", "attrs"),
    [
        ("argmax", [[[1, np.nan, 5, np.nan], [3, 1, 3, 0]]], {"axis": 1}),
        ("argmin", [[[1, np.nan, 0, np.nan], [3, 1, 3, 1]]], {"axis": 1}),
        ("log1p", [[1e-10, -1e-6, 0.49, -0.51, -1, np.inf]], {}),
        ("round", [[0.5, 1.5, 2.5, -2.5]], {}),
        ("mod", [[[-4], [4], [-3], [3], [1e9]], [2, -2, 7]], {}),
    ],
)
def test_corners_that_the_sdk_has_no_operator_for(op, operands, attrs):
    operands = [np.float32(x) for x in operands]
    result, backends = run_operator(op, operands, attrs, "coreai")
    assert list(backends) == ["coreai"]
    np.testing.assert_allclose(result, reference(op, operands, attrs, result.dtype), rtol=1e-6)


@pytest.mark.parametrize(
    ("op", "x", "attrs", "dtype", "reason"),
    [
        ("Cast", np.int64([2**31, 5]), {"to": 6}, "int32", "saturates"),
        ("Abs", np.float64([-1e300, 5]), {}, "float64", "float64"),
        ("ReduceMean", floats(70_000) + 1, {}, "float32", "lose precision"),
    ],
)
def test_it_declines_what_it_would_get_wrong(op, x, attrs, dtype, reason):
    b = Builder()
    model = b.model(getattr(b, op)(b.input("x", x.shape, x.dtype), **attrs), dtypes=[dtype])
    module = hotshoe.load(model, ["coreai", "portable"])
    assert_close(module(x), oracle(model, {"x": x}))
    assert any(reason in declined.reason for declined in module.explain(x).declined)


@pytest.mark.parametrize(
    ("op", "operands", "attrs"),
    [
        ("gelu", [X], {}),
        ("gelu_tanh", [X], {}),
        ("gather", [X, np.array([-1, 0])], {"axis": 1}),
        ("gather_nd", [X, np.array([[-1, -2]])], {}),
    ],
)
def test_constants_that_the_sdk_would_fold_wrongly(op, operands, attrs):
    result, _ = run_operator(op, [*map(Weight, operands)], attrs, "coreai")
    assert_close([result], [reference(op, operands, attrs, result.dtype)])


@pytest.mark.parametrize(("index", "shown"), [(200, "200"), (-201, "-201"), (2**32, "2147483647")])
def test_an_index_out_of_range_is_the_callers_error(index, shown):
    b = Builder()
    table = b.weight(200, 4)
    module = load(b.model(b.Gather(table, b.input("ids", (2,), "int64"))))
    with pytest.raises(hotshoe.InputError, match=f"index {shown} .*out of range .* size 200"):
        module(np.array([0, index]))
    np.testing.assert_array_equal(module(np.array([199, -200]))[0], table[[199, 0]])


@only_cpu
@pytest.mark.parametrize("unit", UNITS)
def test_every_unit_runs_on_the_cpu_and_the_report_says_so(path, unit):
    module = load(path, compute_unit=unit)
    assert_close(module(X), expected(path))
    effect = "falls back to" if unit in ("prefer_gpu", "prefer_neural_engine") else "runs on"
    assert f"{unit} {effect} the CPU" in str(module.explain(X))


@pytest.mark.parametrize("value", ["gpu", "CPU_ONLY", "", 1, True, None, b"default"])
def test_a_bad_unit_is_refused_before_any_work(path, cache_dir, value):
    for attempt in (
        lambda: load(path, compute_unit=value),
        lambda: hotshoe.set_option("coreai", "coreai_compute_unit", value),
    ):
        with pytest.raises(hotshoe.OptionError) as refusal:
            attempt()
        assert all(unit in str(refusal.value) for unit in UNITS)
    assert hotshoe.get_option("coreai", "coreai_compute_unit") == "default"
    assert not list(cache_dir.glob("*/*-model-*"))


def test_a_cache_dir_must_be_a_string(path):
    with pytest.raises(hotshoe.OptionError, match="coreai_cache_dir"):
        load(path, cache_dir=1)


class MacOptions:
    """Stands in for SpecializationOptions, whose constructors work on macOS alone."""

    is_supported = staticmethod(lambda: True)
    default = staticmethod(lambda: "default()")
    cpu_only = staticmethod(lambda: "cpu_only()")
    from_preferred_compute_unit_kind = staticmethod(lambda kind: f"preferred({kind})")


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({}, "default()"),
        ({"compute_unit": "default"}, "default()"),
        ({"compute_unit": "cpu_only"}, "cpu_only()"),
        ({"compute_unit": "prefer_cpu"}, "preferred(cpu)"),
        ({"compute_unit": "prefer_gpu"}, "preferred(gpu)"),
        ({"compute_unit": "prefer_neural_engine"}, "preferred(ane)"),
    ],
)
def test_on_macos_each_unit_reaches_the_sdk_as_its_options(
    path, tmp_path, monkeypatch, options, wanted
):
    from coreai import runtime
    from coreai.authoring import AIModelAsset

    names = [name for name in vars(MacOptions) if not name.startswith("_")]
    assert all(hasattr(runtime.SpecializationOptions, name) for name in names)
    kinds = SimpleNamespace(cpu=lambda: "cpu", gpu=lambda: "gpu", neural_engine=lambda: "ane")
    monkeypatch.setattr(runtime, "SpecializationOptions", MacOptions)
    monkeypatch.setattr(runtime, "ComputeUnitKind", kinds, raising=False)
    monkeypatch.setattr("hotshoe_coreai.runtime._IS_MACOS", True)
    monkeypatch.setattr("platform.mac_ver", lambda: ("27.0", ("", "", ""), "arm64"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    given, executable = [], AIModelAsset.executable
    monkeypatch.setattr(
        AIModelAsset, "executable", lambda asset, chosen: given.append(chosen) or executable(asset)
    )
    with load(path, **options) as module:
        assert_close(module(X), expected(path))
        assert module.explain(X).devices["coreai"].startswith("Core AI, ")
        assert len(list(tmp_path.glob("hotshoe-coreai-*"))) == 1
    assert given == [wanted]
    assert not list(tmp_path.glob("hotshoe-coreai-*"))


def test_absent_and_default_share_an_entry(path, cache_dir):
    assert not load(path).explain(X).from_cache
    assert load(path, compute_unit="default").explain(X).from_cache
    assert len(plans(cache_dir)) == 1


def test_clearing_a_model_removes_every_unit_from_its_own_cache_dir(path, tmp_path, cache_dir):
    own = tmp_path / "own"
    for unit in UNITS:
        load(path, compute_unit=unit, cache_dir=str(own))(X)
    assert (len(plans(own)), len(plans(cache_dir))) == (5, 0)
    hotshoe.clear_cache(path)
    assert not list(own.glob("*/*.hsc"))


def test_five_units_round_robin_cold_then_warm(path, cache_dir, monkeypatch):
    from hotshoe_coreai import authoring, blob

    inputs = [floats(2, 8, seed=seed) for seed in range(7)]
    wanted = [expected(path, x)[0] for x in inputs]
    work = []
    for owner, name in ((blob, "encode"), (authoring, "program")):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda x, f=real: work.append(f.__name__) or f(x))

    def round_robin(threads, calls):
        def serve(thread):
            picks = [(thread + call) % len(inputs) for call in range(calls)]
            with load(path, compute_unit=UNITS[thread % len(UNITS)]) as module:
                results = np.stack([module(inputs[pick])[0] for pick in picks])
                assert_close([results], [np.stack([wanted[pick] for pick in picks])])
                return module.explain(X).from_cache

        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(serve, range(threads)))

    round_robin(10, 50)
    assert len(plans(cache_dir)) == 5
    assert sorted(work) == ["encode"] * 5 + ["program"] * 5
    assert all(round_robin(50, 200))
    assert (len(plans(cache_dir)), len(work)) == (5, 10)


def test_threads_share_a_module(path):
    inputs = [floats(1 + seed % 3, 8, seed=seed) for seed in range(48)]
    with load(path) as module, ThreadPoolExecutor(8) as pool:
        for x, results in zip(inputs, pool.map(module, inputs), strict=True):
            assert_close(results, expected(path, x))


def test_it_is_synchronous_inside_a_running_event_loop(path):
    async def main():
        loop, hooks = asyncio.get_running_loop(), sys.get_asyncgen_hooks()
        other = asyncio.create_task(asyncio.sleep(0, "done"))
        module = load(path)
        assert_close(module(X), expected(path))
        assert not other.done()
        assert (asyncio.get_running_loop(), sys.get_asyncgen_hooks()) == (loop, hooks)
        assert await other == "done"
        return module

    assert_close(asyncio.run(main(), debug=True)(X), expected(path))


@only_cpu
def test_auto_skips_it_without_importing_the_sdk(path):
    code = """
        import sys, hotshoe, numpy
        report = hotshoe.load(sys.argv[1], "auto").explain(numpy.ones((2, 8), "float32"))
        assert "coreai" not in report.flops and "coreai" not in sys.modules
        print(dict(report.skipped)["coreai"])
    """
    assert "emulated" in python(code, path)


@only_cpu
def test_the_command_line_says_that_auto_skips_it():
    printed = python("import runpy; runpy.run_module('hotshoe', run_name='__main__')", "backends")
    (row,) = (line for line in printed.splitlines() if line.startswith("coreai"))
    assert 'emulated, so "auto" skips it' in row


def test_a_missing_wheel_is_named(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "coreai", None)
    with pytest.raises(hotshoe.BackendUnavailableError, match="pip install coreai-core"):
        load(path)
