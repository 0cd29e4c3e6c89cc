"""`hotshoe plugin new`, followed to the end as a plugin's author would."""

import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

from hotshoe import OptionError
from hotshoe.cli.scaffold import write_plugin
from support.models import Builder, assert_close, floats, oracle


def run(*words, **settings):
    done = subprocess.run(words, capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def with_requirements(*names):
    found, pending = {}, list(names)
    while pending:
        distribution = importlib.metadata.distribution(pending.pop())
        if found.setdefault(distribution.name, distribution) is distribution:
            wanted = map(Requirement, distribution.requires or ())
            pending += [r.name for r in wanted if not r.marker or r.marker.evaluate({"extra": ""})]
    return found.values()


def clean_environment(folder):
    """Its Python. It has only copies of the installed Hotshoe and pytest, and what they need."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    for distribution in with_requirements("hotshoe", "pytest"):
        for file in distribution.files:
            if ".." not in file.parts and file.locate().exists():
                (site / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(file.locate(), site / file)
    return folder / "bin/python"


def test_a_new_plugin_installs_runs_a_model_and_passes_its_tests(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    python = clean_environment(tmp_path / "environment")
    hotshoe = (python, "-m", "hotshoe")
    folder = json.loads(run(*hotshoe, "plugin", "new", "acme_npu", "--json"))["folder"]
    assert folder == str(tmp_path / "hotshoe-acme_npu")
    strict = {**os.environ, "CFLAGS": "-Werror -Wconversion -Wshadow"}
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", folder, env=strict)
    installed = json.loads(run(*hotshoe, "backends", "--json"))
    assert [(each["name"], each["rank"]) for each in installed] == [
        ("acme_npu", 1),
        ("portable", 0),
    ]

    b, x = Builder(), floats(3, 20_000)
    model = b.model(b.Tanh(b.LeakyRelu(b.input("x", x.shape), alpha=0.3)))
    Path("model.onnx").write_bytes(model)
    np.save("x.npy", x)
    run(*hotshoe, "run", "model.onnx", "x.npy", "-b", "acme_npu", "-o", "y.npz")
    assert_close(list(np.load("y.npz").values()), oracle(model, {"x": x}))
    assert "it has no tanh" in run(*hotshoe, "explain", "model.onnx", "-b", "acme_npu")

    assert "3 passed" in run(python, "-m", "pytest", cwd=folder)
    assert "acme_npu 0.1.0 passes" in run(
        *hotshoe, "plugin", "check", "acme_npu", "--operator=leaky_relu"
    )


@pytest.mark.parametrize(
    ("name", "message"),
    [
        *((name, "cannot name a backend") for name in ("", "A", "a-b", "../a", "a_", "a" * 32)),
        *((name, "is taken by hotshoe") for name in ("auto", "portable", "xnnpack")),
    ],
)
def test_a_bad_name_writes_nothing(tmp_path, name, message):
    with pytest.raises(OptionError, match=message):
        write_plugin(name, tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(OptionError, match=r"README\.md exists already"):
        write_plugin("acme", tmp_path)
    with pytest.raises(OptionError, match="cannot write the plugin"):
        write_plugin("acme", tmp_path / "README.md")
    assert (tmp_path / "README.md").read_text() == "mine"
    assert not (tmp_path / "native").exists()
