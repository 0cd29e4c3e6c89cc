"""jit in bundles: through the C API on each target, and under the bundle fuzzer."""

import os
import platform
import re
import shutil

import pytest

import hotshoe
from hotshoe.toolchain import supported_isas
from support.backends import require
from support.bundles import (
    assert_results,
    backends_for,
    bundle,
    every_operator,
    graph_method,
    write_methods,
)
from support.jit_graphs import SMALL_CASES, Net
from support.models import assert_close, cnn, floats, oracle
from support.sanitizers import fixed_addresses
from support.tools import tool
from support.toy_plugin import compile_c
from test_embedding import (
    ROOT,
    SANITIZERS,
    build,
    build_sdk,
    check,
    cross_compile,
    run,
)

ROUNDS = int(os.environ.get("HOTSHOE_TEST_FUZZ_ROUNDS", "150"))


@pytest.fixture
def network(tmp_path):
    """A bundle for jit, and a call of it."""
    image = floats(1, 3, 32, 32)
    path = bundle(tmp_path / "cnn.hsb", cnn(), [require("jit")], [image.shape])
    return path, [("forward", [image], oracle(cnn(), {"image": image}))]


def fused_bundle(path, case):
    net, backends = Net(), backends_for([require("jit")])
    graph = net.graph(*SMALL_CASES[case](net))
    write_methods(path, backends, [graph_method("forward", [graph], backends)])
    values = net.values(graph)
    return list(net.fed.values()), [values[node].astype("float32") for node in graph.outputs]


@pytest.mark.parametrize("case", SMALL_CASES)
def test_one_bundle_runs_on_every_instruction_set(case, tmp_path):
    inputs, expected = fused_bundle(tmp_path / "case.hsb", case)
    for isa in supported_isas():
        options = {"jit": {"isa": isa}}
        module = hotshoe.load(tmp_path / "case.hsb", "jit", options=options, strict=True)
        assert_results(module(*inputs), expected)


def test_it_is_linked_into_a_program_for_32_bit_arm(network, tmp_path):
    tool("arm-linux-gnueabihf-gcc", "gcc-arm-linux-gnueabihf")
    emulator = [tool("qemu-arm", "qemu-user"), "-L", "/usr/arm-linux-gnueabihf"]
    _, example = cross_compile("arm", tmp_path)
    program = example("example", "-DLINK_STATICALLY=ON", "-DLINKED_PLUGINS=jit")
    line = [*emulator, program, "--backend", "jit", network[0]]
    assert "forward runs on jit" in check(line, network[1], tmp_path, assert_close)


def test_it_is_linked_into_a_program_for_windows(network, tmp_path):
    tool("x86_64-w64-mingw32-gcc", "gcc-mingw-w64-x86-64-posix")
    _, example = cross_compile("windows", tmp_path)
    program = example("example", "-DLINK_STATICALLY=ON", "-DLINKED_PLUGINS=jit")
    if not shutil.which("wine") or platform.machine() != "x86_64":
        pytest.skip("it compiled; to run it too on x86-64: apt-get install wine wine64")
    variables = {"WINEPREFIX": str(tmp_path / "wine"), "WINEDEBUG": "-all"}
    line = ["wine", program, "--backend", "jit", network[0]]
    assert "forward runs on jit" in check(line, network[1], tmp_path, assert_close, **variables)
    run("wineserver", "--wait", **variables)
    shutil.rmtree(tmp_path / "wine")


def test_damaged_blobs_under_sanitizers(tmp_path, monkeypatch):
    """The plugin is instrumented too, so any access outside a tensor is reported."""
    monkeypatch.delenv("HOTSHOE_WERROR", raising=False)  # Instrumenting brings its own warnings.
    flags = SANITIZERS.replace("-O1", "-O0")
    settings = ["-DCMAKE_BUILD_TYPE=None", f"-DCMAKE_C_FLAGS={flags}", "-DHOTSHOE_X86_SETS=OFF"]
    runtime = next(build_sdk(tmp_path, *settings).rglob("libhotshoe_static.a"))
    plugin = build(ROOT / "plugins/jit/native", tmp_path / "jit", *settings) / "libhotshoe_jit.so"
    fuzzer = tmp_path / "fuzz"
    compile_c("fuzz_bundle.c", fuzzer, runtime, "-lm", "-pthread", "-std=gnu11", *flags.split())
    paths = every_operator(tmp_path, [require("jit")], range(2))
    for number, case in enumerate(SMALL_CASES):
        paths.append(tmp_path / f"fused-{number}.hsb")
        fused_bundle(paths[-1], case)
    variables = {"FUZZ_BACKEND": "jit", "FUZZ_PLUGIN": str(plugin)}
    printed = run(*fixed_addresses(), fuzzer, ROUNDS, *paths, **variables)
    loaded, ran = map(int, re.findall(r"\d+", printed))
    assert len(paths) < ran <= loaded < len(paths) * ROUNDS / 2
