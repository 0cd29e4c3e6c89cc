"""The command keeps the numbers that it reads, and never writes over a file that it reads."""

import json
import os
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from hotshoe import InputError, TensorSpec
from hotshoe.cli.shapes import parse_shape
from support import pte
from support.cli import hotshoe
from support.hub import split_weights
from support.models import Builder, floats, mlp


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOTSHOE_BACKEND", "portable")


def write_identity(dtype, shape=("n",)):
    b = Builder()
    Path("model.onnx").write_bytes(b.model(b.Identity(b.input("x", shape, dtype)), dtypes=[dtype]))


@pytest.mark.parametrize(
    ("dtype", "text", "expected"),
    [
        ("int64", "[9007199254740993,1.0]", [2**53 + 1, 1]),
        ("int64", "[9007199254740993.0,true]", [2**53 + 1, 1]),
        ("int64", "[-9.007199254740993e15,-0]", [-(2**53) - 1, 0]),
        ("int64", "[9223372036854775807,-9223372036854775808,2e0]", [2**63 - 1, -(2**63), 2]),
        ("uint64", "[18446744073709551615,1]", [2**64 - 1, 1]),
        ("uint64", "[18446744073709551615,1.0]", [2**64 - 1, 1]),
        ("float64", "[1e308,1e-999,-0,0.1,1e23,NaN]", [1e308, 0.0, -0.0, 0.1, 1e23, "NaN"]),
        ("float32", "[1e18,1.0,-Infinity]", [float(np.float32(1e18)), 1.0, "-Infinity"]),
    ],
)
def test_json_keeps_its_values_on_the_way_in_and_out(dtype, text, expected):
    write_identity(dtype)
    Path("x.json").write_text(f'{{"x": {text}}}')
    hotshoe("run model.onnx x.json -o y.json")
    for source in (f"x={text}", "x=y.json"):
        (output,) = json.loads(hotshoe(f"run model.onnx {source} --json").stdout)["outputs"]
        assert repr(output["values"]) == repr(expected)


@pytest.mark.parametrize(
    ("dtype", "text"),
    [
        *((dtype, "[1e999]") for dtype in ("float32", "float64", "int64")),
        ("float64", "[1,-1e999]"),
        ("float64", "[1e-99999999999999999999999]"),
        ("float64", "[9007199254740993]"),
        ("float32", "[1e39]"),
        ("float16", "[70000.0]"),
        ("int64", "[9007199254740993.5]"),
        ("int64", "[1.00000000000000000001]"),
        ("int64", "[1e-999]"),
        ("int64", "[9223372036854775808,1.0]"),
        ("int64", "[9007199254740993,NaN]"),
        ("int64", "[9007199254740993,Infinity]"),
        ("int32", "[9007199254740993,1.0]"),
        ("uint64", "[18446744073709551615,-1]"),
        ("bool", "[0.99999999999999999999]"),
    ],
)
def test_a_number_that_would_change_is_refused(dtype, text):
    write_identity(dtype)
    Path("x.json").write_text(text)
    for line in (f"run model.onnx {text}", "bundle model.onnx --inputs x.json"):
        (error,) = hotshoe(line, status=1).stderr.splitlines()
        assert "cannot hold" in error or "too large" in error


@pytest.mark.parametrize(
    ("dtype", "array"),
    [
        ("float64", np.int64([2**53 + 1])),
        ("float32", np.float64([1e39])),
        ("int64", np.uint64([2**63])),
        ("int64", np.float64([2**63])),
        ("uint64", np.int64([-1])),
    ],
)
def test_an_array_that_would_change_is_refused(dtype, array):
    write_identity(dtype)
    np.save("x.npy", array)
    np.savez("x.npz", x=array)
    for file in ("x.npy", "x.npz"):
        assert "cannot hold" in hotshoe(f"run model.onnx {file}", status=1).stderr


@pytest.mark.parametrize("text", ["NaN", "-Infinity"])
def test_a_scalar_that_is_not_finite(text):
    write_identity("float32", ())
    (output,) = json.loads(hotshoe(f"run model.onnx x={text} --json").stdout)["outputs"]
    assert output["values"] == text


@pytest.mark.parametrize(
    "line",
    [
        "run model.onnx x=x.npy -o",
        "explain model.onnx x.npy -o",
        "profile model.onnx x.npy --trace",
        "bundle model.onnx --inputs forward:x.npy -o",
    ],
)
@pytest.mark.parametrize("victim", ["model.onnx", "weights", "x.npy"])
def test_an_output_never_replaces_what_is_read(line, victim):
    for name, content in zip(
        ("model.onnx", "weights"), split_weights(mlp(), "weights"), strict=True
    ):
        Path(name).write_bytes(content)
    np.save("x.npy", floats(2, 96))
    os.symlink(victim, "soft")
    os.link(victim, "hard")
    os.symlink(".", "here")
    before = Path(victim).read_bytes()
    for output in (victim, "soft", "hard", f"here/{victim}"):
        assert "would replace" in hotshoe(f"{line} {output}", status=1).stderr
    assert Path(victim).read_bytes() == before


def test_an_output_spares_a_ptd_file_a_bundle_and_standard_input(monkeypatch):
    shutil.copy(pte.path("cnn.external"), "cnn.pte")
    shutil.copy(pte.FILES / "cnn.external.ptd", "cnn.ptd")
    assert "the model's weights" in hotshoe("run cnn.pte -o cnn.ptd", status=1).stderr
    write_identity("float32", (1,))
    for _ in range(2):
        hotshoe("bundle model.onnx")
    assert "would replace" in hotshoe("run model.hsb -o model.hsb", status=1).stderr
    shutil.copy("model.onnx", "model.html")
    assert "would replace" in hotshoe("explain model.html --html", status=1).stderr
    Path("x.json").write_text("[1]")
    with open("x.json") as file:
        monkeypatch.setattr(sys, "stdin", file)
        assert "would replace" in hotshoe("run model.onnx - -o x.json", status=1).stderr


@pytest.mark.parametrize(
    "shape", ["2,3", "x=2x3", "x=[2,3]", "(2,3)", "x=2,3,", "forward:x=[2,3]", "forward:2x3"]
)
def test_run_and_bundle_take_the_same_shapes(shape):
    write_identity("float32", ("rows", "columns"))
    assert "float32[2, 3]" in hotshoe(f"run model.onnx --shape {shape}").stdout
    assert "x[2, 3]" in hotshoe(f"bundle model.onnx --shape {shape}").stdout


def test_shapes_of_scalars_and_of_inputs_with_odd_names():
    names = ("a", "forward:0", "b=c")
    methods = {"forward": [TensorSpec(name, np.dtype("float32"), None) for name in names]}
    for text, expected in {
        "a=": ("a", ()),
        "a=[]": ("a", ()),
        "( 5, )": ("a", (5,)),
        "forward:0=1, 0": ("forward:0", (1, 0)),
        "forward:forward:0=1": ("forward:0", (1,)),
        "b=c=4": ("b=c", (4,)),
    }.items():
        assert parse_shape(text, methods)[1:] == expected
    for text in shlex.split("a=, a=-1 a=1.5 a=1,,2 a=2x other:a=1 d=1"):
        with pytest.raises(InputError, match="is not like"):
            parse_shape(text, methods)
