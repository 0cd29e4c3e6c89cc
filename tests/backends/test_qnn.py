"""The QNN backend on Qualcomm's HTP runtime. test_operators.py covers single operators."""

import importlib.util
import os
import platform
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import hotshoe
from hotshoe.testing import Weight, reference, run_operator
from support.backends import PROFILES, require
from support.models import Builder, cnn, encoder, floats, mlp, one_operator, oracle, tokens
from support.processes import python

on_the_simulator = pytest.mark.skipif(
    platform.machine() != "x86_64", reason="HTP is a simulator only on x86-64"
)
X = floats(2, 96)
RUN = """
import sys, numpy as np, hotshoe
def run():
    return hotshoe.load(sys.argv[1], "qnn")(np.ones((2, 96), "float32"))[0]
"""


@pytest.fixture(autouse=True)
def _qnn():
    require("qnn")


@pytest.fixture
def path(tmp_path):
    (tmp_path / "mlp.onnx").write_bytes(mlp())
    return tmp_path / "mlp.onnx"


@pytest.fixture
def compilations(monkeypatch):
    """The options of each call of QNN's compiler."""
    from hotshoe_qnn import sessions

    calls, compile_context = [], sessions.compile_context

    def counted(model, options):
        calls.append(options)
        return compile_context(model, options)

    monkeypatch.setattr(sessions, "compile_context", counted)
    return calls


def assert_near(result, expected):
    tolerance = PROFILES["qnn"].tolerance * np.abs(expected).max()
    np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance, equal_nan=False)


def run_on_qnn(op, operands, **attrs):
    result, backends = run_operator(op, operands, attrs, "qnn")
    assert "qnn" in backends
    return result


@pytest.mark.parametrize(
    ("build", "feed"),
    [
        (cnn, {"image": floats(2, 3, 32, 40)}),
        (encoder, tokens(1, 24)),
        (encoder, tokens(3, 16)),
        (encoder, {**tokens(2, 8), "mask": np.array([[1] * 8, [0] * 8])}),
    ],
    ids=["cnn", "encoder", "padded batch", "wholly masked text"],
)
def test_model(build, feed):
    module = hotshoe.load(build(), "qnn")
    for result, expected in zip(module(feed)[0], oracle(build(), feed)[0], strict=True):
        assert np.vdot(result, expected) > 0.999 * np.linalg.norm(result) * np.linalg.norm(expected)
    report = module.explain(feed)
    assert report.flops["qnn"] >= 0.95 * sum(report.flops.values())
    assert [partition.backend for partition in report.partitions].count("qnn") == 1


def _normed(b, x):
    return b.LayerNormalization(x, b.weight(32), b.weight(32))


def _padded_pool(b, x):
    return b.AveragePool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, count_include_pad=1)


MISCOMPILED = {
    "sum and norm": ((3, 16, 32), lambda b, x: _normed(b, b.Add(x, b.weight(16, 32, scale=1)))),
    "product and norm": ((3, 16, 32), lambda b, x: _normed(b, b.Mul(x, b.weight(16, 32, scale=1)))),
    "gate": ((3, 1, 3, 4), lambda b, x: b.Mul(x, b.Sigmoid(b.ReduceMax(x, [1, 2])))),
    "two sums": ((1, 4, 16, 32), lambda b, x: b.Add(b.Sub(b.weight(4, 1, 1), x), b.Abs(x))),
    "pad and pool": ((1, 4, 2, 2), _padded_pool),
}


@pytest.mark.parametrize("check_range", [True, False])
@pytest.mark.parametrize("case", MISCOMPILED)
def test_graphs_that_htp_would_miscompile(case, check_range):
    b, (shape, build) = Builder(), MISCOMPILED[case]
    model, feed = b.model(build(b, b.input("x", shape))), {"x": floats(*shape)}
    module = hotshoe.load(model, "qnn", strict=True, options={"qnn": {"check_range": check_range}})
    assert_near(module(feed)[0], oracle(model, feed)[0])


