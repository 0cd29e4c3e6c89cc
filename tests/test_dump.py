"""HOTSHOE_DUMP shows each stage of a compilation, and changes nothing."""

import re

import numpy as np
import pytest

import hotshoe
from hotshoe.graph.sizes import SizeTable
from hotshoe.passes import pipeline
from support.models import Builder, floats
from support.processes import python


@pytest.fixture
def path(tmp_path):
    b = Builder()
    x = b.Conv(b.input("x", ("batch", 2, None)), b.weight(3, 2, 3), strides=[2])
    (tmp_path / "model.onnx").write_bytes(b.model(b.Relu(x)))
    return tmp_path / "model.onnx"


def run(path):
    return hotshoe.load(path, "portable")(floats(4, 2, 9))[0]


def test_stderr_gets_each_pass_the_guards_and_the_plan_even_if_cached(path, monkeypatch, capsys):
    expected = run(path)
    assert not capsys.readouterr().err
    monkeypatch.setenv("HOTSHOE_DUMP", "stderr")
    np.testing.assert_array_equal(run(path), expected)
    text = capsys.readouterr().err
    titles = re.findall(r"^== (\w+)", text, re.MULTILINE)
    assert titles == ["read", *(each.name for each in pipeline()), "guards", "bound", "plan"]
    assert "%0: float32[batch, 2, x.shape[2]] = input()  # 'x'" in text
    assert "float32[batch, 3, ((x.shape[2] - 3) // 2) + 1]" in text
    assert re.search(r"^x.shape\[2\] > 2  # .* < readers\.\S+:\d+ \w+$", text, re.MULTILINE)
    assert re.search(r"^guard batch > 0  # ", text, re.MULTILINE)
    assert re.search(r"^step \d on portable: 576 FLOPs, mostly conv", text, re.MULTILINE)


def test_a_folder_gets_a_file_for_each_stage(path, tmp_path, monkeypatch):
    monkeypatch.setenv("HOTSHOE_DUMP", str(tmp_path / "new/folder"))
    run(path)
    files = sorted((tmp_path / "new/folder").iterdir())
    assert len(files) == len(pipeline()) + 4
    assert "clamp(" in files[0].read_text()
    assert files[-1].name.endswith("-plan.txt")


def test_a_folder_that_cannot_be_written_is_an_error(path, monkeypatch):
    monkeypatch.setenv("HOTSHOE_DUMP", str(path))
    with pytest.raises(hotshoe.OptionError, match="HOTSHOE_DUMP cannot be written"):
        run(path)


def test_nothing_of_it_is_imported_when_it_is_off(path):
    code = """
    import sys, numpy, hotshoe
    hotshoe.load(sys.argv[1], "portable")(numpy.ones((1, 2, 5), "float32"))
    print([name for name in ("compiler", "dump") if f"hotshoe.planning.{name}" in sys.modules])
    """
    assert python(code, path).strip() == "['compiler']"


def test_guards_read_as_the_conditions_that_held():
    table = SizeTable()
    a, b = table.symbol(3, "a"), table.symbol(5, "b")
    assert (a < b, a * b <= 2 * a, a // (b - 1) == 1, int(b)) == (True, False, False, 5)
    conditions = [condition for condition, _ in table.guards()]
    assert conditions == ["a < b", "a*b > 2*a", "b != 1", "(a // (b - 1)) != 1", "b == 5"]


def test_an_empty_tensor_is_shown_by_its_type(path, monkeypatch, capsys):
    monkeypatch.setenv("HOTSHOE_DUMP", "stderr")
    assert hotshoe.load(path, "portable")(floats(0, 2, 9))[0].shape == (0, 3, 4)
    assert re.search(r"^return float32\[.*\]\{\}$", capsys.readouterr().err, re.MULTILINE)
