"""The Vulkan backend. `require` turns the validation layers on, and any message fails a call."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import hotshoe
from hotshoe.testing import Weight, run_operator
from support.backends import require
from support.models import (
    Builder,
    assert_close,
    cnn,
    encoder,
    floats,
    mlp,
    one_operator,
    oracle,
    tokens,
)
from support.processes import python
from support.search.engines import find_faults
from support.search.generator import generate
from support.toy_plugin import compile_c

X = floats(2, 96)


@pytest.fixture(autouse=True)
def _vulkan(caplog):
    require("vulkan")
    yield
    assert not [record for record in caplog.get_records("call") if record.name == "hotshoe.vulkan"]


def load(model, strict=False, **options):
    return hotshoe.load(model, "vulkan", options={"vulkan": options}, strict=strict)


@pytest.mark.parametrize("tiling", ["registers", "shared"])
def test_models(tiling):
    images = [
        {"image": floats(*shape)} for shape in ((1, 3, 32, 32), (2, 3, 47, 29), (1, 3, 32, 32))
    ]
    for model, feeds in ((cnn(), images), (encoder(), [tokens(2, 32), tokens(3, 7)])):
        module = load(model, tiling=tiling)
        for feed in feeds:
            assert_close(module(feed), oracle(model, feed))
            flops = module.explain(feed).flops
            assert flops["vulkan"] > 0.99 * sum(flops.values())


def test_random_graphs():
    for seed in range(25):
        case = generate(seed, ["images"], is_tame=True)
        # A GPU need not keep NaN and infinities, which a division by zero can make.
        if all(x.is_finite.all() for known in case.bounds() for x in known.values()):
            assert not find_faults(case, ["vulkan"], {"vulkan": {"tiling": "shared"}}), seed


def test_fp16_rounds_the_weights_and_nothing_else():
    weight, bias = floats(96, 50, seed=1), floats(50, seed=2)
    result, _ = run_operator(
        "matmul", [X * 1e6, Weight(weight), Weight(bias)], {}, "vulkan", {"fp16": True}
    )
    rounded = [w.astype(np.float16).astype(np.float32) for w in (weight, bias)]
    assert_close([result], [X * 1e6 @ rounded[0] + rounded[1]])
    assert np.abs(result - (X * 1e6 @ weight + bias)).max() > 1e-4 * np.abs(result).max()


def test_weights_over_the_limit_are_split_and_tensors_declined():
    feed = {"image": floats(1, 3, 12, 12)}
    assert_close(load(cnn(), strict=True, largest_tensor=8192)(feed), oracle(cnn(), feed))
    module, large = load(mlp(), largest_tensor=4096), floats(11, 96)
    assert_close(module(X), oracle(mlp(), {"x": X}))
    with pytest.raises(hotshoe.UnsupportedError, match="larger than the option 'largest_tensor'"):
        module(large)


def test_a_weight_over_the_guaranteed_storage_range():
    b = Builder()
    weight = b.weight(8500, 4096)
    assert weight.nbytes > 2**27
    x = floats(1, 4096)
    model = b.model(b.Gemm(b.input("x", x.shape), weight, transB=1))
    assert_close(load(model, strict=True)(x), [x @ weight.T])


def test_more_groups_than_one_axis_holds():
    x = floats(65_535 * 128 + 1001)
    np.testing.assert_array_equal(load(one_operator("Neg", x.shape))(x)[0], -x)


@pytest.mark.parametrize("tiling", ["registers", "shared"])
@pytest.mark.parametrize(("depth", "backend"), [(119_999, "vulkan"), (300_000, "portable")])
def test_a_very_long_sum_is_whole(tiling, depth, backend):
    operands = [np.ones((1, depth), np.float32), Weight(np.ones((depth, 1), np.float32))]
    result, backends = run_operator("matmul", operands, {}, "vulkan", {"tiling": tiling})
    assert (result.item(), backends) == (depth, {backend})


def test_threads_share_a_module(monkeypatch):
    monkeypatch.setattr("hotshoe.runtime.model.usable_cpus", lambda: 3)
    module, inputs = load(mlp()), [floats(batch, 96) for batch in (1, 9, 70)] * 20
    with ThreadPoolExecutor(6) as pool:
        for x, outputs in zip(inputs, pool.map(module, inputs), strict=True):
            assert_close(outputs, oracle(mlp(), {"x": x}))


def test_choosing_a_device():
    name = load(mlp()).explain(X).devices["vulkan"]
    assert load(mlp(), device=name[2:8]).explain(X).devices["vulkan"] == name
    assert_close(load(mlp(), device="0")(X), oracle(mlp(), {"x": X}))
    for wrong in ("99", "no such GPU"):
        with pytest.raises(
            hotshoe.BackendUnavailableError, match=f"matches '{wrong}'; there are 0 '"
        ):
            load(mlp(), device=wrong)


LOADED = """
import ctypes, os, sys, numpy as np, hotshoe
hotshoe.set_option("vulkan", "validation", True)
x = np.random.default_rng(0).standard_normal((9, 96), dtype=np.float32)
expected = hotshoe.load(sys.argv[1], "portable")(x)[0]

