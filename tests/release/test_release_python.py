"""The public Python names of release 0.1.0. Never edit this folder."""

import ctypes
import importlib
import os
import pickle
import struct
from pathlib import Path

import numpy as np
import pytest

import hotshoe
from hotshoe import graph, passes, plugins, testing, toolchain

X = np.float32([[-2, 0, 4]])
RESULTS = {"y": [[-1, 0, 4]], "n": [[-18, -20]]}

NAMES = {
    "hotshoe": """BackendError BackendOptions BackendUnavailableError HotshoeError InputError
        MissingOptionError ModelError Module OptionError OptionTypeError Outputs Report TensorSpec
        UnsupportedError __version__ backends clear_cache get_option load set_option""",
    "hotshoe.graph": "OPERATORS Constant Graph Node apply constant fold",
    "hotshoe.passes": "Pass PassManager PassOrderError pipeline",
    "hotshoe.plugins": """Arena BackendSpec Device Executable Option Options Partition Program
        PythonRuntime Step fill_extension find_library hookimpl pack_words""",
    "hotshoe.testing": "CheckReport Weight check_plugin reference run_operator",
    "hotshoe.toolchain": """BuildError BuildOptions Builder Command Compiler HotshoeOptions
        SharedLibraryOptions Source VulkanOptions cached_library choose_isa find_compiler
        has_compiler supported_isas""",
}

# Each operator, with the names of its attributes.
OPERATORS = """
abs add and argmax:axis argmin:axis atan attention:scale avg_pool:strides,dilations,pads,window
cast:dtype ceil clamp:bounds concat:axis conv:strides,dilations,pads,groups,bounds
conv_transpose:strides,dilations,pads,groups,extra cos cumsum:axis dequantize:first div
dynamic_matmul:bounds elu:alpha equal erf exp expand:shape floor fmod gather:axis
gather_elements:axis gather_nd:batch_axes gelu gelu_tanh hardswish iota:count isnan
layer_norm:epsilon leaky_relu:alpha less less_equal log log1p matmul:transpose_b,bounds max
max_pool:strides,dilations,pads,window min mod mul neg not or pad:before,after pow
quantize:result,dtype quantized_add:first,second,result,bounds
quantized_conv:strides,dilations,pads,groups,bounds,first,result
quantized_max_pool:strides,dilations,pads,window quantized_mul:first,second,result,bounds
reduce_max:axes reduce_mean:axes reduce_min:axes reduce_prod:axes reduce_sum:axes reshape:shape
round round_to_int8:axis scatter_nd sigmoid sign sin sizes:values,shape slice:starts,steps,shape
softmax:axis softplus sqrt sub tanh transpose:order where xor
"""


def values(outputs):
    return {name: array.tolist() for name, array in outputs.items()}


@pytest.mark.parametrize("name", NAMES)
def test_the_names_are_there(name):
    module = importlib.import_module(name)
    for each in NAMES[name].split():
        assert each in module.__all__
        assert hasattr(module, each)


def test_loading_and_calling():
    with hotshoe.load("model.onnx") as module:
        assert isinstance(module, hotshoe.Module)
        assert [*module.methods] == ["forward"]
        (spec,) = module.inputs
        assert isinstance(spec, hotshoe.TensorSpec)
        name, dtype, shape = spec
        assert (name, dtype, shape) == (spec.name, spec.dtype, spec.shape)
        assert spec == hotshoe.TensorSpec(name="x", dtype=np.dtype("float32"), shape=("batch", 3))
        assert [each.name for each in module.outputs] == ["y", "n"]
        for outputs in (module(X), module(x=X), module({"x": X.tolist()})):
            assert values(outputs) == RESULTS
        assert values(module.method(name="forward")(X.astype(np.float64))) == RESULTS
        assert values(pickle.loads(pickle.dumps(module))(X)) == RESULTS
    with pytest.raises(hotshoe.HotshoeError):
        module(X)

    y, n = outputs
    assert isinstance(outputs, hotshoe.Outputs)
    assert (len(outputs), [*outputs.keys()], [*dict(outputs)]) == (2, ["y", "n"], ["y", "n"])
    assert outputs[0] is outputs["y"] is y
    assert outputs[-1] is outputs[1:][0] is n
    assert "y" in outputs
    with pytest.raises(KeyError):
        outputs["absent"]


