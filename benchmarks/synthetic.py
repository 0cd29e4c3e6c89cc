"""Models made to measure one thing."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

WIDTH = 64
LSTM_WIDTH = 128


def _model(
    nodes: Sequence[NodeProto],
    shape: Sequence[int | str],
    weights: Sequence[TensorProto],
    output_shape: Sequence[int | str] = (),
) -> bytes:
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)
    y = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, output_shape or shape)
    graph = helper.make_graph(nodes, "synthetic", [x], [y], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    return bytes(model.SerializeToString())


def one_operator() -> bytes:
    return _model([helper.make_node("Relu", ["x"], ["y"])], (1, 16), ())


def residual_chain(node_count: int) -> bytes:
    """Small residual blocks of five nodes, each with weights of its own."""
    random = np.random.default_rng(0)
    nodes, weights, x = [], [], "x"
    for i in range(node_count // 5):
        for name, shape in ((f"w{i}", (WIDTH, WIDTH)), (f"b{i}", (WIDTH,)), (f"g{i}", (WIDTH,))):
            values = random.standard_normal(shape, dtype=np.float32) / WIDTH + (name[0] == "g")
            weights.append(numpy_helper.from_array(values, name))
        nodes += [
            helper.make_node("MatMul", [x, f"w{i}"], [f"product{i}"]),
            helper.make_node("Add", [f"product{i}", f"b{i}"], [f"biased{i}"]),
            helper.make_node("Tanh", [f"biased{i}"], [f"bent{i}"]),
            helper.make_node("Add", [f"bent{i}", x], [f"sum{i}"]),
            helper.make_node("LayerNormalization", [f"sum{i}", f"g{i}"], [f"x{i}"]),
        ]
        x = f"x{i}"
    return _model(nodes, ("batch", WIDTH), weights)


def lstm(seed: int) -> bytes:
    random, gates = np.random.default_rng(seed), 4 * LSTM_WIDTH
    shapes = {"w": (1, gates, LSTM_WIDTH), "r": (1, gates, LSTM_WIDTH), "b": (1, 2 * gates)}
    weights = [
        numpy_helper.from_array(random.standard_normal(shape, np.float32) / 16, name)
        for name, shape in shapes.items()
    ]
    node = helper.make_node("LSTM", ["x", *shapes], ["y"], hidden_size=LSTM_WIDTH)
    return _model([node], ("steps", 1, LSTM_WIDTH), weights, ("steps", 1, 1, LSTM_WIDTH))


def top_k(k: int, count: int) -> bytes:
    node = helper.make_node("TopK", ["x", "k"], ["y", "indices"])
    return _model([node], (count,), [numpy_helper.from_array(np.array([k]), "k")], (k,))
