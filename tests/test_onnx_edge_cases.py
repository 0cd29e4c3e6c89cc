"""Attributes that are negative, empty or absent, older opsets, sizes 0 and 1, and exact ties."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

import hotshoe
from hotshoe.graph.folding import fold_deeply
from hotshoe.readers.composites.resize import COORDINATES, ROUNDINGS, Ratio, Sampling, resized
from support.models import Builder, floats, oracle
from support.one_node import OneNode

f32 = np.float32
HALF = Fraction(1, 2)
INTEGERS = np.int32([[[1, 2], [0, 1]], [[2, 3], [1, 2]]])

AS_IN_ONNX_RUNTIME = {
    "tie of 14 to 19": lambda: OneNode("Resize", floats(14), None, None, [19]),
    "resize with empty axes": lambda: OneNode("Resize", floats(2), None, f32([2]), axes=[]),
    "resize to nothing": lambda: OneNode("Resize", floats(2, 3), None, f32([1, 0.25])),
    "signal of rank 2": lambda: OneNode("STFT", floats(2, 9), 2, floats(4, seed=1)),
    "signal without a window": lambda: OneNode("STFT", floats(2, 9), 3, None, 4, onesided=0),
    "mean of integers": lambda: OneNode("ReduceMean", INTEGERS, [0, 2]),
    "norm of integers": lambda: OneNode("ReduceL2", np.int32([[3, 4], [20, 21]]), [1]),
    "repeated axes": lambda: OneNode("ReduceSum", floats(2, 3), [1, -1]),
    "empty hardmax": lambda: OneNode("Hardmax", floats(2, 0)),
    "crossed bounds": lambda: OneNode("Clip", floats(5), f32(1), f32(-1)),
    "old default bounds": lambda: OneNode("Clip", f32([np.inf, -3]), opset=9, min=-1.0),
    "no padded axes": lambda: OneNode("Pad", floats(2), np.int64([]), None, np.int64([])),
    "normalized vector": lambda: OneNode(
        "BatchNormalization", floats(3), *f32([[2], [1], [3], [4]])
    ),
    "empty sequence": lambda: OneNode(
        "GRU",
        *(floats(2, 2, 3), floats(1, 6, 3), floats(1, 6, 2), None),
        *(np.int32([0, 2]), floats(1, 2, 2)),
        hidden_size=2,
        types=["float32"] * 2,
    ),
}


@pytest.mark.parametrize("name", AS_IN_ONNX_RUNTIME)
def test_as_in_onnx_runtime(name, backend):
    AS_IN_ONNX_RUNTIME[name]().check(backend, atol=1e-6)


def test_as_the_specification_says(backend):
    x = floats(2, 3)
    OneNode("Transpose", x, perm=[]).check(backend, x.T)
    OneNode("Trilu", x, 2**63 - 1, upper=0).check(backend, x)
    OneNode("Clip", x, opset=9, min=1.0, max=-1.0).check(backend, -np.ones_like(x))
    OneNode("MeanVarianceNormalization", x, axes=[]).check(backend, (x - x.mean()) / x.std())
    OneNode("GlobalLpPool", floats(1, 2, 0)).check(backend, np.zeros((1, 2, 1)))
    OneNode("Gemm", *np.int32([[[3]], [[1]], [[1]]]), alpha=0.5, beta=0.5).check(backend, [[2]])
    OneNode("Dropout", x, opset=9, types=["float32"] * 2).check(backend, x, np.ones_like(x))
    # Without a window or a length, the whole signal is one frame.
    OneNode("STFT", f32([[[1], [2]]]), 1).check(backend, [[[[3, 0], [-1, 0]]]], atol=1e-6)


def test_concat_skips_an_empty_part_of_other_sizes(backend):
    b = Builder()
    model = b.model(b.Concat(b.input("past", ("a", "b")), floats(2, 3), axis=1))
    module = hotshoe.load(model, [backend])
    for feed in ({"past": floats(0, 0)}, {"past": floats(2, 1)}):
        np.testing.assert_array_equal(module(feed)[0], oracle(model, feed)[0], strict=True)
    with pytest.raises(hotshoe.InputError, match="cannot join"):
        module(floats(1, 1))


@pytest.mark.parametrize(("dtype", "count"), [("float64", 1), ("float64", 2), ("float32", 3)])
def test_transposed_convolutions_that_have_no_kernel(dtype, count, backend):
    x, weight = floats(2, 4, *[1, 3, 2][:count]), floats(4, 3, *[3, 2, 1][:count], seed=1)
    geometry = {"strides": [3, 2, 1], "dilations": [2, 1, 1], "output_padding": [2, 1, 0]}
    geometry = {name: values[:count] for name, values in geometry.items()}
    geometry.update(group=2, pads=[3, 0, 1][:count] + [1, 2, 0][:count])
    operands = (x, weight, floats(6))
    node = OneNode("ConvTranspose", *operands, **geometry)
    wide = OneNode("ConvTranspose", *(x.astype(dtype) for x in operands), **geometry)
    wide.check(backend, *oracle(node.model, node.feed), atol=1e-5)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("MaxPool", {}),
        ("AveragePool", {}),
        ("AveragePool", {"count_include_pad": 1}),
        ("LpPool", {}),
    ],
)
def test_pooling_in_float64(op, attributes, backend):
    x = floats(2, 2, 6, 7)
    geometry = {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 1, 1], "ceil_mode": 1}
    node, wide = (OneNode(op, x.astype(t), **geometry, **attributes) for t in (f32, np.float64))
    wide.check(backend, *oracle(node.model, node.feed), atol=1e-6)


def test_an_output_has_the_type_of_another_input_than_the_first(backend):
    node = OneNode("RMSNormalization", np.float16([2, 2]), f32([1, 3]), opset=23, types=["float32"])
    node.check(backend, [1, 3])


EXACT_COORDINATES = {
    "half_pixel": lambda i, old, new: (i + HALF) * old / new - HALF,
    "half_pixel_symmetric": lambda i, old, new: (i + HALF) * old / new - HALF,
    "pytorch_half_pixel": lambda i, old, new: (i + HALF) * old / new - HALF if new > 1 else 0,
    "align_corners": lambda i, old, new: Fraction(i * (old - 1), max(new - 1, 1)),
    "asymmetric": lambda i, old, new: Fraction(i * old, new),
    "tf_half_pixel_for_nn": lambda i, old, new: (i + HALF) * old / new,
}
EXACT_ROUNDINGS = {
    "round_prefer_floor": lambda place: math.ceil(place - HALF),
    "round_prefer_ceil": lambda place: math.floor(place + HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}


def nearest_indices(old, scale, new, coordinates, rounding):
    x = hotshoe.graph.constant(np.arange(old))
    result = resized(x, 0, scale, new, Sampling("nearest", coordinates, rounding))
    return fold_deeply(result).constant.array().tolist()


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("coordinates", COORDINATES)
def test_nearest_resize_to_a_size_is_exact(coordinates, rounding):
    locate, rounded = EXACT_COORDINATES[coordinates], EXACT_ROUNDINGS[rounding]
    for old, new in itertools.product((1, 2, 6, 14, 20, 26, 300), (1, 3, 7, 11, 19, 22, 41, 110)):
        expected = [min(max(rounded(locate(i, old, new)), 0), old - 1) for i in range(new)]
        assert nearest_indices(old, Ratio(new, old), new, coordinates, rounding) == expected


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("coordinates", sorted({*COORDINATES} - {"half_pixel_symmetric"}))
def test_nearest_resize_by_a_scale_is_as_in_onnx_runtime(coordinates, rounding):
    b, feed = Builder(), {f"x{old}": np.arange(old, dtype=f32) for old in (7, 10, 14, 45, 300)}
    inputs = [b.input(name, x.shape) for name, x in feed.items()]
    cases = list(itertools.product(inputs, f32([0.3, 0.6, 0.7, 2 / 3, 1.2, 19 / 14, 1.5, 2.4])))
    modes = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    model = b.model(*[b.Resize(x, "", f32([scale]), **modes) for x, scale in cases])
    results = hotshoe.load(model, ["portable"], threads=1)(feed)
    for case, result, expected in zip(cases, results, oracle(model, feed), strict=True):
        assert result.tolist() == expected.tolist(), case


@pytest.mark.parametrize(("opset", "expected"), [(23, 5), (24, 0)])
@pytest.mark.parametrize("mask", [np.array([[True]]), f32([0])], ids=["bool", "float"])
def test_a_short_mask_broadcasts_before_opset_24(opset, expected, mask, backend):
    q, k, v = (f32(x).reshape(1, 1, -1, 1) for x in (1, [1, 1], [0, 10]))
    OneNode("Attention", q, k, v, mask, opset=opset, fed=4).check(backend, [[[[expected]]]])


@pytest.mark.parametrize("fed", [0, 1, 3])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32"])
def test_dequantizing_along_an_axis_without_a_zero_point(dtype, fed, backend):
    x, scales = np.array([1, 2], dtype), f32([0.5, 2])
    node = OneNode("DequantizeLinear", x, scales, axis=0, fed=fed, types=["float32"])
    node.check(backend, [0.5, 4])
    node = OneNode("DequantizeLinear", x[None, :0], scales[:0], fed=fed, types=["float32"])
    node.check(backend, np.zeros((1, 0)))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,ij->i", [(2, 3), (2, 1)]),
        ("ij,ij->", [(1, 3), (2, 1)]),
        ("ij,jk", [(2, 1), (3, 4)]),
        ("...j,...j,j->...", [(2, 1, 1), (4, 3), (1,)]),
        ("ij,ij->j", [(0, 3), (1, 1)]),
    ],
)
def test_einsum_broadcasts_axes_that_it_sums_over(equation, shapes, backend):
    operands = [floats(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    node = OneNode("Einsum", *operands, fed=2, equation=equation)
    node.check(backend, np.einsum(equation, *operands), atol=1e-6)
