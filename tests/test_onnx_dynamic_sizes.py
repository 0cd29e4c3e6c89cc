"""Converters leave sizes symbolic, so that one graph serves them all, and check those from data."""

import itertools
import math

import numpy as np
import pytest

import hotshoe
from hotshoe.graph.bindings import Bindings
from hotshoe.graph.sizes import SizeTable, value_of
from hotshoe.passes import PassManager, pipeline
from hotshoe.readers import parse
from hotshoe.readers.composites.resize import scaled_size
from support.models import Builder, assert_close, floats, oracle

f32 = np.float32
SHAPES = [(2, 3, 11, 14), (3, 3, 12, 19), (2, 3, 17, 25), (4, 3, 22, 31)]


def size(b, x, axis):
    return b.Gather(b.Shape(x), axis)


def sizes(b, *parts):
    return b.Concat(*(b.Reshape(part, [1]) for part in parts), axis=0)


def to_scale(*scales, **attributes):
    return lambda b, x: b.Resize(x, "", f32([1, 1, *scales]), **attributes)


def to_size(**attributes):
    def build(b, x):
        wanted = sizes(b, b.Add(size(b, x, 3), 2), b.Sub(size(b, x, 2), 3))
        return b.Resize(x, "", "", wanted, axes=[2, 3], **attributes)

    return build


def signal(b, x):
    return b.Reshape(x, [0, -1, 1])


def grid(b, x):
    return b.AffineGrid(b.Slice(b.Gather(x, 0, axis=1), [0, 0], [2, 3], [1, 2]), b.Shape(x))


ASYMMETRIC = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
CORNERS = {"coordinate_transformation_mode": "align_corners"}
POOL = {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}
CASES = {
    "nearest-whole": to_scale(2, 8, **ASYMMETRIC),
    "nearest-half-pixel": to_scale(3, 2),
    "nearest-fractions": to_scale(1.5, 1 / 3, **ASYMMETRIC),
    "nearest-to-a-size": lambda b, x: b.Resize(x, "", "", [37, 41], axes=[2, 3], **ASYMMETRIC),
    "linear-whole": to_scale(2, 300, mode="linear"),
    "linear-and-back": lambda b, x: to_scale(1, 1 / 300, mode="linear")(b, to_scale(1, 300)(b, x)),
    "linear-to-sizes": to_size(mode="linear", **CORNERS),
    "cubic-to-sizes": to_size(mode="cubic", exclude_outside=1),
    "antialias": to_scale(0.5, 0.25, mode="linear", antialias=1),
    "range": lambda b, x: b.Cast(b.Range(1, size(b, x, 3), 3), to=1),
    "float-range": lambda b, x: b.Range(0.0, b.Cast(size(b, x, 3), to=1), 1.0),
    "slice": lambda b, x: b.Slice(x, [1, -2], [-1, -(2**63)], [2, 3], [2, -3]),
    "reflect": lambda b, x: b.Pad(x, sizes(b, 2, size(b, x, 0)), "", [3], mode="reflect"),
    "crop": lambda b, x: b.Pad(x, [-1, 2], "", [2]),
    "expand": lambda b, x: b.Expand(b.ReduceSum(x, [2]), b.Shape(x)),
    "tile": lambda b, x: b.Tile(x, sizes(b, 1, 2, size(b, x, 0), 1)),
    "filled": lambda b, x: b.Add(b.ConstantOfShape(b.Shape(x)), x),
    "cumsum": lambda b, x: b.CumSum(x, 3, exclusive=1, reverse=1),
    "stft": lambda b, x: b.STFT(signal(b, x), 5, b.HannWindow(20)),
    "dft": lambda b, x: b.DFT(b.Unsqueeze(x, [4]), onesided=1),
    "window": lambda b, x: b.Mul(x, b.HammingWindow(size(b, x, 3))),
    "split": lambda b, x: b.Split(x, axis=3, num_outputs=2, outputs=2)[1],
    "transposed": lambda b, x: b.ConvTranspose(x, b.weight(3, 2, 3, 3), strides=[2, 2]),
    "same": lambda b, x: b.Conv(x, b.weight(2, 3, 3, 3), strides=[2, 2], auto_pad="SAME_UPPER"),
    "max-pool": lambda b, x: b.MaxPool(x, **POOL),
    "average-pool": lambda b, x: b.AveragePool(x, pads=[1] * 4, count_include_pad=1, **POOL),
    "one-hot": lambda b, x: b.OneHot(b.Cast(x, to=7), size(b, x, 3), f32([0, 1])),
    "trilu": lambda b, x: b.Trilu(x, size(b, x, 0)),
    "top-k": lambda b, x: b.TopK(x, sizes(b, size(b, x, 0)), outputs=2)[0],
    "diagonal": lambda b, x: b.Einsum(
        b.MatMul(x, b.Transpose(x, perm=[0, 1, 3, 2])), equation="abii->abi"
    ),
    "grid": lambda b, x: b.GridSample(x, grid(b, x), padding_mode="reflection"),
}