def load():
    return hotshoe.load(sys.argv[1], "vulkan")

def run(module, batch=2):
    try:
        np.testing.assert_allclose(module(x[:batch])[0], expected[:batch], atol=1e-5)
        print("right")
    except hotshoe.HotshoeError as error:
        print(type(error).__name__, error)

def count(name):
    return ctypes.c_int.in_dll(ctypes.CDLL("libvulkan.so.1"), name).value
"""


@pytest.fixture
def in_child(tmp_path):
    (tmp_path / "model").write_bytes(mlp())
    return lambda code: python(LOADED + code, tmp_path / "model").splitlines()


@pytest.fixture
def faulty_loader(tmp_path, monkeypatch):
    with open("/proc/self/maps") as maps:
        monkeypatch.setenv(
            "REAL_LOADER", next(line.split()[-1] for line in maps if "/libvulkan.so" in line)
        )
    compile_c(
        "faulty_vulkan.c",
        tmp_path / "libvulkan.so.1",
        "-shared",
        "-fPIC",
        "-ldl",
        "-Wl,-soname,libvulkan.so.1",
    )
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))


@pytest.mark.usefixtures("faulty_loader")
def test_weights_go_up_once_and_a_call_is_one_recorded_submit(in_child):
    code = """
module, other = load(), load()
run(module, 9)
print(count("submits"), count("recordings"), count("allocations"))
run(module, 9), run(module, 1), run(module, 9)
print(count("submits"), count("recordings"), count("allocations"))
run(other)
print(count("submits"), count("recordings"), count("allocations"))
module.close(), other.close()
print(count("allocations") - count("frees"))
"""
    # The weights take a submit, a recording and two buffers; each module an arena and a staging.
    expected = ["right", "2 2 4", "right", "right", "right", "5 3 4", "right", "6 4 6", "0"]
    assert in_child(code) == expected


@pytest.mark.usefixtures("faulty_loader")
def test_a_lost_device_is_an_error_and_loading_again_works(in_child):
    code = """
module = load()
run(module)
os.environ["FAULT"] = "lost"
run(module)
del os.environ["FAULT"]
run(module)
run(load())
"""
    before, lost, still_lost, after = in_child(code)
    assert (before, after) == ("right", "right")
    assert all(
        "BackendUnavailableError the Vulkan device is lost" in line for line in (lost, still_lost)
    )


@pytest.mark.usefixtures("faulty_loader")
def test_lack_of_memory_is_an_error_that_passes(in_child):
    code = """
module = load()
for batch in (2, 9):
    os.environ["FAULT"] = "memory"
    run(module, batch)
    del os.environ["FAULT"]
    run(module, batch)
"""
    printed = in_child(code)
    assert printed[1::2] == ["right", "right"]
    assert all(line.startswith("BackendError Vulkan has no memory") for line in printed[::2])


@pytest.mark.usefixtures("faulty_loader")
def test_the_validation_would_notice_a_missing_barrier(in_child):
    (printed, *_) = in_child("os.environ['FAULT'] = 'barriers'; run(load())")
    assert "validation layers say" in printed
    assert "hazard" in printed.lower()


def test_a_forked_child_gets_an_error_not_a_hang(in_child):
    code = """
module = load()
module(x)
if not os.fork():
    run(module), sys.stdout.flush(), os._exit(0)
os.wait(), run(module)
"""
    in_the_child, in_the_parent = in_child(code)
    assert "start processes with 'spawn'" in in_the_child
    assert in_the_parent == "right"


def test_without_a_driver(tmp_path, monkeypatch):
    for name in ("VK_ICD_FILENAMES", "VK_DRIVER_FILES"):
        monkeypatch.setenv(name, str(tmp_path / "none.json"))
    printed = subprocess.check_output([sys.executable, "-m", "hotshoe", "backends"], text=True)
    assert "apt-get install mesa-vulkan-drivers" in printed


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake on the PATH")
def test_building_without_the_shader_compiler_says_what_to_install(tmp_path):
    source = Path(__file__).parents[2] / "plugins/vulkan/native"
    environment = {**os.environ, "VULKAN_SDK": ""}
    command = ["cmake", "-S", source, "-B", tmp_path, "-DGLSLC=OFF"]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode
    assert "apt-get install libvulkan-dev glslc" in done.stderr
