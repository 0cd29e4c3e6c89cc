"""RNN, GRU and LSTM against ONNX Runtime and onnx.reference."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import hotshoe
from hotshoe.graph.ops.recurrent import ACTIVATIONS
from support.models import Builder, assert_close, floats, oracle

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(op, hidden=19, dtype="float32", padded=False, peepholes=False, **settings):
    """Its inputs are `x`, the state `h`, and `lengths` if it is padded."""
    b = Builder()
    directions, width = 1 + (settings.get("direction") == "bidirectional"), GATES[op] * hidden
    shapes = ("time", "batch", 5), (directions, "batch", hidden)
    x, h = (
        b.input(name, (s[1], s[0], s[2]) if settings.get("layout") else s, dtype)
        for name, s in zip("xh", shapes, strict=True)
    )
    weights = [(b.weight(directions, width, n, scale=n**-0.5)).astype(dtype) for n in (5, hidden)]
    operands = [x, *weights, b.weight(directions, 2 * width, scale=0.3).astype(dtype)]
    operands += [b.input("lengths", ("batch",), "int32") if padded else "", h]
    if op == "LSTM":
        operands += [b.Neg(h), b.weight(directions, 3 * hidden, scale=0.5) if peepholes else ""]
    outputs = getattr(b, op)(*operands, outputs=2 + (op == "LSTM"), hidden_size=hidden, **settings)
    return b.model(*outputs, dtypes=[dtype] * len(outputs))


def feed(length, batch, directions=1, hidden=19, dtype="float32"):
    x, h = floats(length, batch, 5), floats(directions, batch, hidden, seed=1)
    return {"x": x.astype(dtype), "h": h.astype(dtype)}


FORMS = [
    ("RNN", {}),
    ("GRU", {}),
    ("GRU", {"linear_before_reset": 1}),
    ("LSTM", {}),
    ("LSTM", {"peepholes": True}),
    ("LSTM", {"input_forget": 1}),
]


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(("op", "settings"), FORMS)
def test_padded_batches_with_a_clip(op, settings, direction):
    model = layer(op, padded=True, direction=direction, clip=0.8, **settings)
    module = hotshoe.load(model, "portable", threads=2)
    for length, batch in (9, 1), (6, 5), (4, 131):
        given = feed(length, batch, 1 + (direction == "bidirectional"))
        given["lengths"] = np.int32(length - np.arange(batch) % (length + 1))
        assert_close(module(given), oracle(model, given))


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_each_activation(name):
    parameters = {"activation_alpha": [0.4], "activation_beta": [0.3]}
    model = layer("GRU", activations=["Sigmoid", name], **parameters)
    assert_close(hotshoe.load(model, "portable")(feed(4, 2)), oracle(model, feed(4, 2)))


def test_a_long_sequence(backend):
    model, given = layer("LSTM", 32, direction="bidirectional"), feed(10_000, 1, 2, 32)
    assert_close(hotshoe.load(model, [backend])(given), oracle(model, given))


@pytest.mark.parametrize("op", GATES)
def test_the_model_is_read_once_for_all_lengths(op, monkeypatch, capsys):
    monkeypatch.setenv("HOTSHOE_DUMP", "stderr")
    module = hotshoe.load(layer(op), "portable")
    for length, batch in (7, 3), (5000, 2), (1, 1):
        module(feed(length, batch))
    assert capsys.readouterr().err.count("== read") == 1


@pytest.mark.parametrize("op", GATES)
def test_an_empty_sequence_ends_in_zeros(op, backend):
    sequence, *finals = hotshoe.load(layer(op), [backend])(feed(0, 3))
    assert sequence.shape == (0, 1, 3, 19)
    for final in finals:
        np.testing.assert_array_equal(final, np.zeros((1, 3, 19), np.float32), strict=True)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float16", 2e-3)])
@pytest.mark.parametrize("op", GATES)
def test_other_float_types(op, dtype, tolerance):
    given, wide = feed(7, 2, dtype=dtype), feed(7, 2, dtype="float64")
    expected = ReferenceEvaluator(layer(op, dtype="float64")).run(None, wide)
    results = hotshoe.load(layer(op, dtype=dtype), "portable")(given)
    for result, wanted in zip(results, expected, strict=True):
        assert result.dtype == dtype
        np.testing.assert_allclose(result, wanted, tolerance, tolerance)


@pytest.mark.parametrize("op", GATES)
def test_batch_first(op):
    given = feed(6, 3, 2)
    sequence, *finals = oracle(layer(op, direction="bidirectional"), given)
    module = hotshoe.load(layer(op, direction="bidirectional", layout=1), "portable")
    expected = [sequence.transpose(2, 0, 1, 3), *(x.swapaxes(0, 1) for x in finals)]
    assert_close(module({name: x.swapaxes(0, 1) for name, x in given.items()}), expected)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e30])
@pytest.mark.parametrize("op", GATES)
def test_a_special_value_stays_in_its_sequence(op, value, backend):
    model, given = layer(op), feed(5, 3)
    given["x"][2, 1, 0] = value
    with np.errstate(all="ignore"):
        expected = ReferenceEvaluator(model).run(None, given)
    for result, wanted in zip(hotshoe.load(model, [backend])(given), expected, strict=True):
        np.testing.assert_allclose(result, wanted, atol=1e-5)


@pytest.mark.parametrize("length", [-1, 5])
def test_a_length_out_of_range_is_an_error(length):
    module = hotshoe.load(layer("GRU", padded=True), "portable")
    with pytest.raises(hotshoe.InputError, match=f"length {length} is out of range for 4"):
        module({**feed(4, 2), "lengths": np.int32([4, length])})
