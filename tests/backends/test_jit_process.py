"""When jit runs the compiler, and what it does without one. Each case is a new process."""

import json
import os
import shutil

import numpy as np
import pytest

from hotshoe.toolchain import find_compiler
from support.backends import require
from support.models import Builder, assert_close, floats, oracle
from support.processes import python

PROGRAM = """
    import json, sys, numpy as np, hotshoe
    path, backend, *lengths = sys.argv[1:]
    try:
        module = hotshoe.load(path, backend)
    except hotshoe.BackendUnavailableError as error:
        sys.exit(print(json.dumps({"error": str(error)})))
    feeds = [np.load(f"{path}-{length}.npy") for length in lengths]
    results = [module(x)[0].tolist() for x in feeds]
    imported = list(sys.modules)
    report = module.explain(feeds[0])
    print(json.dumps({"results": results, "imported": imported, "used": list(report.flops),
                      "skipped": dict(report.skipped), "from_cache": report.from_cache}))
"""


def model(last="Sigmoid"):
    """With one row its two chains would fuse into a third."""
    b = Builder()
    x = b.input("x", ("length", 16))
    y = b.MatMul(x, b.weight(16, 16))
    y = b.Softmax(b.Mul(y, getattr(b, last)(y)))
    mean = b.Exp(b.Neg(b.ReduceMean(y, [0])))
    return b.model(b.Abs(b.Sub(y, mean)))


class Machine:
    """A cache, and a compiler that counts its runs and can be taken away."""

    def __init__(self, folder, compiler):
        self.folder, self.cache, self.compiler = folder, folder / "cache", compiler
        self.log = folder / "runs"
        self.log.touch()

    def python(self, code, *arguments):
        """What it printed, and the compiler's command lines."""
        self.log.write_text("")
        settings = {"HOTSHOE_CACHE_DIR": self.cache, "CC": self.compiler, "RUNS": self.log}
        printed = python(code, *arguments, env={**os.environ, **settings})
        return printed, self.log.read_text().splitlines()

    def run(self, *lengths, backend="jit", source=None):
        source, path = source or model(), self.folder / "model"
        path.write_bytes(source)
        for length in lengths:
            np.save(f"{path}-{length}.npy", floats(length, 16))
        printed, runs = self.python(PROGRAM, path, backend, *lengths)
        seen = json.loads(printed)
        for length, result in zip(lengths, seen.get("results", ()), strict=False):
            assert_close([np.float32(result)], oracle(source, {"x": floats(length, 16)}))
        return {**seen, "runs": runs}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A machine after its first load, and what that did."""
    folder = tmp_path_factory.mktemp("first")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOTSHOE_CACHE_DIR", str(folder / "other"))
        require("jit")
    compiler = folder / "counting-cc"
    # Without optimization it is quicker, and these tests are not about the code.
    real = " ".join(find_compiler().command)
    compiler.write_text(f'#!/bin/sh\necho "$@" >> "$RUNS"\nexec {real} "$@" -O0 -w\n')
    compiler.chmod(0o755)
    machine = Machine(folder, compiler)
    return machine, machine.run(5, 9, 1)


@pytest.fixture
def cold(first, tmp_path):
    return Machine(tmp_path, first[0].compiler)


@pytest.fixture
def warm(first, cold):
    shutil.copytree(first[0].cache, cold.cache)
    return cold


def count(runs, source):
    return sum(f"{source} " in f"{line} " for line in runs)


def test_a_first_load_compiles_the_kernels_once_and_the_chains_of_its_first_shape(first):
    runs = first[1]["runs"]
    assert (count(runs, "multiply.c"), count(runs, "chain.c")) == (1, 3)


def test_a_new_length_runs_no_compiler(warm):
    assert warm.run(77, 3)["runs"] == []


def test_a_warm_start_imports_little(warm):
    seen = warm.run(5)
    assert (seen["from_cache"], seen["runs"]) == (True, [])
    heavy = {"hotshoe.graph", "hotshoe_jit.fusion", "subprocess", "logging"}
    assert heavy.isdisjoint(seen["imported"])


def test_cached_kernels_serve_any_model_once_the_compiler_is_gone(warm):
    warm.compiler = "no-such-compiler"
    assert warm.run(5, 40)["from_cache"]
    assert warm.run(6, source=model("Tanh"))["used"] == ["jit"]


def test_a_cached_plan_rebuilds_its_code(warm):
    for entry in warm.cache.rglob("*-code-*"):
        entry.unlink()
    seen = warm.run(5)
    assert seen["from_cache"]
    assert (count(seen["runs"], "multiply.c"), count(seen["runs"], "chain.c")) == (1, 3)


@pytest.mark.parametrize("was_probed", [False, True])
def test_without_a_compiler_or_kernels_it_is_unavailable_and_auto_moves_on(cold, was_probed):
    if was_probed:
        listing = "import sys, hotshoe.cli; sys.argv[1:] = ['backends']; hotshoe.cli.main()"
        printed, runs = cold.python(listing)
        assert "jit" in printed
        assert count(runs, "multiply.c") == 0
    cold.compiler = "no-such-compiler"
    assert "'no-such-compiler', which is not a program" in cold.run(5)["error"]
    seen = cold.run(5, backend="auto")
    assert "jit" not in seen["used"]
    assert "not a program" in seen["skipped"]["jit"]