@pytest.mark.parametrize("case", CASES)
def test_one_graph_serves_every_size(case):
    b = Builder()
    model = b.model(CASES[case](b, b.input("x", ("n", 3, "h", "w"))))
    parsed = parse(memoryview(model))
    bindings = Bindings(parsed.signatures["forward"].inputs, SHAPES[:1], None)
    PassManager(pipeline()).run(parsed.build("forward", bindings, {}, b""))
    module = hotshoe.load(model, ["portable"], threads=1)
    for shape in SHAPES:
        assert bindings.values([shape], None), (shape, bindings.sizes.guards())
        feed = {"x": floats(*shape)}
        assert_close(module(feed), oracle(model, feed))


@pytest.mark.parametrize(
    "scale", f32([1 / 300, 1 / 3, 0.1, 0.7, 0.9, 1.3, 2 / 7, math.pi, 1.5, 300])
)
def test_a_symbolic_size_is_scaled_as_float32_scales_it(scale):
    table, graphs = None, 0
    for old in itertools.chain(range(1, 3000), range(21000, 50000, 2100)):
        if not table or not (values := table.evaluate([old])):
            table, graphs = SizeTable(), graphs + 1
            new, values = scaled_size(table.symbol(old), float(scale)), table.evaluate([old])
        assert value_of(new, values) == math.floor(scale * f32(old)), old
    assert graphs <= 18


def from_data(b, dtype="int64"):
    """Its value is the sum of an input that is too large to count as sizes."""
    total = b.ReduceSum(b.input("data", (100,), "float64"))
    return b.Cast(total, to={"int64": 7, "float32": 1}[dtype])


FROM_DATA = {
    "Range": lambda b, x: b.Cast(b.Range(0, b.Squeeze(from_data(b)), 2), to=1),
    "Range of floats": lambda b, x: b.Range(0.25, b.Squeeze(from_data(b, "float32")), 0.75),
    "Slice": lambda b, x: b.Slice(x, [0], from_data(b), [1]),
    "Reshape": lambda b, x: b.Reshape(x, b.Concat(from_data(b), [-1], axis=0)),
    "Expand": lambda b, x: b.Expand(x, b.Concat(from_data(b), [1, 1], axis=0)),
    "Tile": lambda b, x: b.Tile(x, b.Concat([1], from_data(b), axis=0)),
    "ConstantOfShape": lambda b, x: b.ConstantOfShape(from_data(b)),
    "Pad": lambda b, x: b.Pad(x, b.Concat([1], from_data(b), axis=0), "", [1], mode="edge"),
    "Resize": lambda b, x: b.Resize(
        x, "", "", b.Concat([2], b.Add(from_data(b), 1), axis=0), mode="linear"
    ),
    "Resize by scales": lambda b, x: b.Resize(
        x, "", b.Concat(f32([1]), b.Div(b.Add(from_data(b, "float32"), 1.0), 3.0), axis=0)
    ),
}
CLAMPING = {"Slice": (-50, 2**50), "Range": (-50,), "Range of floats": (-50,)}


@pytest.mark.parametrize("case", FROM_DATA)
def test_sizes_from_data_are_checked(case, backend):
    b = Builder()
    model = b.model(b.Sin(FROM_DATA[case](b, b.input("x", (2, 12)))))
    module = hotshoe.load(model, [backend], threads=1)
    for value in (3, 4, 0, 1, -50, 2**50, 6):
        feed = {"x": floats(2, 12), "data": np.eye(100)[0] * value}
        feed = {spec.name: feed[spec.name] for spec in module.inputs}
        if value in (-50, 2**50) and value not in CLAMPING.get(case, ()):
            with pytest.raises(hotshoe.HotshoeError, match=r"negative|memory|cannot|not positive"):
                module(feed)
        else:
            assert_close(module(feed), oracle(model, feed))


@pytest.mark.parametrize("limits", [(0, np.nan, 1), (0, np.inf, 1), (0, 1, 0), (0, 1e30, 1)])
def test_a_range_without_end(limits):
    b = Builder()
    module = hotshoe.load(b.model(b.Range(*(b.input(name, ()) for name in "abc"))), ["portable"])
    with pytest.raises(hotshoe.HotshoeError, match="its delta is 0, or"):
        module(*f32(limits))
    assert module(*f32([0, 1, 0.5]))[0].tolist() == [0, 0.5]


@pytest.mark.parametrize(
    ("name", "operands"), [("scales", [np.float32([2, 2])]), ("sizes", ["", [2, 4]])]
)
def test_resize_takes_a_number_for_each_axis(name, operands):
    b = Builder()
    model = b.model(b.Resize(b.input("x", (1, 1, 3, 3)), "", *operands))
    with pytest.raises(hotshoe.ModelError, match=f"2 {name} do not fit 4 axes"):
        hotshoe.load(model)(floats(1, 1, 3, 3))
