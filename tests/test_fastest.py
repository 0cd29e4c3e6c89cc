"""`backend="fastest"`. The toy wins by a mile: it negates, where the others multiply by -I."""

import math
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hotshoe
from hotshoe.comparing import fastest, race
from hotshoe.comparing.agreement import difference
from support import pte
from support.models import Builder, assert_close, floats, one_operator

WIDTH = 1024
X = floats(4, WIDTH)

_TAKES = """
@hookimpl
def hotshoe_decline(node):
    return None if node.op == {!r} else "it is not that clever"
"""
_IN_LOWERING = """
@hookimpl
def hotshoe_lower():
    import time
    {}
"""


def in_execute(statement):
    """Flags that make the toy's C run a statement in each call."""
    fault = f"-DFAILS_IN=(*stage == 'e' ? (void)({statement}) : (void)0, \"\")"
    return ("-D_GNU_SOURCE", "-include", "unistd.h", fault)


def negation(batch=4, gain=1):
    b = Builder()
    return b.model(b.MatMul(b.input("x", (batch, WIDTH)), -gain * np.eye(WIDTH, dtype=np.float32)))


def load(model=None, **settings):
    return hotshoe.load(model or negation(), "fastest", **{"threads": 1, **settings})


@pytest.fixture
def toy(install_plugin, monkeypatch):
    """Installs a toy. Only toys and portable take part, since each backend costs a process."""
    everything = fastest.installed

    def only_toys(cache):
        return {n: i for n, i in everything(cache).items() if n.startswith(("toy", "portable"))}

    monkeypatch.setattr(fastest, "installed", only_toys)
    monkeypatch.setattr(race, "_ROUNDS", 2)
    return lambda *flags, python="", takes="matmul": install_plugin(
        *flags, python=_TAKES.format(takes) + python
    )


@pytest.fixture
def races(monkeypatch):
    """The tasks of the races so far."""
    tasks, real = [], race.race
    monkeypatch.setattr(race, "race", lambda task, *rest: tasks.append(task) or real(task, *rest))
    return tasks


def test_the_fastest_sound_backend_wins_and_the_report_says_why_others_lost(toy, races):
    winner, wrong = toy("-DRANK=1"), toy()
    crashing = toy(*in_execute("abort()"))
    reasons = {
        wrong: "disagrees with portable: output 'matmul0' differs by 1, and the tolerance is 0.001",
        toy("-DRANK=99", *in_execute("usleep(20000)")): f"ms, and {winner} ",
        crashing: "crashed (Aborted)",
        toy(python="os.write(2, b'last words'); os._exit(3)"): "crashed (status 3): last words",
        toy('-DFAILS_IN="execute"'): "failed: the toy broke in execute",
        toy('-DFAILS_IN="probe"'): "cannot run here: the toy broke in probe",
        toy("-DFLAGS=HS_DEVICE_EMULATED"): "is emulated here",
        toy(takes="abs"): "takes no part of the model",
        "portable": f", and {winner} ",
    }
    reports = []
    for _ in range(2):
        module = load(options={wrong: {"gain": 2}, "absent": {"key": 1}}, strict=True)
        np.testing.assert_array_equal(module(X)[0], -X)
        reports.append(module.explain())
    first, second = reports
    assert (list(first.flops), first.ignored_options) == ([winner], {"absent": ("key",)})
    assert dict(first.skipped).keys() == reasons.keys()
    for name, reason in first.skipped:
        assert reasons[name] in reason
    assert (first.from_cache, second.from_cache, len(races)) == (False, True, 1)
    assert f"hotshoe_{crashing}" not in sys.modules
    assert second._replace(from_cache=False) == first


def test_a_hang_costs_only_its_share_of_the_budget(toy, races, monkeypatch, tmp_path):
    note = f"open({str(tmp_path / 'pid')!r}, 'w').write(str(os.getpid())); time.sleep(999)"
    hanging, sound = toy(python=_IN_LOWERING.format(note)), toy()
    monkeypatch.setenv("HOTSHOE_FASTEST_SECONDS", "16")
    toys = fastest.installed
    order = (hanging, sound, "portable")
    monkeypatch.setattr(fastest, "installed", lambda cache: {n: toys(cache)[n] for n in order})
    report = load().explain()
    assert list(report.flops) == [sound]
    assert "was not ready within" in dict(report.skipped)[hanging]
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)
    load()
    assert len(races) == 1


