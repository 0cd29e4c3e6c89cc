"""What was compiled against the headers of release 0.1.0. Never edit this folder."""

import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def test_the_plugin_from_the_template_passes_its_own_tests(tmp_path):
    project = shutil.copytree(HERE / "plugin", tmp_path / "project")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd=project, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "3 passed" in done.stdout


def test_an_application_runs_a_bundle(command, compile_for_abi_1_0, tmp_path):
    cmake_package = Path(command("sdk").strip())
    (library,) = cmake_package.parent.rglob("libhotshoe.so")
    plugin = command("sdk --plugin released").strip()
    linking = (library, f"-Wl,-rpath,{library.parent}")
    compile_for_abi_1_0(HERE / "files/application.c", tmp_path / "application", *linking)
    done = subprocess.run(["./application", "model.hsb", plugin], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
