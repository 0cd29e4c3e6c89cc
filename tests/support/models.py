"""Builds ONNX models for tests, and checks results against ONNX Runtime."""

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

from hotshoe.graph.bindings import Bindings
from hotshoe.passes import PassManager, pipeline
from hotshoe.readers import parse


class Builder:
    """`b.Add(x, 1.0)` adds a node. An operand that is no name becomes an initializer."""

    def __init__(self, opset=20, seed=0):
        self.opset, self.random = opset, np.random.default_rng(seed)
        self.nodes, self.inputs, self.initializers = [], [], []

    def input(self, name, shape, dtype="float32"):
        self.inputs.append(value_info(name, dtype, shape))
        return name

    def weight(self, *shape, scale=None):
        scale = scale or np.prod(shape[1:]) ** -0.5
        return self.random.standard_normal(shape, dtype=np.float32) * np.float32(scale)

    def _operand(self, value):
        if isinstance(value, str):
            return value
        array = np.float32(value) if isinstance(value, float) else np.asarray(value)
        self.initializers.append(
            numpy_helper.from_array(np.asarray(array), f"w{len(self.initializers)}")
        )
        return self.initializers[-1].name

    def __getattr__(self, op):
        def add(*operands, outputs=1, **attributes):
            name = f"{op.lower()}{len(self.nodes)}"
            names = [name, *(f"{name}_{i}" for i in range(1, outputs))]
            self.nodes.append(
                helper.make_node(op, list(map(self._operand, operands)), names, name, **attributes)
            )
            return name if outputs == 1 else names

        return add

    def graph(self, *outputs, dtypes=None):
        infos = [
            value_info(n, t, None)
            for n, t in zip(outputs, dtypes or ["float32"] * len(outputs), strict=True)
        ]
        return helper.make_graph(self.nodes, "test", self.inputs, infos, self.initializers)

    def proto(self, *outputs, **settings):
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(
            self.graph(*outputs, **settings), opset_imports=opsets, ir_version=10
        )

    def model(self, *outputs, **settings):
        return self.proto(*outputs, **settings).SerializeToString()


def value_info(name, dtype, shape):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


def one_operator(op, shape=(2, 3), dtype="float32"):
    b = Builder()
    return b.model(getattr(b, op)(b.input("x", shape, dtype)), dtypes=[dtype])


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


def oracle(model, feed):
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model, settings).run(None, feed)


def assert_close(results, expected):
    """Within 1e-4 of the largest value of each output."""
    for result, wanted in zip(results, expected, strict=True):
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
        tolerance = 1e-4 * np.abs(wanted).max(initial=0) if wanted.dtype.kind == "f" else 0
        np.testing.assert_allclose(result, wanted, rtol=0, atol=tolerance, equal_nan=False)


def optimized(model, *shapes):
    parsed = parse(memoryview(model))
    inputs = parsed.signatures["forward"].inputs
    bindings = Bindings(inputs, shapes or [spec.shape for spec in inputs], None)
    graph = parsed.build("forward", bindings, {}, b"")
    PassManager(pipeline()).run(graph)
    return graph


def mlp(seed=0, width=96):
    """Its weights are large enough to be mapped from the cache."""
    b = Builder(seed=seed)
    x = b.input("x", ("batch", width))
    for _ in range(2):
        x = b.Relu(b.Add(b.MatMul(x, b.weight(width, width)), b.weight(width)))
    return b.model(x)


def cnn(shape=("batch", 3, "height", "width")):
    """A block of each kind that ResNet and MobileNet have, with batch norms not yet folded."""
    b = Builder()

    def layer(x, inputs, outputs, size, **settings):
        groups = settings.get("group", 1)
        x = b.Conv(
            x, b.weight(outputs, inputs // groups, size, size), pads=[size // 2] * 4, **settings
        )
        gain, bias, mean = (b.weight(outputs, scale=0.3) for _ in range(3))
        return b.BatchNormalization(x, gain + 1, bias, mean, np.abs(b.weight(outputs)) + 0.5)

    x = b.Relu(layer(b.input("image", shape), 3, 48, 7, strides=[2, 2]))
    x = b.Relu(b.Add(x, layer(x, 48, 48, 3)))
    x = b.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    wide = b.Clip(layer(x, 48, 96, 1), 0.0, 6.0)
    wide = b.HardSwish(layer(wide, 96, 96, 3, group=96))
    gate = b.Sigmoid(b.Conv(b.GlobalAveragePool(wide), b.weight(96, 96, 1, 1)))
    x = b.Concat(x, layer(b.Mul(wide, gate), 96, 16, 1), axis=1)
    return b.model(
        b.Gemm(b.Flatten(b.GlobalAveragePool(x)), b.weight(10, 64), b.weight(10), transB=1)
    )


def decomposed_layer_norm(b, x, width):
    centred = b.Sub(x, b.ReduceMean(x, axes=[-1]))
    deviation = b.Sqrt(b.Add(b.ReduceMean(b.Pow(centred, 2.0), axes=[-1]), 1e-12))
    return b.Add(
        b.Mul(b.Div(centred, deviation), b.weight(width, scale=0.1) + 1), b.weight(width, scale=0.1)
    )


def encoder(width=32, heads=4, longest=64):
    """BERT as it is exported at opset 11: shapes computed in the graph, and nothing fused."""
    b = Builder(opset=11)
    ids, mask = (b.input(name, ("batch", "length"), "int64") for name in ("ids", "mask"))

    def size(x, axis):
        return b.Unsqueeze(b.Gather(b.Shape(x), axis), axes=[0])

    def reshaped(x, *rest):
        return b.Reshape(x, b.Concat(size(x, 0), size(x, 1), list(rest), axis=0))

    def linear(x, inputs, outputs):
        return b.Add(b.MatMul(x, b.weight(inputs, outputs)), b.weight(outputs, scale=0.1))

    positions = b.Slice(np.arange(longest)[None], [0], size(ids, 1), [1])
    x = b.Add(b.Gather(b.weight(200, width), ids), b.Gather(b.weight(longest, width), positions))
    x = decomposed_layer_norm(b, x, width)
    added = b.Mul(b.Sub(1.0, b.Cast(b.Unsqueeze(mask, axes=[1, 2]), to=1)), -3.4028e38)
    for _ in range(2):
        q, k, v = (reshaped(linear(x, width, width), heads, -1) for _ in range(3))
        scores = b.MatMul(b.Transpose(q, perm=[0, 2, 1, 3]), b.Transpose(k, perm=[0, 2, 3, 1]))
        weights = b.Softmax(b.Add(b.Div(scores, (width / heads) ** 0.5), added), axis=3)
        mixed = b.Transpose(b.MatMul(weights, b.Transpose(v, perm=[0, 2, 1, 3])), perm=[0, 2, 1, 3])
        x = decomposed_layer_norm(b, b.Add(x, linear(reshaped(mixed, width), width, width)), width)
        wide = linear(x, width, 4 * width)
        wide = b.Mul(b.Mul(wide, b.Add(b.Erf(b.Div(wide, 2**0.5)), 1.0)), 0.5)
        x = decomposed_layer_norm(b, b.Add(x, linear(wide, 4 * width, width)), width)
    return b.model(x)


def tokens(batch, length):
    ids = np.random.default_rng(length).integers(0, 200, (batch, length))
    return {"ids": ids, "mask": (np.arange(length) < length / np.arange(1, batch + 1)[:, None]) * 1}