@pytest.mark.parametrize("fill", [-1e4, -3e38])
@pytest.mark.parametrize("kind", ["reshaped input", "computed", "not recognized"])
def test_masks(kind, fill):
    b = Builder()
    hidden = np.float32([[0, 0, 1, 0, 1], [1, 1, 1, 1, 1]])
    feed = {"x": floats(2, 5, 8), "m": hidden * np.float32(fill if "input" in kind else 1)}
    x, mask = b.input("x", (2, 5, 8)), b.input("m", (2, 5))
    mask = b.Unsqueeze(mask if "input" in kind else b.Mul(mask, fill), [1])
    scores = b.Mul(b.MatMul(x, b.Transpose(x, perm=[0, 2, 1])), 0.25)
    if kind == "not recognized":
        feed["m"][1, 0] = 0
    weights = b.Softmax(b.Add(scores, mask))
    model = b.model(weights if kind == "not recognized" else b.MatMul(weights, x))
    assert_near(hotshoe.load(model, "qnn")(feed)[0], oracle(model, feed)[0])


def test_a_row_masked_with_infinity_throughout_is_an_error():
    with pytest.raises(hotshoe.InputError, match=r"softmax of the mask .* holds nan"):
        run_on_qnn("attention", [X, X, X, np.full((2, 2), -np.inf, "float32")], scale=1.0)


@pytest.mark.parametrize("value", [7e4, -3e38, np.inf, np.nan])
def test_an_input_outside_float16_is_an_error(value):
    module, x = hotshoe.load(mlp(), "qnn"), X.copy()
    x[1, 5] = value
    with pytest.raises(hotshoe.InputError, match=r"'x' holds .* float16"):
        module(x)
    assert_near(module(X)[0], oracle(mlp(), {"x": X})[0])


@pytest.mark.parametrize(
    ("grow", "named"),
    [
        (lambda b, x: b.Mul(x, x), "mul"),
        (lambda b, x: b.Exp(x), "exp"),
        (lambda b, x: b.MatMul(x, np.full((8, 8), -100, "float32")), "matmul"),
        (lambda b, x: b.Relu(b.MatMul(x, np.full((8, 8), 100, "float32"))), "matmul"),
    ],
)
def test_an_overflow_that_a_later_operator_would_hide_is_an_error(grow, named):
    b = Builder()
    module = hotshoe.load(b.model(b.Softmax(grow(b, b.input("x", (2, 8))))), "qnn", strict=True)
    with pytest.raises(hotshoe.InputError, match=f"result of {named} .* float16"):
        module(np.full((2, 8), 400, "float32"))
    assert_near(module(np.ones((2, 8), "float32"))[0], np.full((2, 8), 1 / 8))


def test_an_overflowing_result_is_an_error_without_the_inner_checks():
    module = hotshoe.load(one_operator("Exp"), "qnn", options={"qnn": {"check_range": False}})
    with pytest.raises(hotshoe.InputError, match="a result overflows"):
        module(np.full((2, 3), 12, "float32"))


@pytest.mark.parametrize(
    ("op", "value"), [("sqrt", -1), ("log", 0), ("log", -1), ("div", 0), ("div", 6e4)]
)
def test_an_operand_outside_the_domain_is_an_error(op, value):
    operands = [np.float32([1, value, 2])] * (2 if op == "div" else 1)
    with pytest.raises(hotshoe.InputError, match=f"(operand|divisor) of {op}"):
        run_on_qnn(op, operands)


@pytest.mark.parametrize(
    ("op", "low", "high"),
    [
        *((op, -65000, 65000) for op in ("tanh", "sigmoid", "gelu", "gelu_tanh", "hardswish")),
        ("exp", -65000, 11),
        ("sqrt", 0, 65000),
        ("log", 2**-14, 65000),
    ],
)
def test_function_is_right_for_every_float16(op, low, high):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    x = np.resize(halves[(low <= halves) & (halves <= high)], (256, 256)).astype(np.float32)
    tolerance, expected = PROFILES["qnn"].tolerance, reference(op, [x], {}, "float32")
    np.testing.assert_allclose(run_on_qnn(op, [x]), expected, rtol=tolerance, atol=tolerance)


def test_the_longest_axis_compiles():
    from hotshoe_qnn.support import _LONGEST_AXIS

    operands = [floats(2, _LONGEST_AXIS), Weight(floats(_LONGEST_AXIS, 4, seed=1))]
    assert_near(run_on_qnn("matmul", operands), reference("matmul", operands, {}, "float32"))


