"""TopK, and the operators whose results have sizes that depend on data."""

import numpy as np
import pytest

import hotshoe
from support.models import Builder, assert_close, floats, oracle
from support.one_node import OneNode


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize(
    ("shape", "axis", "k"),
    [((50_000,), 0, 1000), ((2, 3000), 1, 3000), ((900, 3, 2), 0, 7), ((40, 2000), -1, 1)],
)
def test_top_k(shape, axis, k, largest):
    x = floats(*shape)
    for values in (x, np.sort(x, axis), (x * 9).astype("int64"), x.round(1).astype("float64")):
        types = [values.dtype, "int64"]
        node = OneNode("TopK", values, [k], axis=axis, largest=largest, types=types)
        node.check("portable", rtol=0)


@pytest.mark.parametrize("k", [-1, 6, 2**62])
def test_top_k_of_a_count_that_does_not_fit(k):
    node = OneNode("TopK", floats(5), [k], fed=2, types=["float32", "int64"])
    with pytest.raises(hotshoe.HotshoeError, match=f"takes {k} of 5 elements"):
        node.run("portable")


def check_stream(model, feeds, backend):
    """One module answers all the calls, as ONNX Runtime does."""
    module = hotshoe.load(model, [backend], threads=2)
    for feed in feeds:
        assert_close(module(feed), oracle(model, feed))
    return module


def masks(*shapes):
    """Some elements are positive, then none, all, and one."""
    for shape in shapes:
        x = floats(*shape)
        yield from (x, -abs(x), abs(x), x - np.sort(x, None)[-2:].mean() if x.size else x)


@pytest.mark.parametrize("dtype", ["float32", "bool", "int64", "uint8"])
@pytest.mark.parametrize("shapes", [[()], [(9,), (0,), (200,)], [(2, 3, 4), (3, 0, 2), (5, 1, 70)]])
def test_nonzero(shapes, dtype):
    b = Builder()
    x = b.input("x", [f"axis{i}" for i in range(len(shapes[0]))], dtype)
    feeds = [{"x": np.asarray(x > 0, dtype)} for x in masks(*shapes)]
    check_stream(b.model(b.NonZero(x), dtypes=["int64"]), feeds, "portable")


def test_layers_after_a_selection_of_any_size(backend):
    b = Builder()
    x = b.input("x", ("n", 24))
    mask = b.Greater(b.Gather(x, 0, axis=1), 0.0)
    rows = b.GatherND(x, b.Transpose(b.NonZero(mask)))
    hidden = b.Softmax(b.MatMul(b.Relu(rows), b.weight(24, 24)))
    whole = b.ScatterND(x, b.Transpose(b.NonZero(mask)), hidden)
    total = b.ReduceSum(b.Concat(hidden, b.Compress(x, mask, axis=0), axis=0), [0])
    feeds = [{"x": x} for x in masks((7, 24), (90, 24), (1, 24))]
    check_stream(b.model(hidden, whole, total), feeds, backend)


@pytest.mark.parametrize("axis", [{}, {"axis": 0}, {"axis": -1}])
def test_compress(axis):
    b = Builder()
    model = b.model(b.Compress(b.input("x", ("n", "m")), b.input("keep", ("k",), "bool"), **axis))
    feeds = [{"x": floats(5, 80), "keep": x > 0} for x in masks((3,), (5,), (80,), (500,))]
    check_stream(model, feeds, "portable")


@pytest.mark.parametrize("is_sorted", [0, 1])
@pytest.mark.parametrize("axis", [{}, {"axis": 0}, {"axis": -1}])
@pytest.mark.parametrize("dtype", ["float32", "int64", "int8"])
def test_unique(dtype, axis, is_sorted):
    b = Builder()
    outputs = b.Unique(b.input("x", ("a", "b", "c"), dtype), sorted=is_sorted, outputs=4, **axis)
    shapes = (90, 1, 2), (2, 1, 70), (1, 1, 1), (6, 5, 4)
    feeds = [{"x": floats(*shape).round().astype(dtype)} for shape in shapes]
    check_stream(b.model(*outputs, dtypes=[dtype, *["int64"] * 3]), feeds, "portable")


def detections(batch, classes, count):
    random = np.random.default_rng(count)
    corners = random.integers(0, 40, (batch, count, 2))
    # Whole coordinates give overlaps of exactly the threshold, and some boxes are flipped or empty.
    boxes = np.concatenate([corners, corners + random.integers(-2, 12, corners.shape)], 2)
    scores = random.random((batch, classes, count), np.float32).round(2)
    return {"boxes": boxes.astype("float32"), "scores": scores}


@pytest.mark.parametrize("center", [0, 1])
@pytest.mark.parametrize(
    "limits", [(), (5,), (-1, 0.5), (40, 0.5), (2**63 - 1, 0.25, 0.3), (9, "", 0.5), (9, 0.5, 2.0)]
)
def test_non_max_suppression(limits, center):
    b = Builder()
    inputs = b.input("boxes", ("b", "n", 4)), b.input("scores", ("b", "c", "n"))
    selected = b.NonMaxSuppression(*inputs, *limits, center_point_box=center)
    feeds = [detections(*sizes) for sizes in ((2, 3, 50), (1, 80, 600), (1, 1, 1), (1, 2, 0))]
    check_stream(b.model(selected, dtypes=["int64"]), feeds, "portable")


def test_non_max_suppression_with_limits_from_inputs():
    b = Builder()
    inputs = b.input("boxes", (1, 300, 4)), b.input("scores", (1, 2, 300))
    limits = b.input("most", (1,), "int64"), b.input("iou", (1,))
    model = b.model(b.NonMaxSuppression(*inputs, *limits), dtypes=["int64"])
    *feeds, wrong = (
        {**detections(1, 2, 300), "most": np.array([most]), "iou": np.float32([iou])}
        for most, iou in ((3, 0.5), (2**63 - 1, 0.1), (0, 0.5), (-(2**63), 1), (3, 1.5))
    )
    module = check_stream(model, feeds, "portable")
    with pytest.raises(hotshoe.InputError, match=r"iou_threshold is 1\.5, and must be from 0 to 1"):
        module(wrong)
    assert_close(module(feeds[0]), oracle(model, feeds[0]))


def test_top_k_of_a_count_from_data(backend):
    b = Builder()
    x = b.input("x", ("n",))
    count = b.ReduceSum(b.Cast(b.Greater(x, 0.0), to=7))
    model = b.model(*b.TopK(x, count, outputs=2), dtypes=["float32", "int64"])
    check_stream(model, [{"x": x} for x in masks((9,), (2000,))], backend)


def test_top_k_takes_one_count():
    b = Builder()
    values, _ = b.TopK(b.input("x", (3, 4)), [1, 2], outputs=2)
    with pytest.raises(hotshoe.ModelError, match="K has 2 elements, not 1"):
        hotshoe.load(b.model(values))(floats(3, 4))
