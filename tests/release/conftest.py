"""Fixtures that use nothing from the rest of the tests. Never edit this folder."""

import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

HERE = Path(__file__).parent

# The plugin's own tests run in a process where it is installed.
collect_ignore = ["plugin"]


@pytest.fixture(scope="session")
def compile_for_abi_1_0():
    def compile_c(source, output, *flags):
        compiler = shlex.split(os.environ.get("CC", "cc"))
        headers = f"-I{HERE.parent / 'abi/1.0/include'}"
        subprocess.run([*compiler, "-std=c11", headers, source, "-o", output, *flags], check=True)

    return compile_c


@pytest.fixture(scope="session")
def release_site(tmp_path_factory, compile_for_abi_1_0):
    """A folder in which the plugins are installed as pip would install them."""
    site = tmp_path_factory.mktemp("release-site")
    package = shutil.copytree(HERE / "plugin/src/hotshoe_released", site / "hotshoe_released")
    flags = ("-shared", "-fPIC", "-fvisibility=hidden")
    compile_for_abi_1_0(
        HERE / "plugin/native/backend.c", package / "libhotshoe_released.so", *flags
    )
    shutil.copy(HERE / "files/hotshoe_in_python.py", site)
    project = tomllib.loads((HERE / "plugin/pyproject.toml").read_text())["project"]
    modules = {**project["entry-points"]["hotshoe.backends"], "in_python": "hotshoe_in_python"}
    for name, module in modules.items():
        (metadata := site / f"hotshoe_{name}-0.1.0.dist-info").mkdir()
        (metadata / "METADATA").write_text(
            f"Metadata-Version: 2.1\nName: hotshoe-{name}\nVersion: 0.1.0\n"
            f"Requires-Dist: {project['dependencies'][0]}\n"
        )
        (metadata / "entry_points.txt").write_text(f"[hotshoe.backends]\n{name} = {module}\n")
    return site


@pytest.fixture(autouse=True)
def release_environment(release_site, tmp_path, monkeypatch):
    """Works in a new folder that has the models, with the plugins and an empty cache."""
    for name in ("model.onnx", "model.hsb"):
        shutil.copy(HERE / "files" / name, tmp_path)
    shutil.copy(HERE.parent / "fixtures/bundles/version-1.hsb", tmp_path / "methods.hsb")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(release_site)
    monkeypatch.setenv("PYTHONPATH", str(release_site), prepend=os.pathsep)
    monkeypatch.setenv("HOTSHOE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("HOTSHOE_BACKEND", "portable")
    monkeypatch.delenv("HOTSHOE_CACHE_SIZE", raising=False)


@pytest.fixture
def command():
    """Runs `hotshoe`, checks its exit status, and gives its standard output."""

    def run(line, statuses=(0,), stdin=""):
        words = [sys.executable, "-m", "hotshoe", *shlex.split(line)]
        done = subprocess.run(words, input=stdin, capture_output=True, text=True, timeout=600)
        assert done.returncode in statuses, done.stdout + done.stderr
        return done.stdout

    return run