@pytest.mark.parametrize("backend", ["released", ["absent", "released"], "auto"])
@pytest.mark.parametrize("file", ["model.onnx", "model.hsb"])
def test_the_arguments_of_load(file, backend, tmp_path):
    options = {"released": hotshoe.BackendOptions(chunk=2)}
    for source in (Path(file), Path(file).read_bytes()):
        module = hotshoe.Module.load(
            source=source,
            backend=backend,
            options=options,
            threads=2,
            strict=False,
            cache_dir=tmp_path / "other",
        )
        assert values(module(X)) == RESULTS
        module.close()


def test_fastest():
    assert values(hotshoe.load("model.hsb", "fastest", threads=1)(X)) == RESULTS


def test_methods_and_state():
    module = hotshoe.load("methods.hsb")
    assert {"forward", "remember", "recall", "about"} <= {*module.methods}
    module.method("remember")([[1, 2, 3]], [[0]])
    assert module.method("recall")()[0].tolist() == [22, 44, 66]
    module.reset()
    assert module.method("recall")()[0].tolist() == [20, 40, 60]
    assert [x.item() for x in module.method("about")()] == [4, 0.5, True, "tiny"]


def test_the_report(monkeypatch):
    monkeypatch.setenv("HOTSHOE_BACKEND", "absent,released")
    report = hotshoe.load("model.onnx", options={"absent": {"key": 1}}).explain(X)
    assert isinstance(report, hotshoe.Report)
    assert {*report.flops} == {"released", "portable"}
    (own,) = (each for each in report.partitions if each.backend == "released")
    assert ([*own.nodes], own.flops) == (["leaky"], report.flops["released"])
    declined = {(type(each.node), each.backend, each.reason) for each in report.declined}
    assert (str, "released", "it has no matmul") in declined
    ((backend, reason),) = report.skipped
    assert (backend, reason) == ("absent", report.skipped[0].reason)
    assert report.skipped[0].backend == "absent"
    assert [*report.ignored_options["absent"]] == ["key"]
    assert report.devices["released"] == "CPU"
    assert "released" in str(report)
    assert not report.from_cache
    assert hotshoe.load("model.onnx").explain(x=X).from_cache


def test_the_cache(tmp_path, monkeypatch):
    hotshoe.load("model.onnx", cache_dir=tmp_path / "other")(X)
    assert hotshoe.clear_cache(path="model.onnx", cache_dir=tmp_path / "other") > 0
    hotshoe.load("model.onnx")(X)
    assert hotshoe.clear_cache() > 0
    monkeypatch.setenv("HOTSHOE_CACHE_SIZE", "0")
    for _ in range(2):
        assert not hotshoe.load("model.onnx").explain(X).from_cache


def test_backends_and_their_options():
    versions = {each.name: each.version for each in hotshoe.backends()}
    assert (versions["released"], versions["portable"]) == ("0.1.0", hotshoe.__version__)
    assert hotshoe.get_option(backend="released", key="chunk") == 16384
    hotshoe.set_option(backend="released", key="chunk", value=7)
    assert hotshoe.get_option("released", "chunk") == 7
    hotshoe.set_option("released", "chunk", 16384)

    options = hotshoe.BackendOptions({"flag": True}, count=2)
    options["text"] = "a"
    assert (options.get_bool("flag"), options.get_int("count")) == (True, 2)
    assert options.get_string(key="text") == "a"
    del options["text"]
    assert dict(options) == {"flag": True, "count": 2}
    with pytest.raises(hotshoe.OptionTypeError):
        options.get_int("flag")
    with pytest.raises(hotshoe.MissingOptionError):
        options["text"]


