"""What XNNPACK's rewrites, weight cache and kernels would get wrong without the plugin's care.

The graphs go to the backend as they are, so that the core's passes cannot hide a case.
"""

import platform

import numpy as np
import pytest

import hotshoe
from hotshoe.cache import Cache
from hotshoe.graph import OPERATORS, Graph, Node, apply, constant
from hotshoe.graph.ops.network import MASKED_ROWS, NAN_ROWS, NO_ROWS
from hotshoe.graph.ops.quantized import Quantization
from hotshoe.plugins.selection import select
from hotshoe.testing.graphs import Runner
from support.backends import require
from support.models import Builder

NAN, INF = np.nan, np.inf


@pytest.fixture(autouse=True)
def _usable():
    require("xnnpack")
    with np.errstate(all="ignore"):
        yield


def f32(values):
    return np.array(values, np.float32)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


def run(build, *arrays, options=None):
    """Runs the nodes that `build` gives on xnnpack alone. Gives those and NumPy's results."""
    graph = Graph([Node("input", (), {}, x.dtype, x.shape, f"x{i}") for i, x in enumerate(arrays)])
    expected = dict(zip(graph.inputs, arrays, strict=True))

    def visit(node):
        if node.constant:
            return node.constant.array()
        if node not in expected:
            operands = [visit(x) for x in node.inputs]
            operands = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in operands]
            result = OPERATORS[node.op].reference(*operands, **node.attrs)
            expected[node] = np.asarray(result).astype(node.dtype)
            graph.add(node, node.op)
        return expected[node]

    graph.outputs = list(build(*graph.inputs))
    wanted = [visit(node) for node in graph.outputs]
    runner = Runner(graph, select(["xnnpack"], {"xnnpack": options or {}}, Cache(None)).backends)
    assert runner.plan.backends == {"xnnpack"}
    return runner(arrays), wanted


def check(build, *arrays, rtol=1e-5, atol=1e-5):
    for result, expected in zip(*run(build, *arrays), strict=True):
        np.testing.assert_allclose(result, expected, rtol=rtol, atol=atol)


# ---- The weight cache ----


def test_transposed_convolutions_share_a_weight_but_not_a_bias():
    b = Builder()
    x, weight = b.input("x", (1, 1, 1, 1)), b._operand(f32([[[[0, 1], [2, 3]]]]))
    model = b.model(*(b.ConvTranspose(x, weight, f32([bias])) for bias in (10, 100)))
    for _ in ("cold", "warm"):
        first, second = hotshoe.load(model, "xnnpack", strict=True)(f32([[[[1]]]]))
        assert first.ravel().tolist() == [10, 11, 12, 13]
        assert second.ravel().tolist() == [100, 101, 102, 103]