def test_zero_is_in_the_domain_of_sqrt():
    assert_near(run_on_qnn("sqrt", [np.float32([0, -0.0, 4])]), np.float32([0, 0, 2]))


@pytest.mark.parametrize(
    ("build", "x", "reason"),
    [
        (lambda b, x: b.Add(x, x), np.array([2**40 + 1]), "int64"),
        (lambda b, x: b.Gather(np.arange(3, dtype="float32"), x), np.array([2]), "32 bits"),
        (lambda b, x: b.Floor(x), np.float32([2.9999]), "discontinuous"),
        (lambda b, x: b.MatMul(x, b.weight(65536, 2)), floats(2, 65536), "an axis beyond"),
        (lambda b, x: b.Erf(x), X, "part of gelu"),
        (lambda b, x: b.Sin(x), X * 1000, "large arguments"),
        (lambda b, x: b.Mul(x, 1e6), X, "a constant is outside"),
        (lambda b, x: b.Tanh(b.Mul(x, 1e6)), X, "made from a constant outside"),
        (lambda b, x: b.Mul(x, 1e-8), X, "too small"),
        (lambda b, x: b.Div(x, 5e4), X, "reciprocal"),
        (lambda b, x: b.Clip(x, 1e-9, 1.0), X, "attribute"),
        (lambda b, x: b.Sub(b.Cast(x, to=1), 4000.0), np.array([4001]), "works on integers"),
        (
            lambda b, x: b.AveragePool(x, kernel_shape=[3, 3], pads=[0, 0, 2, 2]),
            floats(2, 70, 6, 7),
            "uneven padding",
        ),
        (
            lambda b, x: b.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4),
            floats(1, 4, 2, 2),
            "larger than the image",
        ),
    ],
)
def test_it_declines_what_htp_would_get_wrong(build, x, reason):
    b = Builder()
    result = build(b, b.input("x", x.shape, x.dtype))
    model = b.model(result, dtypes=[x.dtype if reason == "int64" else "float32"])
    module = hotshoe.load(model, ["qnn"])
    assert any(reason in each.reason for each in module.explain(x).declined)
    assert_near(module(x)[0], oracle(model, {"x": x})[0])


def test_a_tiny_bias_is_no_reason_to_decline():
    operands = [X, Weight(floats(96, 4)), Weight(np.full(4, 1e-9, "float32"))]
    assert_near(run_on_qnn("matmul", operands), reference("matmul", operands, {}, "float32"))


def test_what_htp_refuses_does_not_fall_back_to_the_cpu():
    from hotshoe_qnn import sessions
    from hotshoe_qnn.options import OPTIONS

    b = Builder()
    model = b.model(b.Erf(b.Relu(b.input("x", (2, 3)))))
    with pytest.raises(hotshoe.UnsupportedError, match=r"cannot compile .* fallback"):
        sessions.compile_context(model, {option.key: option.default for option in OPTIONS})


@pytest.mark.parametrize(
    ("options", "listed"),
    [
        ({"soc": "SM9999"}, "SM8650"),
        ({"soc": 60}, "SC8380XP"),
        ({"vtcm_mb": -1}, "from 0 to 8"),
        ({"vtcm_mb": "8"}, "from 0 to 8"),
        ({"performance_mode": "fast"}, "burst"),
        ({"soc_model": 60}, "vtcm_mb"),
    ],
)
def test_a_bad_option_lists_the_valid_ones(options, listed):
    with pytest.raises(hotshoe.OptionError, match=listed):
        hotshoe.load(mlp(), "qnn", options={"qnn": options})


@on_the_simulator
def test_options_reach_qnn(monkeypatch):
    import onnxruntime

    given, add = [], onnxruntime.SessionOptions.add_provider_for_devices
    monkeypatch.setattr(
        onnxruntime.SessionOptions,
        "add_provider_for_devices",
        lambda self, devices, options: given.append(options) or add(self, devices, options),
    )
    options = {"soc": "SM8650", "vtcm_mb": 4, "performance_mode": "burst"}
    module = hotshoe.load(mlp(), "qnn", options={"qnn": options})
    assert_near(module(X)[0], oracle(mlp(), {"x": X})[0])
    assert "SM8650" in module.explain(X).devices["qnn"]
    wanted = {"soc_model": "57", "vtcm_mb": "4", "htp_performance_mode": "burst"}
    assert [wanted.items() <= each.items() for each in given] == [True, True]


