import subprocess
import sys

import numpy as np
import pytest

from support.models import Builder, assert_close, encoder, oracle, tokens


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.onnx").write_bytes(encoder())
    np.savez("both.npz", **tokens(2, 5))
    for name, array in tokens(2, 5).items():
        np.save(f"{name}.npy", array)
    np.save("objects.npy", np.array([None]))


def hotshoe(line, status=0):
    done = subprocess.run(
        [sys.executable, "-m", "hotshoe", *line.split()], capture_output=True, text=True
    )
    assert done.returncode == status, done.stderr
    return done


def test_backends(install_plugin):
    broken, emulated = (
        install_plugin('-DFAILS_IN="probe"'),
        install_plugin("-DFLAGS=HS_DEVICE_EMULATED"),
    )
    rows = {
        line.split()[0]: line for line in hotshoe("backends --options").stdout.splitlines() if line
    }
    assert "usable, rank 100" in rows["xnnpack"]
    assert "the toy broke in probe" in rows[broken]
    assert "emulated" in rows[emulated]
    assert "'auto'" in rows["portable.isa"]


@pytest.mark.parametrize("inputs", ["ids.npy mask.npy", "mask=mask.npy ids.npy", "both.npz"])
def test_run(inputs):
    printed = hotshoe(
        f"run model.onnx {inputs} -b xnnpack --threads 1 --option xnnpack.winograd=false -o out.npz"
    ).stdout
    assert "float32[2, 5, 32]" in printed
    assert "Ran on xnnpack and portable" in printed
    with np.load("out.npz") as saved:
        assert_close(list(saved.values()), oracle(encoder(), tokens(2, 5)))


def test_run_makes_up_inputs_and_says_so():
    done = hotshoe("run model.onnx --shape ids=3,7")
    assert "float32[3, 7, 32]" in done.stdout
    assert "'mask' [3, 7]" in done.stderr


def test_explain():
    printed = hotshoe("explain model.onnx --backend absent,xnnpack").stdout
    assert all(text in printed for text in ("it has no gather", "is not installed", "was compiled"))
    assert "came from the cache" in hotshoe("explain model.onnx --backend absent,xnnpack").stdout


def test_names_from_a_model_stay_text(tmp_path):
    b = Builder()
    model = b.proto(b.Neg(b.input("x\x1b[2J", (1,))))
    model.graph.node[0].name = "\x1b[31mred"
    (tmp_path / "odd.onnx").write_bytes(model.SerializeToString())
    done = hotshoe("explain odd.onnx")
    assert "\\x1b[31mred" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run absent.onnx", "No such file"),
        ("run model.onnx ids.npy", "missing 'mask'"),
        ("run model.onnx objects.npy", "not a whole .npy or .npz file"),
        ("run model.onnx --shape ids=two", "is not like NAME=1,128"),
        ("run model.onnx --option winograd", "is not like BACKEND.KEY=VALUE"),
        ("run model.onnx --option xnnpack.winograd=2", "it takes a bool"),
        ("run model.onnx -o no/such/folder.npz", "cannot write"),
        ("explain model.onnx -b xnnpack --strict", "it has no gather"),
    ],
)
def test_an_error_is_one_line(line, message):
    errors = [
        text for text in hotshoe(line, status=1).stderr.splitlines() if "No inputs" not in text
    ]
    assert len(errors) == 1
    assert message in errors[0]


def test_cache_list_and_clear():
    hotshoe("run model.onnx")
    hotshoe("run model.onnx both.npz")
    row = hotshoe("cache list").stdout.splitlines()[1].split()
    assert (row[0].endswith("model.onnx"), row[1]) == (True, "2")
    hotshoe("cache clear both.npz")
    assert "model.onnx" in hotshoe("cache list").stdout
    assert hotshoe("cache clear model.onnx").stdout.startswith("Removed 0.")
    assert hotshoe("cache list").stdout.startswith("0.0 MiB in")
