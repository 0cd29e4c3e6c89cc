"""A backend whose runtime is Python, behind the same C ABI."""

import sys

import numpy as np
import pytest

import hotshoe
from support.models import Builder, assert_close, floats

RUNTIME = """
import numpy as np
from hotshoe.plugins import Device, Option

events, failures = [], {}

def reach(stage):
    events.append(stage)
    if stage in failures:
        raise failures[stage]

class Product:
    def __init__(self, step):
        def pack():
            reach("pack")
            return (step.read_weight(0) * step.options["gain"]).tobytes()
        self.weight = np.frombuffer(step.packed(pack), np.float32)

    def run(self, inputs, outputs):
        reach("run")
        np.multiply(inputs[0], self.weight, out=outputs[0])

    def close(self):
        reach("close")

class Runtime:
    options = [
        Option("gain", 1, "A factor.", limits=(1, 9)),
        Option("colour", "red", "Its colour.", choices=["red", "blue"]),
        Option("folder", "", "Its cache.", run_time_only=True),
    ]
    init = Product

    def probe(self, options):
        reach("probe")
        return Device(options["colour"], 5)

@hookimpl
def hotshoe_backend():
    return BackendSpec(Runtime(), max_nodes=1, cache_dir_option="folder")

@hookimpl
def hotshoe_decline(node):
    return None if node.op == "mul" else "it only multiplies"

@hookimpl
def hotshoe_lower(partition):
    return Program(b"", partition.nodes[0].inputs[1:])
"""
X, WEIGHT = floats(2, 3), floats(3, seed=1)


@pytest.fixture
def path(tmp_path):
    b = Builder()
    (tmp_path / "model").write_bytes(b.model(b.Neg(b.Mul(b.input("x", (2, 3)), WEIGHT))))
    return tmp_path / "model"


@pytest.fixture
def toy(install_plugin):
    name = install_plugin(python=RUNTIME)
    assert hotshoe.get_option(name, "colour") == "red"
    return name


def test_it_runs_packs_once_and_closes(toy, path):
    hotshoe.set_option(toy, "gain", 2)
    for _ in range(2):
        with hotshoe.load(path, toy, options={toy: {"colour": "blue"}}) as module:
            assert_close(module(X), [-X * WEIGHT * 2])
            assert module.explain().devices[toy] == "blue"
    expected = "probe pack run close probe run close"
    assert sys.modules[f"hotshoe_{toy}"].events == expected.split()


def test_lost_packed_weights_are_made_again(toy, path, cache_dir):
    hotshoe.load(path, toy)
    for file in cache_dir.glob("*/*-weights-*"):
        file.unlink()
    assert_close(hotshoe.load(path, toy)(X), [-X * WEIGHT])


def test_its_options_are_checked_in_c(toy, path):
    with pytest.raises(hotshoe.OptionError, match="an int from 1 to 9"):
        hotshoe.set_option(toy, "gain", 0)
    with pytest.raises(hotshoe.OptionError, match="one of 'red', 'blue'"):
        hotshoe.load(path, toy, options={toy: {"colour": None}})


@pytest.mark.parametrize(
    ("stage", "thrown", "caught"),
    [
        ("probe", ImportError("no sdk"), hotshoe.BackendUnavailableError),
        ("pack", hotshoe.UnsupportedError("no sdk"), hotshoe.UnsupportedError),
        ("run", ValueError("no sdk"), hotshoe.BackendError),
        ("run", hotshoe.InputError("no sdk"), hotshoe.InputError),
        *(
            (stage, KeyboardInterrupt("no sdk"), KeyboardInterrupt)
            for stage in ("probe", "pack", "run")
        ),
    ],
)
def test_an_exception_crosses_the_abi(toy, path, stage, thrown, caught):
    failures = sys.modules[f"hotshoe_{toy}"].failures
    failures[stage] = thrown
    with pytest.raises(caught, match="no sdk"):
        hotshoe.load(path, toy)(X)
    failures.clear()
    np.testing.assert_array_equal(hotshoe.load(path, toy)(X)[0], -X * WEIGHT)


def test_an_option_places_the_cache_where_clearing_finds_it(toy, path, tmp_path, cache_dir):
    hotshoe.load(path, toy, options={toy: {"folder": str(tmp_path / "own")}})
    assert len(list(tmp_path.glob("own/*/*-plan-*"))) == 1
    assert not list(cache_dir.glob("*/*-plan-*"))
    hotshoe.clear_cache(path)
    assert not list(tmp_path.glob("own/*/*.hsc"))
