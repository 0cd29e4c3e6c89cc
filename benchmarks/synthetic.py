"""Models made to measure one thing."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

WIDTH = 64


def _model(
    nodes: Sequence[NodeProto], shape: Sequence[int | str], weights: Sequence[TensorProto]
) -> bytes:
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
        for name in ("x", nodes[-1].output[0])
    )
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