def test_with_no_time_auto_chooses_until_there_is_more(toy, races, monkeypatch, caplog):
    name = toy()
    monkeypatch.setattr(fastest, "AUTO", ["portable"])
    monkeypatch.setenv("HOTSHOE_FASTEST_SECONDS", "0.001")
    for _ in range(2):
        module = load()
        np.testing.assert_array_equal(module(X)[0], -X)
        assert "nothing was measured" in dict(module.explain().skipped)["fastest"]
    assert "nothing was measured" in caplog.text
    assert len(races) == 1
    monkeypatch.delenv("HOTSHOE_FASTEST_SECONDS")
    assert list(load().explain().flops) == [name]


def test_a_program_with_no_python_still_runs(monkeypatch):
    monkeypatch.setattr(sys, "executable", "")
    monkeypatch.setattr(fastest, "AUTO", ["portable"])
    assert "no Python to start" in str(load(one_operator("Neg")).explain())


def test_what_makes_it_measure_again(toy, races, tmp_path):
    name, path = toy(), tmp_path / "model.onnx"
    path.write_bytes(negation())
    assert list(pickle.loads(pickle.dumps(load(path))).explain().flops) == [name]
    assert len(races) == 1
    load(path, threads=2)
    assert len(races) == 2
    hotshoe.clear_cache(path)
    load(path)
    assert len(races) == 3
    hotshoe.set_option(name, "gain", 3)
    assert list(load(path).explain().flops) == ["portable"]
    assert list(load(path, options={name: {"gain": 1}}).explain().flops) == [name]
    assert len(races) == 4


def test_a_repaired_plugin_gets_another_chance(toy, tmp_path):
    name = toy(python="os.abort()")
    assert list(load().explain().flops) == ["portable"]
    hooks = tmp_path / f"plugins/hotshoe_{name}/__init__.py"
    hooks.write_text(hooks.read_text().removesuffix("os.abort()"))
    assert list(load().explain().flops) == [name]


def test_dynamic_shapes_race_once_at_the_first_call(toy, races):
    name, module = toy(), load(negation("batch"))
    assert not races
    with ThreadPoolExecutor(3) as pool:
        for (result,) in pool.map(module, [X] * 3):
            np.testing.assert_array_equal(result, -X)
    np.testing.assert_array_equal(module(X[:2])[0], -X[:2])
    assert (list(module.explain(X).flops), len(races)) == ([name], 1)
    np.testing.assert_array_equal(races[0].arrays[0], X)


def test_inputs_that_cannot_be_made_up_wait_for_a_call(toy, races):
    b = Builder()
    module = load(b.model(b.Gather(np.float32([7]), b.input("i", (1,), "int64"))))
    with pytest.raises(hotshoe.InputError, match="index"):
        module([5])
    assert module([0])[0] == 7
    assert [task.has_real_inputs for task in races] == [False, True, True]


def test_a_file_that_is_gone_by_the_first_call_still_runs(toy, tmp_path, monkeypatch):
    monkeypatch.setattr(fastest, "AUTO", ["portable"])
    (path := tmp_path / "model.onnx").write_bytes(negation("batch"))
    module = load(path)
    path.unlink()
    np.testing.assert_array_equal(module(X)[0], -X)


def test_backends_that_each_take_a_part_race_together_too(toy):
    b = Builder()
    product = b.MatMul(b.input("x", (4, WIDTH)), -np.eye(WIDTH, dtype=np.float32))
    rows = b.Reshape(product, [4, 1, 1, WIDTH])
    kernel = -np.eye(WIDTH, dtype=np.float32)[..., None, None]
    model = b.model(b.Conv(b.Transpose(rows, perm=[0, 3, 1, 2]), kernel))
    names = {toy(), toy(takes="conv")}
    module = load(model)
    np.testing.assert_array_equal(module(X)[0].reshape(X.shape), X)
    assert names <= module.explain().flops.keys()


