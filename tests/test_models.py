"""Small models of the real kinds, against ONNX Runtime, at many sizes in one module."""

import numpy as np
import pytest

import hotshoe
from hotshoe.runtime.model_source import ModelSource
from support.models import Builder, assert_close, cnn, encoder, floats, oracle, tokens


@pytest.fixture
def readings(monkeypatch):
    """Grows by one each time that the front half is done."""
    done, build = [], ModelSource.build

    def counted(*given):
        done.append(build(*given))
        return done[-1]

    monkeypatch.setattr(ModelSource, "build", counted)
    return done


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_cnn(backend, threads, readings):
    module = hotshoe.load(cnn(), backend, threads=threads, strict=True)
    for shape in ((1, 3, 32, 32), (3, 3, 47, 29), (2, 3, 9, 14)):
        feed = {"image": floats(*shape)}
        assert_close(module(feed), oracle(cnn(), feed))
    assert len(readings) == 1


@pytest.mark.parametrize("option", ["winograd", "consistent_arithmetic", "transient_indirection"])
def test_cnn_with_an_xnnpack_option_turned_over(option):
    options = {"xnnpack": {option: not hotshoe.get_option("xnnpack", option)}}
    feed = {"image": floats(2, 3, 32, 32)}
    for settings in (None, options):
        assert_close(hotshoe.load(cnn(), "xnnpack", options=settings)(feed), oracle(cnn(), feed))


def test_encoder_is_read_once_for_all_sizes(backend, readings):
    module = hotshoe.load(encoder(), backend)
    for batch, length in ((1, 1), (1, 7), (4, 4), (3, 64), (1, 7), (8, 33)):
        feed = tokens(batch, length)
        assert_close(module(feed), oracle(encoder(), feed))
    assert len(readings) == 1


def test_encoder_stays_in_one_xnnpack_partition():
    report = hotshoe.load(encoder(), "xnnpack").explain(tokens(2, 32))
    assert [partition.backend for partition in report.partitions] == ["portable", "xnnpack"]
    assert report.flops["xnnpack"] > 0.99 * sum(report.flops.values())


def test_a_length_that_the_model_cannot_take(backend):
    module = hotshoe.load(encoder(longest=16), backend)
    assert_close(module(tokens(1, 9)), oracle(encoder(longest=16), tokens(1, 9)))
    with pytest.raises(hotshoe.InputError, match=r"'ids' \(1, 17\).* do not fit the model at node"):
        module(tokens(1, 17))


def test_a_failed_guard_reads_the_model_again(backend, readings):
    b = Builder()
    x = b.Neg(b.input("x", ("length",)))
    model = b.model(b.Add(b.Slice(x, [0], [4]), b.input("y", (None,))))
    module = hotshoe.load(model, backend)
    for lengths, count in (
        ((9, 4), 1),
        ((6, 4), 1),
        ((3, 3), 2),
        ((2, 2), 2),
        ((7, 1), 3),
        ((5, 4), 3),
    ):
        feed = dict(zip("xy", map(floats, lengths), strict=True))
        assert_close(module(feed), oracle(model, feed))
        assert len(readings) == count


def test_small_inputs_that_decide_a_shape_count_as_sizes(backend, readings):
    b = Builder()
    start = b.input("start", (1,), "int64")
    model = b.model(b.Neg(b.Slice(b.input("x", (10,)), start, b.Add(start, [3]))))
    for _ in range(2):  # The second module finds the plans in the cache.
        module = hotshoe.load(model, backend)
        for first in (1, 5, 2, 1):
            assert_close(module([first], floats(10)), [-floats(10)[first : first + 3]])
    assert len(readings) == 1


def test_float_inputs_that_decide_a_shape(backend):
    b = Builder()
    model = b.model(
        b.Neg(b.Resize(b.input("x", (1, 2, 4, 4)), "", b.input("scales", (4,)), mode="linear"))
    )
    module = hotshoe.load(model, backend)
    for scale in (2, 1.5, 2):
        feed = {"x": floats(1, 2, 4, 4), "scales": np.float32([1, 1, scale, scale])}
        assert_close(module(feed), oracle(model, feed))


def test_sizes_as_data_and_a_rank_that_changes(backend):
    b = Builder()
    x = b.input("x", None)
    model = b.model(b.Div(x, b.Sqrt(b.Cast(b.Size(x), to=1))))
    module = hotshoe.load(model, backend)
    for shape in ((4,), (2, 3), (5, 3), ()):
        assert_close(module(floats(*shape)), oracle(model, {"x": floats(*shape)}))


@pytest.mark.parametrize("index", [0, [0]], ids=["scalars", "vectors"])
@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Div", "Mod", "Max", "Min", "Less", "Equal"])
def test_arithmetic_on_sizes_decides_a_shape(op, index):
    b = Builder()
    shape = b.Shape(b.input("x", ("rows", "columns")))
    rows, columns = b.Gather(shape, index), b.Gather(shape, np.add(index, 1))
    results = [getattr(b, op)(*pair) for pair in ((b.Neg(rows), columns), (rows, 2), (7, rows))]
    results = [b.Where(r, rows, columns) if op in ("Less", "Equal") else r for r in results]
    counts = [b.Reshape(b.Abs(result), np.zeros(0, int)) for result in results]
    model = b.model(*(b.Range(0, count, 1) for count in counts), dtypes=["int64"] * 3)
    module = hotshoe.load(model, "portable")
    for sizes in ((5, 3), (6, 3), (2, 7), (9, 2)):
        assert_close(module(floats(*sizes)), oracle(model, {"x": floats(*sizes)}))


def test_a_long_model_is_cut_into_steps(backend):
    b = Builder()
    x = skip = b.input("x", (4, 8))
    for _ in range(700):
        x = b.Tanh(b.Add(x, skip))
    model, feed = b.model(x), {"x": floats(4, 8)}
    assert_close(hotshoe.load(model, backend, strict=True)(feed), oracle(model, feed))


def test_float16_is_computed_in_float32(backend):
    b = Builder()
    weight = b.weight(16, 16).astype(np.float16)
    model = b.model(
        b.Div(
            b.Mul(b.MatMul(b.input("x", (2, 16), "float16"), weight), np.float16(6e4)),
            np.float16(6e4),
        ),
        dtypes=["float16"],
    )
    x = floats(2, 16).astype(np.float16)
    expected = x.astype(np.float64) @ weight.astype(np.float64)
    np.testing.assert_allclose(hotshoe.load(model, backend)(x)[0], expected, rtol=1e-3, atol=1e-6)
