"""Cache keys follow the content of files, and neither their times nor their places."""

import os
import shutil
import subprocess
import time
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import pytest

from hotshoe.cache import Cache, builds
from support.models import assert_close, floats, mlp, oracle
from support.processes import python


def build_of(folder):
    time.sleep(0.05)  # A stamp is remembered only once the file system's clock has moved on.
    with Cache(None).in_use():
        return builds.build_of(str(folder))


@pytest.fixture
def package(tmp_path):
    for name in ("__init__.py", "kernels/kernels.h", "shader.spv", "libvendor.so.1", "no_suffix"):
        (path := tmp_path / "package" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("PANEL_VECTORS 2")
    return tmp_path / "package"


def test_any_edit_changes_a_build_even_with_size_and_time_kept(package):
    seen = [build_of(package)]
    for path in filter(Path.is_file, sorted(package.rglob("*"))):
        before = path.stat()
        path.write_text("PANEL_VECTORS 3")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        seen.append(build_of(package))
    (package / "shader.spv").rename(package / "kernels/shader.spv")
    seen.append(build_of(package))
    assert len(set(seen)) == 7


def test_times_inodes_places_and_bytecode_do_not(package, tmp_path):
    moved = shutil.copytree(package, tmp_path / "elsewhere", copy_function=shutil.copyfile)
    (moved / "__pycache__").mkdir()
    (moved / "__pycache__/__init__.pyc").write_text("bytecode")
    assert build_of(moved) == build_of(package) == builds.build_of(str(package))


def test_links_are_followed_and_odd_files_are_passed_over(package, tmp_path):
    (tmp_path / "shared").mkdir()
    for name, target in {
        "data": "../shared",
        "loop": ".",
        "up": "kernels/..",
        "gone": "no",
    }.items():
        (package / name).symlink_to(target)
    os.mkfifo(package / "pipe")
    before = build_of(package)
    (tmp_path / "shared/table").write_text("1")
    assert build_of(package) != before


def test_a_warm_start_reads_no_file_of_a_build(package, monkeypatch):
    first = build_of(package)
    monkeypatch.delattr(builds, "_hash_file")
    assert build_of(package) == first


RUN = """
import errno, os, sys, numpy as np
if sys.argv[2] == "read-only":
    # Permissions would not stop root, so this does what a read-only mount does.
    def refuse(event, arguments):
        creates = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if creates or event in ("os.utime", "os.mkdir", "os.remove", "os.chmod"):
            raise OSError(errno.EROFS, "Read-only file system")

    sys.addaudithook(refuse)
import hotshoe
assert hotshoe.__file__.startswith(os.getcwd())
x = np.random.default_rng(0).standard_normal((2, 96), dtype=np.float32)
module = hotshoe.load("model.onnx", sys.argv[1], cache_dir="cache")
print(module.explain(x).from_cache, module(x)[0].tobytes().hex())
# A warning would have imported logging.
print(*sys.modules.keys() & {"logging", "filelock", "importlib_metadata", "hotshoe.graph"})
"""


@pytest.mark.parametrize("backend", ["portable", "xnnpack", "jit"])
def test_a_cache_that_was_warmed_in_an_image_hits(tmp_path, backend):
    def run(root, mode):
        environment = {**os.environ, "PYTHONPATH": str(root / "site")}
        printed = python(RUN, backend, mode, cwd=root, env=environment)
        from_cache, result, *slow_imports = printed.split()
        result = np.frombuffer(bytes.fromhex(result), np.float32).reshape(2, 96)
        assert_close([result], oracle(mlp(), {"x": floats(2, 96)}))
        return from_cache == "True", slow_imports

    built, deployed = tmp_path / "built", tmp_path / "deployed"
    for name in {"hotshoe", f"hotshoe-{backend}"} - {"hotshoe-portable"}:
        installed = distribution(name)
        for top in {file.parts[0] for file in installed.files} - {".."}:
            shutil.copytree(installed.locate_file(top), built / "site" / top)
    (built / "model.onnx").write_bytes(mlp())
    assert not run(built, "writable")[0]

    deployed.mkdir()
    subprocess.run(["tar", "-cf", tmp_path / "layer.tar", "-C", built, "."], check=True)
    subprocess.run(["tar", "-xf", tmp_path / "layer.tar", "-C", deployed], check=True)
    shutil.rmtree(built)
    assert run(deployed, "read-only") == (True, [])
    deployed.rename(built)
    assert run(built, "read-only") == run(built, "writable") == (True, [])

    with next((built / "site/hotshoe").rglob("backend.h")).open("a") as header:
        header.write("\n")
    assert not run(built, "writable")[0]


def test_a_warm_start_with_the_default_folder_imports_neither_library(tmp_path, monkeypatch):
    monkeypatch.delenv("HOTSHOE_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "model.onnx").write_bytes(mlp())
    code = """
    import sys, numpy, hotshoe
    hotshoe.load("model.onnx", "portable")(numpy.ones((1, 96)))
    print(*sorted(sys.modules.keys() & {"filelock", "platformdirs"}))
    """
    assert [python(code, cwd=tmp_path) for _ in range(2)] == ["filelock platformdirs", ""]