def test_measuring_leaves_a_models_state_alone(toy, races):
    toy(takes="add")  # It negates in place of adding, so it disagrees.
    module, ones = load(pte.path("counter")), np.ones(4, np.float32)
    for total in ([11, 21, 31, 41], [12, 22, 32, 42]):
        assert module.method("add")(ones)[0].ravel().tolist() == total
    assert module.method("peek")(ones)[0].tolist() == [13, 23, 33, 43]
    assert module.method("get_rate")()[0] == 0.5
    assert [task.method for task in races] == ["add", "peek"]


def test_a_race_in_a_decoders_first_call_changes_no_result(toy):
    raced, plain = load(pte.path("decoder")), hotshoe.load(pte.path("decoder"), "portable")
    for start, end in ((0, 3), (3, 4)):
        feed = np.arange(start, end)[None] + 7, np.arange(start, end)
        assert_close(raced(*feed), plain(*feed))


def test_the_tolerance_follows_the_device_and_the_setting(toy, monkeypatch):
    """The toys give -x where -1.01x is right."""
    exact, half = toy(), toy("-DFLAGS=HS_DEVICE_FLOAT16")
    model = negation(gain=1.01)
    report = load(model).explain()
    assert list(report.flops) == [half]
    assert "differs by 0.0099" in dict(report.skipped)[exact]
    monkeypatch.setenv("HOTSHOE_FASTEST_TOLERANCE", "0.005")
    assert list(load(model).explain().flops) == ["portable"]


def test_a_quantized_model_may_differ_by_its_rounding():
    for name, is_quantized in (("static-channel.xnnpack", True), ("cnn", False)):
        with hotshoe.load(pte.path(name), "portable") as module:
            plans = module._method.planner.first.by_inputs.values()
            assert [each.plan.summary().is_quantized for each in plans] == [is_quantized]
    steps = np.int8([100, -3]), np.int8([100, -4])
    assert [difference(*steps, is_quantized=each) for each in (True, False)] == [0.01, 0.5]


def test_bad_settings_raise(toy, monkeypatch):
    with pytest.raises(hotshoe.OptionError, match="gain"):
        load(options={toy(): {"gain": 99}})
    with pytest.raises(hotshoe.OptionError, match="a list of names"):
        hotshoe.load(negation(), ["fastest", "portable"])
    monkeypatch.setenv("HOTSHOE_FASTEST_SECONDS", "nan")
    with pytest.raises(hotshoe.OptionError, match="HOTSHOE_FASTEST_SECONDS is 'nan'"):
        load()


def test_a_script_with_no_main_guard_runs_once_and_starts_warm(tmp_path):
    """With every installed backend, and the choice in the environment."""
    (tmp_path / "model.onnx").write_bytes(one_operator("Neg"))
    (tmp_path / "script.py").write_text(
        "import sys, hotshoe\n"
        "report = hotshoe.load('model.onnx').explain()\n"
        "listed = {*report.flops, *','.join(dict(report.skipped)).split(',')}\n"
        "print(sorted(listed), report.from_cache, 'hotshoe.comparing.race' in sys.modules)\n"
    )
    names = [info.name for info in hotshoe.backends()]
    settings = {"env": {**os.environ, "HOTSHOE_BACKEND": "fastest"}, "cwd": tmp_path, "text": True}
    for expected in ("False True", "True False"):
        printed = subprocess.check_output([sys.executable, "script.py"], **settings)
        assert printed == f"{names} {expected}\n"


@pytest.mark.parametrize(
    ("result", "expected", "share"),
    [
        ([1.0, -3.0], [1.0, -4.0], 0.25),
        ([0.0], [0.0], 0),
        ([1e-30], [0.0], math.inf),
        ([math.nan, 1.0], [1.0, 1.0], math.inf),
        ([1.0, 1.0], [math.nan, 1.0], math.inf),
        ([math.nan, -math.inf, 1.0], [math.nan, -math.inf, 2.0], 0.5),
        ([1.0], [1.0, 1.0], math.inf),
        ([900, 2, 3, 4], [901, 2, 3, 4], 0.25),
        ([], [], 0),
    ],
)
def test_difference(result, expected, share):
    assert difference(np.array(result), np.array(expected), is_quantized=False) == share