@pytest.mark.parametrize("op", ["conv", "conv_transpose"])
@pytest.mark.parametrize("window", [1, 4])
@pytest.mark.parametrize("depth", [1, 2])
def test_layers_share_a_weight_but_not_their_geometry(op, window, depth):
    weight = constant(normal(4, window, window, depth))
    biases = [[], [constant(normal(4, seed=1))]]
    geometries = [{"strides": s} for s in [(1, 1), (2, 2), (1, 2), (2, 1), (4, 2), (2, 4)]]
    geometries += [{"dilations": (2, 1), "strides": (2, 2)}, {"pads": (1, 0, 0, 1)}]

    def layers(*images):
        for x in images:
            for bias in biases:
                for geometry in geometries:
                    yield apply(op, x, weight, *bias, groups=x.shape[3] // depth, **geometry)

    check(layers, *(normal(1, 8, 8, depth * groups) for groups in (1, 2, 4)))


@pytest.mark.parametrize("shape", [(6, 6), (2, 6, 6)])
def test_products_share_a_weight_but_not_its_role(shape):
    weight, bias = constant(normal(*shape, seed=1)), constant(normal(6))

    def products(x):
        yield apply("add", x, weight)
        for flipped in (False, True):
            yield apply("matmul", weight, x, transpose_b=flipped)
            yield apply("matmul", x, weight, transpose_b=flipped)
            yield apply("matmul", x, weight, bias, transpose_b=flipped)

    check(products, normal(2, 6, 6))


def test_quantized_layers_share_integers_but_not_scales():
    random = np.random.default_rng(0)
    weight = constant(random.integers(-60, 60, (4, 1, 1, 8), dtype=np.int8))
    scales = [constant(f32([0.01, 0.02, 0.03, 0.04]) * factor) for factor in (1, 0.5)]
    biases = [constant(np.full(4, value, np.int32)) for value in (0, 3000)]
    types = [Quantization(0.1, 0), Quantization(0.1, 20), Quantization(0.2, 0)]

    def layers(x):
        for first in types:
            for result in (Quantization(0.5, 0), Quantization(1.0, 0), Quantization(0.5, 9)):
                for vectors in [(s, b) for s in scales for b in biases]:
                    yield apply("quantized_conv", x, weight, *vectors, first=first, result=result)

    check(layers, random.integers(-100, 100, (1, 3, 3, 8), dtype=np.int8), atol=1)


def test_dynamic_layers_share_integers_but_not_scales():
    weight = constant(np.eye(8, dtype=np.int8))

    def layers(x):
        for scale in (1, 3):
            for bias in (0, 100):
                vectors = f32(np.full((8, 1), scale)), f32(np.full(8, bias))
                yield apply("dynamic_matmul", x, weight, *map(constant, vectors))

    check(layers, f32([[0, 255, 1, 2, 3, 4, 5, 6]]), atol=1e-3)


# ---- Rewrites ----


def test_a_transpose_that_is_both_operands_of_a_product():
    def square(x):
        swapped = apply("transpose", x, order=(1, 0, 2))
        yield apply("matmul", swapped, swapped)

    (result,), (expected,) = run(square, f32(np.arange(8).reshape(2, 2, 2)))
    assert result.ravel()[:4].tolist() == [4, 5, 20, 29]
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("is_integer", [False, True])
@pytest.mark.parametrize("side", [1, -1])
def test_a_quantized_chain_whose_constant_raises_the_rank(is_integer, side):
    half = Quantization(0.5, 0)

    def chain(x):
        if is_integer:
            operands = [x, constant(np.full((1, 1, 1), 4, np.int8))][::side]
            types = {"first": half, "second": half, "result": half}
            doubled = apply("quantized_mul", *operands, **types, bounds=(0.0, 50.0))
        else:
            operands = [apply("dequantize", x, first=half), constant(f32([[[2]]]))][::side]
            doubled = apply("quantize", apply("mul", *operands), result=half)
        yield apply("concat", doubled, doubled, axis=1)

    (result,), _ = run(chain, np.array([[1, 2], [3, 4]], np.int8))
    assert result.shape == (1, 4, 2)
    assert result.ravel().tolist() == [2, 4, 6, 8, 2, 4, 6, 8]


@pytest.mark.parametrize("kind", ["float", "scalar", "input"])
def test_quantized_chains_of_every_length(kind):
    """XNNPACK's look-up table fusion corrupts the heap for a chain of ten nodes."""
    unit = Quantization(1.0, 0)
    types = {"first": unit, "second": unit, "result": unit}

    def chain(x, length):
        y = apply("dequantize", x, first=unit)
        for _ in range(length if kind == "float" else length % 2):
            y = apply("add", y, constant(f32(1)))
        y = apply("quantize", y, result=unit)
        for _ in range(0 if kind == "float" else length // 2):
            other = x if kind == "input" else constant(np.int8(1))
            y = apply("quantized_add", y, other, **types, bounds=(-100.0, 100.0))
        return y

    check(lambda x: [chain(x, n) for n in range(24)], np.arange(-9, 9, dtype=np.int8), atol=0)


@pytest.mark.parametrize("op", ["max", "min"])
def test_arithmetic_is_not_taken_for_a_constant(op):
    """XNNPACK would make these clamps to 0 or 1, and drop the operand's NaN and its shape."""

    def extremes(x, y):
        zero = constant(f32(0))
        for inner in (("sub", x, x), ("div", x, x), ("mul", x, zero), ("div", zero, x)):
            yield apply(op, y, apply(*inner))

    check(extremes, f32([[NAN, INF, 0, 2]] * 2), f32([[-3], [3]]))
    check(extremes, f32([[NAN, INF, 0, 2]] * 2), f32([[0.5]]))


def test_a_value_that_is_an_output_is_not_fused_away():
    def chain(x):
        yield (padded := apply("pad", x, constant(f32(0)), before=(0, 1, 0, 0), after=(0, 0, 2, 0)))
        yield (layer := apply("conv", padded, constant(normal(3, 2, 2, 3))))
        yield (clamped := apply("clamp", layer, bounds=(0.0, 1.0)))
        yield (flat := apply("reshape", apply("clamp", clamped, bounds=(2.0, 3.0)), shape=(60,)))
        yield apply("reshape", flat, shape=(6, 10))

    check(chain, normal(1, 4, 4, 3))


@pytest.mark.parametrize("fill", [0, 1])
@pytest.mark.parametrize("groups", [1, 3])
def test_padding_before_a_convolution(fill, groups):
    def layer(x):
        padded = apply("pad", x, constant(f32(fill)), before=(0, 1, 0, 0), after=(0, 0, 2, 0))
        weight = constant(normal(3, 3, 2, 3 // groups))
        yield apply("conv", padded, weight, groups=groups, strides=(2, 1), pads=(0, 1, 1, 0))

    check(layer, normal(2, 5, 4, 3))


def test_a_product_with_a_dequantized_operand():
    def product(x, integers):
        yield apply("matmul", x, apply("dequantize", integers, first=Quantization(2.0**-7, 0)))

    check(product, f32([[[NAN, 1], [1e38, 1e38], [1, 2]]]), np.full((1, 2, 3), 64, np.int8))


# ---- Special values ----


def test_exp_log_sin_and_cos_over_the_whole_range():
    x = f32([NAN, INF, 1e10, 1.7e9, 88.7, 1e-40, 3.4e38] * 1300)
    b = Builder()
    name = b.input("x", x.shape)
    results = hotshoe.load(
        b.model(b.Log(name), b.Cos(name), b.Sin(name), b.Exp(name)), "xnnpack", strict=True
    )(x)
    for result, function in zip(results, (np.log, np.cos, np.sin, np.exp), strict=True):
        np.testing.assert_allclose(result, f32(function(x.astype(np.float64))), rtol=1e-6)


def test_functions_of_the_c_library_between_subgraphs():
    x = f32([0.5, 2, 7])
    b = Builder()
    scaled = b.Mul(b.input("x", x.shape), f32(3))
    waves = b.Add(b.Neg(b.Sin(scaled)), b.Abs(b.Cos(scaled)))
    module = hotshoe.load(b.model(b.Add(b.Log(b.Exp(waves)), scaled)), "xnnpack", strict=True)
    np.testing.assert_allclose(module(x)[0], abs(np.cos(3 * x)) - np.sin(3 * x) + 3 * x, 1e-6)


def test_subnormal_numbers_count_on_every_thread():
    x = np.full((600, 600), 1e-40, np.float32)
    check(lambda x: [apply("div", x, x), apply("ceil", x), apply("sqrt", x)], x, atol=0)


@pytest.mark.parametrize("bounds", [(-INF, INF), (0.0, 6.0)])
def test_a_convolution_with_one_factor_for_each_channel(bounds):
    operands = constant(f32([2, 3, 4]).reshape(3, 1, 1, 1)), constant(f32([1, 1, 1]))
    x = f32([[[[NAN, INF, 1], [1, -INF, NAN]]]])
    check(lambda x: [apply("conv", x, *operands, groups=3, bounds=bounds)], x)


@pytest.mark.parametrize("follows_relu", [False, True])
@pytest.mark.parametrize(
    "geometry",
    [
        {"window": (3, 3), "strides": (2, 2), "pads": (1, 1, 1, 1)},
        {"window": (1, 2)},
        {"window": (7, 5), "strides": (3, 2), "pads": (2, 1, 0, 3)},
        {"window": (17, 19)},
        {"window": (2, 3), "dilations": (2, 2)},
    ],
)
def test_max_pool_keeps_nan_and_infinities(geometry, follows_relu):
    x = normal(2, 17, 19, 5)
    x[0, 3, 4, 1], x[0, 16, 18, 4], x[1, 5, 5], x[1, 5, 6] = NAN, NAN, INF, -INF

    def pool(x):
        x = apply("clamp", x, bounds=(0.0, INF)) if follows_relu else x
        yield apply("max_pool", x, **geometry)

    check(pool, x, rtol=0, atol=0)


@pytest.mark.parametrize("value", [NAN, INF, -INF, 3e38, -3e38])
@pytest.mark.parametrize("bounds", [(-INF, INF), (0.0, INF)])
def test_winograd_gives_the_result_or_nan(value, bounds):
    x, weight = normal(4, 12, 12, 48), constant(normal(48, 3, 3, 48) / 6)
    for image in range(4):  # Each row of a tile has other factors.
        x[image, 4 + image, 5, 7] = value
    (result,), (expected,) = run(
        lambda x: [apply("conv", x, weight, pads=(1, 1, 1, 1), bounds=bounds)], x
    )
    spread = np.isnan(result) & ~np.isnan(expected)
    assert not spread.any() if np.isfinite(value) else not spread[:, :, [3, 7]].any()
    tolerance = 5e-6 * np.abs(expected[np.isfinite(expected)]).max()
    np.testing.assert_allclose(result[~spread], expected[~spread], atol=tolerance)


def test_layer_norm_of_rows_whose_squares_leave_the_range():
    x = normal(1, 40) * f32([[1e-30], [1e-20], [1], [1e19], [1e30]])
    check(lambda x: [apply("layer_norm", x, epsilon=0.0)], x)


@pytest.mark.parametrize("zero_rows", [NO_ROWS, MASKED_ROWS, NAN_ROWS])
@pytest.mark.parametrize("fill", [-INF, -3e38, 0.0])
@pytest.mark.parametrize("key", [NAN, -NAN, INF, -INF, 1e38])
def test_a_mask_selects_among_special_scores(key, fill, zero_rows):
    q, k, v = np.abs(normal(2, 5, 3)) + 4, normal(2, 4, 3, seed=1), normal(2, 4, 6, seed=2)
    k[0, 1] = key
    keep = np.array([[1, 0, 1, 1], [0, 0, 0, 0], [1, 1, 1, 1], [0, 1, 0, 0], [1, 0, 0, 0]], bool)
    if np.isfinite(key):  # A kept score would overflow only in float32.
        keep[:, 1] = False
    attrs = {"scale": 0.5, "fill": fill, "zero_rows": zero_rows}
    bias = f32([[0, 1, -INF, 2]])
    check(lambda *x: [apply("masked_attention", *x, **attrs)], q, k, v, keep, bias)


def test_a_mean_over_a_large_image_keeps_its_digits():
    x = np.full((1, 300, 400, 8), 0.1, np.float32)
    (result,), _ = run(lambda x: [apply("reduce_mean", x, axes=(1, 2))], x)
    np.testing.assert_allclose(result, 0.1, rtol=1e-5)


def test_a_scale_above_one_does_not_overflow_the_queries():
    q, k, v = f32([[[3e38, 1]]]), f32([[[2e-38, 1], [0, 2]]]), f32([[[1], [5]]])
    check(lambda *x: [apply("attention", *x, scale=3.0)], q, k, v)


@pytest.mark.parametrize("bounds", [(-INF, INF), (0.0, 6.0)])
def test_a_dynamically_quantized_row_that_is_not_finite_gives_nan(bounds):
    operands = np.ones((3, 2), np.int8), f32(np.ones((3, 1))), f32(np.zeros(3))
    x = f32([[NAN, 1], [1, INF], [-INF, 1], [0, 2]])
    (result,), _ = run(
        lambda x: [apply("dynamic_matmul", x, *map(constant, operands), bounds=bounds)], x
    )
    np.testing.assert_allclose(result[:, 0], [NAN, NAN, NAN, 2], rtol=1e-6)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="Arm's conversion gives the zero point")
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_nan_is_quantized_to_the_lowest_integer(dtype):
    attrs = {"result": Quantization(0.5, 3), "dtype": np.dtype(dtype)}
    check(lambda x: [apply("quantize", x, **attrs)], f32([NAN, -NAN, INF, -INF, 1e30, 1] * 23))