@on_the_simulator
def test_a_context_is_compiled_once_for_each_soc_and_sdk(path, compilations, monkeypatch):
    def run(**options):
        with hotshoe.load(path, "qnn", options={"qnn": options}) as module:
            return module(X)[0]

    first = run()
    np.testing.assert_array_equal(run(), first)
    np.testing.assert_array_equal(run(performance_mode="burst"), first)
    assert len(compilations) == 1
    run(soc="SM8750")
    run(vtcm_mb=2)
    monkeypatch.setattr("onnxruntime_qnn.build_and_package_info.qnn_version", "99.0")
    run()
    assert len(compilations) == 4


def test_another_process_reuses_the_context(path, compilations):
    python(RUN + "run()", path)
    module = hotshoe.load(path, "qnn")
    assert_near(module(X)[0], oracle(mlp(), {"x": X})[0])
    assert module.explain(X).from_cache
    assert not compilations


@pytest.mark.parametrize(
    "name", ["libQnnHtp.so", "libQnnSystem.so", "libonnxruntime_providers_qnn.so"]
)
def test_a_missing_library_is_named(name, tmp_path, monkeypatch):
    import onnxruntime_qnn

    for library in Path(onnxruntime_qnn.get_qnn_htp_path()).parent.glob("*.so"):
        if library.name != name:
            (tmp_path / library.name).symlink_to(library)
    monkeypatch.setattr(onnxruntime_qnn, "LIB_DIR_FULL_PATH", str(tmp_path))
    with pytest.raises(hotshoe.BackendUnavailableError, match=f"{name} is missing.*pip install"):
        hotshoe.load(mlp(), "qnn")


def test_a_damaged_library_is_named(path, tmp_path):
    package = Path(importlib.util.find_spec("onnxruntime_qnn").origin).parent
    copy = shutil.copytree(package, tmp_path / package.name, copy_function=os.symlink)
    (copy / "libQnnHtp.so").unlink()
    (copy / "libQnnHtp.so").write_text("not a library")
    code = """
sys.path.insert(0, sys.argv[2])
try:
    run()
except hotshoe.BackendUnavailableError as error:
    print(error)
"""
    assert "libQnnHtp.so" in python(RUN + code, path, tmp_path)


def test_a_missing_wheel_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime_qnn", None)
    with pytest.raises(hotshoe.BackendUnavailableError, match="pip install onnxruntime-qnn"):
        hotshoe.load(mlp(), "qnn")


@on_the_simulator
def test_an_npu_without_float16_is_named_and_passed_over(monkeypatch, compilations):
    from hotshoe_qnn import device, options

    monkeypatch.setitem(options.SOC_MODELS, "SC8380XP", 37)  # The number of SC8280X.
    monkeypatch.setattr(device, "socs_without_float16", set())
    x = floats(2, 3)
    module = hotshoe.load(one_operator("Tanh"), ["qnn", "portable"])
    np.testing.assert_allclose(module(x)[0], np.tanh(x), atol=1e-6)
    assert "has no float16" in dict(module.explain(x).skipped)["qnn"]
    with pytest.raises(hotshoe.BackendUnavailableError, match="has no float16") as caught:
        hotshoe.load(one_operator("Tanh"), "qnn")
    assert (caught.value.backend, len(compilations)) == ("qnn", 1)
    assert "another backend" in caught.value.hint


