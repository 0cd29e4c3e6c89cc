"""What ONNX's own cases leave out: constant weights, dynamic sizes and rarer attributes."""

import numpy as np
import pytest

import hotshoe
from support.models import Builder, assert_close, floats, oracle


def check(model, backend, *feeds):
    module = hotshoe.load(model, [backend])
    for feed in feeds:
        assert_close(module(feed), oracle(model, feed))


@pytest.mark.parametrize(
    ("op", "gates", "settings"),
    [
        ("RNN", 1, {"activations": ["Relu", "Tanh"]}),
        ("GRU", 3, {}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("LSTM", 4, {}),
        ("LSTM", 4, {"input_forget": 1}),
    ],
)
def test_recurrent_layers_both_ways_with_padded_sequences(op, gates, settings, backend):
    b = Builder()
    x, lengths = b.input("x", ("time", 3, 5)), b.input("lengths", (3,), "int32")
    weights = b.weight(2, gates * 6, 5), b.weight(2, gates * 6, 6), b.weight(2, gates * 12)
    rest = [b.weight(2, 3, 6), b.weight(2, 18)] if op == "LSTM" else []
    settings = {"direction": "bidirectional", "hidden_size": 6, **settings}
    outputs = getattr(b, op)(
        x, *weights, lengths, b.weight(2, 3, 6), *rest, outputs=2 + bool(rest), **settings
    )
    feeds = [{"x": floats(n, 3, 5), "lengths": np.int32([n, 1, n - 1])} for n in (4, 7)]
    check(b.model(*outputs), backend, *feeds)


def test_volumes(backend):
    b = Builder()
    x = b.input("x", ("batch", 4, "depth", 6, 7))
    geometry = {"pads": [1, 0, 1, 2, 1, 0], "strides": [2, 1, 2], "dilations": [2, 1, 1]}
    x = b.Conv(x, b.weight(6, 2, 3, 2, 3), b.weight(6), group=2, **geometry)
    window = {"kernel_shape": [2, 3, 2], "pads": [1] * 6, "strides": [2, 2, 1]}
    model = b.model(x, b.MaxPool(x, **window), b.AveragePool(x, **window))
    check(model, backend, {"x": floats(1, 4, 5, 6, 7)}, {"x": floats(2, 4, 9, 6, 7)})


def test_attention_with_a_growing_past(backend, graphs):
    b = Builder(opset=23)
    q = b.input("q", (2, 4, "new", 8))
    k, v = (b.input(name, (2, 2, "new", 8)) for name in "kv")
    past = [b.input(name, (2, 2, "old", 8)) for name in ("keys", "values")]
    model = b.model(*b.Attention(q, k, v, "", *past, is_causal=1, outputs=3))
    for new, old in ((3, 2), (1, 5)):
        shapes = {"q": (4, new), "k": (2, new), "v": (2, new), "keys": (2, old), "values": (2, old)}
        feed = {name: floats(2, *s, 8, seed=i) for i, (name, s) in enumerate(shapes.items())}
        check(model, backend, feed)
        assert "masked_attention" in [node.op for node in graphs[-1].nodes]


def test_a_loop_over_a_dynamic_axis_that_reads_its_surroundings(backend):
    body = Builder()
    step, goes_on = body.input("step", (), "int64"), body.input("goes_on", (), "bool")
    total = body.Add(body.input("total", (3,)), body.Gather("x", step))
    outputs = body.Identity(goes_on), total, body.Neg(total)
    graph = body.graph(*outputs, dtypes=["bool", "float32", "float32"])
    b = Builder()
    count = b.Gather(b.Shape(b.input("x", ("n", 3))), 0)
    model = b.model(*b.Loop(count, True, floats(3), body=graph, outputs=2))
    check(model, backend, {"x": floats(4, 3)}, {"x": floats(9, 3)})


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "uint64"])
def test_bits_over_the_whole_range(dtype):
    b, limits = Builder(), np.iinfo(dtype)
    x, y = b.random.integers(limits.min, limits.max, (2, 50), dtype)
    x[:2] = y[2:4] = limits.min, limits.max
    pair = [b.input(name, (50,), dtype) for name in "xy"]
    outputs = b.BitwiseAnd(*pair), b.BitwiseOr(*pair), b.BitwiseXor(*pair), b.BitwiseNot("x")
    results = hotshoe.load(b.model(*outputs, dtypes=[dtype] * 4))(x, y)
    np.testing.assert_array_equal(list(results), [x & y, x | y, x ^ y, ~x])


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_a_grid_that_leaves_the_image(mode, padding, backend):
    b = Builder()
    inputs = b.input("x", (2, 3, 4, 5)), b.input("grid", (2, 6, 7, 2))
    outputs = [
        b.GridSample(*inputs, mode=mode, padding_mode=padding, align_corners=aligns)
        for aligns in (0, 1)
    ]
    check(b.model(*outputs), backend, {"x": floats(2, 3, 4, 5), "grid": floats(2, 6, 7, 2)})


def test_outputs_that_are_inputs_constants_or_repeated(backend):
    b = Builder()
    x, y = b.input("x", ("n", 3)), b.Neg("x")
    b.Identity(weight := floats(100, 50))
    results = hotshoe.load(b.model(x, "w0", y, y), [backend])(given := floats(2, 3))
    assert_close(results, [given, weight, -given, -given])
    assert not np.shares_memory(results[0], given)
