"""The NEON kernels and the native half, built for AArch64 and run under qemu-user."""

import platform
import struct
import subprocess
from math import prod
from pathlib import Path

import numpy as np
import pytest

from hotshoe.graph import apply
from hotshoe.plugins import Partition
from hotshoe.testing.graphs import assert_agrees
from hotshoe.toolchain import Builder, Source
from support.backends import PROFILES, require
from support.jit_graphs import CASES, Net, silu
from support.tools import tool

ROOT = Path(__file__).parents[2]
EXTREMES = [np.nan, np.inf, -np.inf, 0, 1e-20, 88, -100, 1e30, -2e38]

pytestmark = pytest.mark.skipif(
    platform.machine() == "aarch64", reason="the other tests run NEON on this CPU"
)


def generated(net):
    return [silu(net.input(7, 31) * 2.0 + net.input(7, 1))]


def steps_of(graph):
    from hotshoe_jit.fusion import Fusion

    groups = Fusion(Partition(graph.nodes, graph.inputs, graph.outputs), winograd=True).groups()
    inputs = [
        list(dict.fromkeys(x for n in group for x in n.inputs if not x.constant and x not in group))
        for group in groups
    ]
    needed = set(graph.outputs).union(*inputs)
    return [
        Partition(group, own, [node for node in group if node in needed])
        for group, own in zip(groups, inputs, strict=True)
    ]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("neon")
    compiler, emulator = (
        tool("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu"),
        tool("qemu-aarch64", "qemu-user"),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOTSHOE_CACHE_DIR", str(folder / "cache"))
        require("jit")
        from hotshoe_jit.chains import chain_of
        from hotshoe_jit.codegen import build_options, chain_source

        net = Net()
        source = chain_source(chain_of(net.graph(*generated(net)).nodes).key)
        patch.setenv("CC", compiler)
        options = build_options("neon")
        options.add(cflags=["Werror"])
        chain = Builder(options).build("chain", [Source("chain.c", source)], folder)
    native, toolchain = ROOT / "plugins/jit/native", ROOT / "core/native/cmake/toolchains"
    cmake, build = tool("cmake", "cmake"), folder / "build"
    configure = ["-S", native, "-B", build, "--toolchain", toolchain / "aarch64.cmake"]
    subprocess.run([cmake, *configure], check=True)
    subprocess.run([cmake, "--build", build], check=True)
    includes = [f"-I{path}" for path in (native, native / "kernels", ROOT / "core/native/include")]
    sources = [ROOT / "tests/native/jit_host.c", chain, build / "libhotshoe_jit.so"]
    command = [compiler, *includes, *sources, f"-Wl,-rpath,{build}", "-o", folder / "host"]
    subprocess.run(command, check=True)
    libc = subprocess.check_output([compiler, "-print-file-name=libc.so.6"], text=True)
    return [emulator, "-L", Path(libc.strip()).resolve().parents[1], folder / "host"]


def emulate(program, net, outputs, *, has_chain=False):
    """For each output of each step: what it gave, and NumPy's result."""
    from hotshoe_jit.blob import lower

    graph = net.graph(*outputs)
    values, steps = net.values(graph), steps_of(graph)
    stream = []
    for step in steps:
        blob, weights = lower(step)
        groups = (step.inputs, step.outputs, weights)
        words = [
            has_chain,
            *map(len, groups),
            *(n for g in groups for x in g for n in (prod(x.shape), x.dtype.itemsize * 8)),
            len(blob),
        ]
        arrays = [*(values[x] for x in step.inputs), *(x.constant.array() for x in weights)]
        stream += [struct.pack(f"<{len(words)}q", *words), blob]
        stream += [
            np.asarray(array, bool if array.dtype == bool else np.float32).tobytes()
            for array in arrays
        ]
    done = subprocess.run(program, input=b"".join(stream), stdout=subprocess.PIPE, check=True)
    nodes = [node for step in steps for node in step.outputs]
    ends = np.cumsum([prod(node.shape) for node in nodes])
    parts = np.split(np.frombuffer(done.stdout, np.float32), ends[:-1])
    return [(part.reshape(n.shape), values[n]) for n, part in zip(nodes, parts, strict=True)]


@pytest.mark.parametrize("case", [*CASES, "generated"])
def test_steps_agree_with_numpy(program, case):
    net = Net()
    outputs = CASES[case][0](net) if case in CASES else generated(net)
    for result, expected in emulate(program, net, outputs, has_chain=case == "generated"):
        assert_agrees(result, expected, PROFILES["jit"].tolerance)


def test_every_function_is_accurate_and_keeps_extremes(program):
    from hotshoe_jit.support import FUNCTIONS

    attrs = {"clamp": {"bounds": (-1.0, 2.0)}, "elu": {"alpha": 0.5}, "leaky_relu": {"alpha": 0.1}}
    net = Net()
    x = net.input(values=[*EXTREMES, *np.linspace(-20, 20, 1001)])
    other = net.input(values=np.roll(net.fed[x], 1))
    outputs = [
        apply(name, x, *[other] * (count == 2 and name not in attrs), **attrs.get(name, {}))
        for name, count in FUNCTIONS.items()
    ]
    with np.errstate(over="ignore"):
        for result, expected in emulate(program, net, outputs):
            np.testing.assert_allclose(result, expected.astype(np.float32), rtol=2e-6, atol=2e-6)