def test_errors():
    for kind, base in [
        *((kind, hotshoe.HotshoeError) for kind in (hotshoe.ModelError, hotshoe.InputError)),
        *((kind, hotshoe.HotshoeError) for kind in (hotshoe.BackendError, hotshoe.OptionError)),
        (hotshoe.UnsupportedError, hotshoe.HotshoeError),
        (passes.PassOrderError, hotshoe.HotshoeError),
        (hotshoe.BackendUnavailableError, hotshoe.BackendError),
        (toolchain.BuildError, hotshoe.BackendError),
        (hotshoe.OptionTypeError, hotshoe.OptionError),
        (hotshoe.MissingOptionError, hotshoe.OptionError),
        (hotshoe.MissingOptionError, KeyError),
    ]:
        assert issubclass(kind, base)
        assert str(pickle.loads(pickle.dumps(kind("a plugin's words")))) == "a plugin's words"
    for kind, source, settings in [
        (hotshoe.ModelError, "absent.onnx", {}),
        (hotshoe.ModelError, b"no model", {}),
        (hotshoe.BackendUnavailableError, "model.onnx", {"backend": "absent"}),
        (hotshoe.UnsupportedError, "model.onnx", {"backend": "released", "strict": True}),
        (hotshoe.OptionError, "model.onnx", {"threads": 0}),
        (hotshoe.OptionError, "model.onnx", {"options": {"portable": {"absent": 1}}}),
    ]:
        with pytest.raises(kind):
            hotshoe.load(source, **settings)(X)
    with pytest.raises(hotshoe.InputError):
        hotshoe.load("model.onnx")(X.T)


def test_operators_keep_their_attributes():
    for op, _, attributes in (word.partition(":") for word in OPERATORS.split()):
        assert {*filter(None, attributes.split(","))} <= {*graph.OPERATORS[op].attributes}
    assert graph.OPERATORS["leaky_relu"].reference(X, alpha=0.5).tolist() == RESULTS["y"]


def test_graphs_and_passes():
    x = graph.Node(op="input", inputs=(), attrs={}, dtype=X.dtype, shape=X.shape, name="x")
    two = graph.fold(node=graph.constant(value=1, dtype="float32") + 1)
    assert isinstance(two.constant, graph.Constant)
    assert (two.op, two.constant.array().tolist()) == ("constant", 2)
    assert (two.constant.dtype, two.constant.shape) == (np.float32, ())
    assert two.constant.key == graph.Constant.of(np.array(2, np.float32)).key
    assert [each.op for each in (x - 1, x * two, x / 2, -x)] == ["sub", "mul", "div", "neg"]

    y = graph.apply("leaky_relu", x, alpha=0.5)
    assert (y.op, y.inputs, y.attrs["alpha"], y.constant) == ("leaky_relu", (x,), 0.5, None)
    assert (y.dtype, y.shape, y.rank) == (np.float32, (1, 3), 2)
    model = graph.Graph(inputs=[x])
    model.add(node=y, name="y")
    model.outputs = [y]
    assert (model.inputs, model.nodes, y.name) == ([x], [y], "y")

    def negate(whole):
        whole.rewrite(rule=lambda node: -x if whole.uses[node] == 1 else None)

    own = passes.Pass(name="negate", run=negate, followed_by=("dead_code",))
    assert (own.name, own.run, own.followed_by) == ("negate", negate, ("dead_code",))
    for with_integers in (True, False):
        passes.PassManager(passes.pipeline(added=[own], with_integers=with_integers)).run(model)
        assert [node.op for node in model.nodes] == ["neg"]
    with pytest.raises(passes.PassOrderError):
        passes.PassManager(passes=[own])


def test_a_plugin_in_python_with_every_hook(tmp_path):
    options = {"mode": "other", "count": 2, "folder": str(tmp_path / "moved")}
    module = hotshoe.load("model.onnx", "in_python", options={"in_python": options})
    assert values(module(X)) == RESULTS
    assert module.explain(X).devices["in_python"] == "NumPy"
    assert importlib.import_module("hotshoe_in_python").seen == {"group", "pass"}
    assert any((tmp_path / "moved").iterdir())
    with pytest.raises(hotshoe.BackendUnavailableError, match="plug one in"):
        hotshoe.load("model.onnx", "in_python", options={"in_python": {"is_absent": True}})


def test_helpers_for_plugins(tmp_path):
    assert plugins.pack_words(words=[1, 0.5]) == struct.pack("<qd", 1, 0.5)
    found = plugins.find_library(package_path=["absent", str(tmp_path)], name="model.onnx")
    assert found == str(tmp_path / "model.onnx")
    partition = plugins.Partition(nodes=[1], inputs=[2], outputs=[3])
    assert (partition.nodes, partition.inputs, partition.outputs) == ([1], [2], [3])
    assert plugins.BackendSpec(runtime="/library.so").max_nodes is None
    arena = plugins.Arena()
    assert [arena.take(size=64), arena.take(64)] == [0, 64]
    arena.give_back(start=0, size=64)
    assert (arena.take(64), arena.size) == (0, 128)