def test_a_machine_without_hexagon_is_told_so(monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    monkeypatch.setattr("hotshoe_qnn.device._FASTRPC_DEVICES", ("/dev/null/none",))
    with pytest.raises(hotshoe.BackendUnavailableError, match="no Hexagon"):
        hotshoe.load(mlp(), "qnn")


@on_the_simulator
def test_auto_skips_the_simulator_without_loading_it(path):
    code = """
    import sys, numpy as np, hotshoe
    report = hotshoe.load(sys.argv[1], "auto").explain(np.ones((2, 96), "float32"))
    print("qnn" in report.flops, "onnxruntime" in sys.modules, dict(report.skipped)["qnn"])
    """
    assert python(code, path).startswith("False False is emulated here (HTP simulator")
    listing = python("from hotshoe.cli import main; main()", "backends")
    (row,) = [line for line in listing.splitlines() if line.startswith("qnn")]
    assert "HTP simulator" in row
    assert '"auto" skips it' in row


def test_standard_output_holds_just_what_the_application_prints(path):
    code = """
import ctypes, itertools, threading
done, puts = threading.Event(), ctypes.CDLL(None).puts
def chatter():
    for number in itertools.count():
        puts(b"line %d" % number)
        if done.wait(0.001):
            return puts(b"%d" % (number + 1))
thread = threading.Thread(target=chatter)
thread.start()
run()
done.set()
thread.join()
"""
    *lines, count = python(RUN + code, path).splitlines()
    assert sorted(lines) == sorted(f"line {number}" for number in range(int(count)))


def test_what_is_printed_beside_the_banner_is_passed_on():
    code = """
    import ctypes
    from hotshoe_qnn.banner import banner_logged
    with banner_logged():
        print("from Python", flush=True)
        ctypes.CDLL(None).puts(b" # LIBNATIVE: a banner\\nfrom C")
    """
    assert python(code).splitlines() == ["from Python", "from C"]


def test_threads_share_a_module():
    module, feeds = hotshoe.load(mlp(), "qnn"), [floats(1 + i % 3, 96, seed=i) for i in range(48)]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(module, feeds))
    for x, result in zip(feeds, results, strict=True):
        assert_near(result[0], oracle(mlp(), {"x": x})[0])


def test_a_forked_child_works_or_is_told_why_not(path):
    code = """
import os
def in_child(job):
    if not (child := os.fork()):
        try:
            print(job().shape, flush=True)
        except hotshoe.BackendUnavailableError as error:
            print(error, flush=True)
        sys.exit(7)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7

in_child(run)
module, x = hotshoe.load(sys.argv[1], "qnn"), np.ones((2, 96), "float32")
before = module(x)[0]
in_child(lambda: module(x)[0])
in_child(run)
assert (module(x)[0] == before).all()
"""
    early, *late = python(RUN + code, path).splitlines()
    assert early == "(2, 96)"
    assert ["forked after QNN was loaded" in line for line in late] == [True, True]


def test_a_fill_other_than_zero_is_kept():
    operands = [np.float32([1]), Weight(np.float32(-1.5))]
    result, _ = run_operator("pad", operands, {"before": (0,), "after": (2,)}, require("qnn"))
    assert result.tolist() == [1, -1.5, -1.5]


def test_a_strided_and_dilated_convolution_is_declined():
    operands = [np.ones((1, 1, 5, 1), np.float32), Weight(np.ones((1, 1, 2, 1), np.float32))]
    attrs = {"strides": (1, 2), "dilations": (1, 2)}
    result, backends = run_operator("conv", operands, attrs, require("qnn"))
    assert (result.ravel().tolist(), backends) == ([2, 2], {"portable"})


@pytest.mark.parametrize(("groups", "strides"), [(70, (2, 1)), (70, (1, 2)), (1, (1, 2))])
def test_a_pointwise_convolution_with_unequal_strides_is_right(groups, strides):
    operands = [floats(1, 4, 1, 70), Weight(floats(70, 1, 1, 70 // groups, seed=1))]
    attrs = {"strides": strides, "groups": groups}
    result, _ = run_operator("conv", operands, attrs, "qnn")
    np.testing.assert_allclose(result, reference("conv", operands, attrs, np.float32), atol=0.05)


@pytest.mark.parametrize("shape", [(3, 3, 5), (1, 7, 7, 16)])
def test_padding_after_the_last_axis_is_zero(shape):
    none = (0,) * len(shape)
    attrs = {"before": none, "after": (*none[1:], 2)}
    result, _ = run_operator("pad", [floats(*shape), Weight(np.zeros((), "f"))], attrs, "qnn")
    assert not result[..., -2:].any()


def test_output_padding_of_a_transposed_convolution_gets_the_bias():
    operands = [floats(1, 4, 5, 17), Weight(floats(2, 2, 1, 17)), Weight(np.float32([1, 2]))]
    result, _ = run_operator(
        "conv_transpose", operands, {"strides": (2, 2), "extra": (1, 0)}, "qnn"
    )
    assert (result[0, -1] == [1, 2]).all()