def test_an_extension_that_python_fills(compile_for_abi_1_0, tmp_path):
    text = (Path(__file__).parent / "plugin/native/backend.c").read_text()
    text = text.replace('"released"', '"released_filled"').replace(
        "return hs_offer_stored_blobs",
        'return !strcmp(name, "slots") ? (void *)slots : hs_offer_stored_blobs',
    )
    slots = "static int (*slots[1])(int); int call(int x) { return slots[0](x); }\n"
    Path("filled.c").write_text(slots + text)
    compile_for_abi_1_0("filled.c", library := str(tmp_path / "filled.so"), "-shared", "-fPIC")
    functions = [("int(*)(int)", lambda x: x + 1)]
    plugins.fill_extension(
        library=library, backend="released_filled", name="slots", version=1, functions=functions
    )
    assert ctypes.CDLL(library).call(41) == 42


def test_helpers_for_tests():
    operands = [X, testing.Weight(array=np.ones((3, 1), np.float32))]
    expected = testing.reference(op="matmul", operands=operands, attrs={}, dtype=np.float32)
    result, backends = testing.run_operator(
        op="matmul", operands=operands, attrs={}, backend="released", options={}, threads=1
    )
    assert (result.tolist(), expected.tolist(), backends) == ([[2]], [[2]], {"portable"})

    report = testing.check_plugin(
        name="released",
        options={"chunk": 2},
        operators=["leaky_relu"],
        cases=1,
        tolerance=1e-4,
        timeout=300,
    )
    assert isinstance(report, testing.CheckReport)
    assert (report.backend, report.version, report.faults) == ("released", "0.1.0", [])
    (own,) = (each for each in report.results if each.check == "operator leaky_relu")
    assert (own.outcome, own.output, type(own.detail)) == ("passed", "", str)


def test_the_toolchain(tmp_path, monkeypatch):
    compiler = toolchain.find_compiler(language="c")
    assert toolchain.has_compiler(language="c")
    assert compiler == toolchain.Compiler(
        command=compiler.command, family=compiler.family, version=compiler.version
    )
    assert toolchain.choose_isa() in toolchain.supported_isas()
    assert toolchain.choose_isa(wanted="scalar") == "scalar"

    text = '#include "hotshoe/plugin.h"\nHS_EXPORT int answer(void) { return ANSWER; }\n'
    sources = [toolchain.Source(name="answer.c", text=text)]
    options = toolchain.HotshoeOptions(isa="scalar", openmp=False, definitions=["ANSWER=42"])
    options.add(cflags=["O1"], ldflags=["g"], libraries=["m"], passthrough=["-w"])
    options.add(include_dirs=[tmp_path], library_dirs=[tmp_path])
    builder = toolchain.Builder(options=options, compiler=compiler)
    first = builder.commands(name="answer", sources=sources)[0]
    assert isinstance(first, toolchain.Command)
    assert "-DANSWER=42" in first.arguments
    assert "-DANSWER=42" in str(first)
    assert (
        ctypes.CDLL(builder.build(name="answer", sources=sources, folder=tmp_path)).answer() == 42
    )
    monkeypatch.setenv("HOTSHOE_LIBRARY_DIR", str(tmp_path / "libraries"))
    path = toolchain.cached_library(name="answer", sources=sources, options=options)
    assert (ctypes.CDLL(path).answer(), os.path.dirname(path)) == (42, str(tmp_path / "libraries"))
    with pytest.raises(toolchain.BuildError):
        builder.build("wrong", [toolchain.Source("wrong.c", "not C")], tmp_path)

    device = toolchain.VulkanOptions(isa="scalar", openmp=True)
    assert "vulkan" in device.libraries
    assert isinstance(device, toolchain.HotshoeOptions)
    assert isinstance(options, toolchain.SharedLibraryOptions)
    assert isinstance(toolchain.SharedLibraryOptions(), toolchain.BuildOptions)
    assert toolchain.BuildOptions(definitions=["A"]).definitions == ["A"]
