"""The pieces that graphs are made of: single operators, and the patterns that passes look for.

A motif takes a sketch and a float32 value, and gives a value. One that does not suit the value
raises ValueError, and another is drawn. A pattern is sometimes slightly off, so that a pass that
matches too much is found out.
"""

import math

import numpy as np
from onnx import TensorProto

from support.search.semantics import require

MOTIFS = {}
"""By family, each motif with its weight. A graph draws from a few families."""


def motif(families=MOTIFS, /, **weights):
    def register(function):
        for family, weight in weights.items():
            families.setdefault(family, {})[function] = weight
        return function

    return register


def _either_order(g, op, a, b):
    return g.add(op, *g.pick((a, b), (b, a)))


def _scalar(g, number):
    """Sometimes with axes, which may raise the rank of a result."""
    return np.full([1] * g.pick(0, 0, 0, 0, 1, 3, 5), number, np.float32)


def _nearly(g, number):
    return _scalar(g, number * 1.01 if g.chance(0.04) else number)


def with_rank(g, x, *ranks):
    """`x` if it has one of these ranks, or else `x` reshaped, or a new input."""
    if x.rank in ranks:
        return x
    rank = g.pick(*ranks)
    if g.chance(0.5):
        return g.input(g.floats(g.sizes(rank)))
    if x.rank < rank:
        return g.Unsqueeze(x, sorted(g.random.sample(range(rank), rank - x.rank)))
    return g.Reshape(x, [*[0] * (rank - 1), -1])


# Elementwise operators

_FUNCTIONS = (
    *("Neg", "Abs", "Floor", "Ceil", "Round", "Sign", "Sqrt", "Exp", "Log", "Sin", "Cos", "Erf"),
    *("Atan", "Asin", "Acos", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh", "Reciprocal", "Identity"),
    *("Tanh", "Sigmoid", "Softplus", "Softsign", "Elu", "Selu", "HardSigmoid", "HardSwish", "Mish"),
)


@motif(elementwise=8, tensors=1)
def function(g, x):
    x = g.input(g.extremes(x.shape)) if g.chance(0.2) else x
    return g.add(g.pick(*_FUNCTIONS), x)


@motif(elementwise=2, images=3, transformers=2, quantized=1)
def activation(g, x):
    low, high = g.pick((0.0, 6.0), (-1.0, 0.5), (0.5, 1.0), (None, 0.0), (1.0, -1.0), (0.0, np.inf))
    return g.pick(
        lambda: g.Relu(x),
        lambda: g.Relu(x),
        lambda: g.Clip(x, low, high),
        lambda: g.Clip(x, low, high),
        lambda: g.LeakyRelu(x, alpha=g.pick(0.125, 2.0, -0.5)),
        lambda: g.PRelu(x, g.weight(g.broadcastable(x.shape, may_grow=False))),
        lambda: g.Gelu(x, approximate=g.pick("none", "tanh")),
        lambda: g.Mul(x, g.Sigmoid(x)),
        lambda: g.add(g.pick("Tanh", "HardSwish", "Elu"), x),
    )()


@motif(elementwise=4, tensors=3, images=2, transformers=2)
def arithmetic(g, x):
    other = x if g.chance(0.15) else g.tensor(g.pick(x.shape, g.broadcastable(x.shape)))
    return _either_order(
        g, g.pick("Add", "Add", "Sub", "Mul", "Mul", "Div", "Max", "Min"), x, other
    )


@motif(elementwise=2, tensors=1, images=1, transformers=1)
def neutral_constant(g, x):
    number = g.pick(0.0, 0.0, -0.0, 1.0, 1.0, -1.0, 2.0)
    other = g.pick(_scalar(g, number), np.full(g.broadcastable(x.shape), number, np.float32))
    return _either_order(g, g.pick("Add", "Sub", "Mul", "Div"), x, other)


@motif(elementwise=1)
def power(g, x):
    if g.chance(0.2):
        return g.Pow(_scalar(g, g.pick(0.5, 2.0, 10.0)), x)
    return g.Pow(x, _scalar(g, g.pick(0.0, 0.5, 1.0, 2.0, 3.0, -1.0, -0.5, 1.5)))


def _condition(g, x):
    if g.chance(0.2):
        return g.add(g.pick("IsNaN", "IsInf"), x)
    if g.chance(0.3):
        return g.leaf(g.integers(g.broadcastable(x.shape), bool, 0, 1))
    op = g.pick("Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal")
    return g.add(op, x, g.tensor(g.broadcastable(x.shape)))


@motif(elementwise=2, tensors=2)
def mask(g, x):
    test = _condition(g, x)
    if g.chance(0.3):
        test = g.add(g.pick("And", "Or", "Xor"), g.Not(test), _condition(g, x))
    if g.chance(0.2):
        return g.Mul(x, g.Cast(test, to=TensorProto.FLOAT))
    other = g.pick(g.tensor(g.broadcastable(x.shape)), _scalar(g, g.pick(0.0, -np.inf)))
    return g.Where(test, *g.pick((x, other), (other, x)))


@motif(elementwise=1)
def integer_arithmetic(g, x):
    integers = g.Cast(x, to=g.pick(TensorProto.INT32, TensorProto.INT64))
    require(integers.bounds.magnitude < 1000)
    other = g.leaf(g.integers(g.broadcastable(x.shape), integers.dtype, -3, 3))
    op = g.pick("Add", "Sub", "Mul", "Div", "Max", "Min")
    return g.Cast(g.add(op, integers, other), to=TensorProto.FLOAT)


# Movement and reductions


@motif(tensors=4, images=1, transformers=2, quantized=1)
def transpose(g, x):
    require(x.rank > 1)
    return g.Transpose(x, perm=g.random.sample(range(x.rank), x.rank))


@motif(tensors=3, images=1, transformers=1, quantized=1)
def reshape(g, x):
    shuffled = g.random.sample([*x.shape, 1], x.rank + 1)
    return g.pick(
        lambda: g.Unsqueeze(x, [g.axis(x, 1)]),
        lambda: g.Squeeze(x, [x.shape.index(1)]),
        lambda: g.Flatten(x, axis=g.axis(x)),
        lambda: g.Reshape(x, shuffled, allowzero=1),
        lambda: g.Reshape(x, [*[0] * (g.axis(x) % x.rank), -1]),
        lambda: g.Reshape(activation(g, g.Flatten(x, axis=g.axis(x))), g.Shape(x), allowzero=1),
    )()


@motif(tensors=1)
def expand(g, x):
    require(x.rank)
    if g.chance(0.3):
        return g.Tile(x, [g.pick(1, 1, 2) for _ in x.shape])
    shape = g.broadcastable(x.shape) or [1]
    return g.Expand(x, g.pick(shape, g.Shape(g.tensor(shape))))


@motif(tensors=3, images=1, transformers=2, quantized=1)
def take(g, x):
    size = x.shape[axis := g.axis(x)]
    if size and g.chance(0.3):
        indices = g.integers(g.sizes(g.pick(0, 0, 1, 2)), np.int64, -size, size - 1)
        return g.Gather(x, g.leaf(indices), axis=axis)
    if size > 1 and g.chance(0.2):
        first = g.random.randrange(1, size)
        return g.pick(*g.Split(x, [first, size - first], axis=axis, outputs=2))
    cuts = (0, 1, 1), (-1, 99, 1), (1, 99, 1), (0, -1, 1), (0, 99, 2), (-1, -99, -1), (0, 99, 1)
    start, end, stride = g.pick(*cuts)
    return g.Slice(x, [start], [end], [axis], [stride])


@motif(tensors=2, images=1, quantized=1)
def concat(g, x):
    axis, shape = g.axis(x), x.shape
    shape[axis] = g.pick(shape[axis], g.size())
    parts = [x, *(g.pick(x, g.tensor(shape)) for _ in range(g.pick(0, 1, 1, 1, 2, 5)))]
    return g.Concat(*g.random.sample(parts, len(parts)), axis=axis)


@motif(tensors=1, images=1, quantized=1)
def pad(g, x):
    require(x.rank)
    first = g.pick(0, 2)
    pads = [g.pick(0, 1, 1, 2) * (axis >= first) for axis in [*range(x.rank)] * 2]
    if g.chance(0.2):
        return g.Pad(x, pads, mode=g.pick("reflect", "edge", "wrap"))
    return g.Pad(x, pads, g.pick(0.0, 0.0, 0.0, -0.0, 1.5, -np.inf))


@motif(tensors=1, transformers=0.5)
def overwrite(g, x):
    """A backend may do this in place, which must not show in another use of `x`."""
    require(x.rank and x.shape[0])
    if g.chance(0.3):
        return g.Trilu(x, g.pick(-1, 0, 1), upper=g.pick(0, 1))
    rows = g.random.sample(range(x.shape[0]), min(x.shape[0], g.pick(1, 2)))
    return g.ScatterND(x, np.array(rows)[:, None], g.tensor([len(rows), *x.shape[1:]]))


def _axes(g, x):
    return list({axis % x.rank: axis for axis in (g.axis(x), g.axis(x))}.values())


@motif(tensors=3, images=1, transformers=1)
def reduction(g, x):
    op = g.pick("Sum", "Sum", "Mean", "Mean", "Max", "Max", "Min", "Prod", "L1", "SumSquare")
    result = g.add(f"Reduce{op}", x, _axes(g, x), keepdims=g.pick(0, 1, 1))
    return _either_order(g, g.pick("Sub", "Mul"), x, result) if g.chance(0.3) else result


@motif(tensors=2, images=1, transformers=1)
def along_axis(g, x):
    axis = g.pick(-1, g.axis(x))
    require(x.shape[axis] < 70)
    op = g.pick("Softmax", "Softmax", "LogSoftmax", "CumSum")
    return g.CumSum(x, axis) if op == "CumSum" else g.add(op, x, axis=axis)


@motif(tensors=2, elementwise=1)
def ranking(g, x):
    size = x.shape[axis := g.axis(x)]
    require(size < 70)
    if g.chance(0.4):
        places = g.add(g.pick("ArgMax", "ArgMin"), x, axis=axis, keepdims=g.pick(0, 1))
        return g.pick(places, g.Cast(places, to=TensorProto.FLOAT))
    count = min(size, g.pick(1, 2, 3))
    values, places = g.TopK(x, [count], axis=axis, largest=g.pick(0, 1), outputs=2)
    return g.pick(values, values, places)


# Layers


def _channel_affine(g, x, axis):
    """Scales, shifts and clamps, which passes fold into the layer before."""
    for _ in range(g.pick(0, 0, 1, 2, 3)):
        require(x.rank)
        vector = [x.shape[axis], *[1] * (x.rank - 1 - axis % x.rank)]
        shape = g.pick(vector, vector, [], g.broadcastable(x.shape))
        op = g.pick("Add", "Add", "Mul", "Mul", "Sub", "Div", None)
        x = _either_order(g, op, x, g.weight(shape)) if op else activation(g, x)
    return x


@motif(tensors=2, transformers=3)
def linear(g, x):
    require(x.rank)
    depth, count = x.shape[-1], g.size()
    for _ in range(g.pick(1, 1, 1, 2, 3)):
        result = g.pick(
            lambda: g.MatMul(x, g.weight([depth, count])),
            lambda: g.MatMul(x, g.Transpose(g.weight([count, depth]), perm=[1, 0])),
            lambda: g.Reshape(
                g.MatMul(g.Flatten(x, axis=-1), g.weight([depth, count])),
                [*x.shape[:-1], count],
                allowzero=1,
            ),
        )()
        result = _channel_affine(g, result, -1)
    return result


@motif(tensors=1, transformers=1)
def gemm(g, x):
    x, flips = with_rank(g, x, 2), {"transA": g.pick(0, 0, 1), "transB": g.pick(0, 1)}
    (rows, depth), count = x.shape[:: -1 if flips["transA"] else 1], g.size()
    weight = g.pick(g.weight, g.tensor)([depth, count][:: -1 if flips["transB"] else 1])
    bias = g.pick([], [g.tensor(g.broadcastable([rows, count], may_grow=False))])
    factors = {"alpha": g.pick(1.0, 1.0, 0.5), "beta": g.pick(1.0, 1.0, -2.0)}
    return _channel_affine(g, g.Gemm(x, weight, *bias, **flips, **factors), -1)


def _matrix_transpose(g, x):
    require(x.rank > 1)
    return g.Transpose(x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])


@motif(tensors=3, transformers=2)
def product(g, x):
    """Both operands may be computed, and may be one value."""
    require(x.rank)
    x = transpose(g, x) if g.chance(0.4) else x
    batch = g.broadcastable(x.shape[:-2])
    return g.pick(
        lambda: g.MatMul(x, x),
        lambda: g.MatMul(x, x),
        lambda: _either_order(g, "MatMul", x, _matrix_transpose(g, x)),
        lambda: g.MatMul(x, g.tensor([*batch, x.shape[-1], g.size()])),
        lambda: g.MatMul(x, _matrix_transpose(g, g.tensor([*batch, g.size(), x.shape[-1]]))),
        lambda: g.MatMul(g.tensor([*batch, g.size(), x.shape[-2:][0]]), x),
        lambda: g.MatMul(x, g.tensor(x.shape[-1:])),
    )()


def _geometry(g, kernel):
    return {
        "strides": [g.pick(1, 1, 2, 3) for _ in kernel] if g.chance(0.4) else [1] * len(kernel),
        "dilations": [g.pick(1, 2) for _ in kernel] if g.chance(0.2) else [1] * len(kernel),
        "pads": g.pick(
            [0] * 2 * len(kernel),
            [size // 2 for size in kernel * 2],
            [g.random.randrange(size) for size in kernel * 2],
        ),
    }


def _kernel(g, x):
    return g.pick([g.pick(1, 2, 3)] * (x.rank - 2), [g.pick(1, 2, 3, 5) for _ in x.shape[2:]])


def _filters(g, x):
    """The shape of a convolution's weight, and its number of groups."""
    channels = x.shape[1]
    require(channels)
    group = g.pick(1, 1, channels, 2 - channels % 2)
    count = group * g.pick(1, 1, 2) if group > 1 else max(g.size(), 1)
    return [count, channels // group, *_kernel(g, x)], group


@motif(images=6)
def convolution(g, x):
    """Sometimes several layers have one weight, and differ in the rest."""
    x = with_rank(g, x, 4, 4, 4, 4, 3, 5)
    (count, depth, *kernel), group = _filters(g, x)
    is_transposed = x.rank < 5 and g.chance(0.3)
    shape = [x.shape[1], count // group] if is_transposed else [count, depth]
    weight = (g.tensor if g.chance(0.1) else g.weight)([*shape, *kernel])
    geometry = _geometry(g, kernel)
    for _ in range(g.pick(1, 1, 2)):
        bias = [g.weight([count])] if g.chance(0.7) else []
        geometry = g.pick(geometry, geometry, _geometry(g, kernel))
        if is_transposed:
            extra = [g.random.randrange(stride) for stride in geometry["strides"]]
            result = g.ConvTranspose(
                x, weight, *bias, group=group, output_padding=extra, **geometry
            )
        else:
            result = g.Conv(x, weight, *bias, group=group, **geometry)
        result = _channel_affine(g, result, 1)
    return result


def plain_conv(g, x, count, size, group=1, stride=1):
    depth = x.shape[1] // group
    weight = g.weight([count, depth, size, size], 2.0 ** -round(math.log2(size * depth**0.5)))
    geometry = {"strides": [stride] * 2, "pads": [size // 2] * 4, "dilations": [1, 1]}
    return g.Conv(x, weight, g.weight([count]), group=group, **geometry)


@motif(images=1)
def inverted_residual(g, x):
    x, width = with_rank(g, x, 4), g.pick(4, 16, 24)
    require(x.shape[1])
    wide = activation(g, plain_conv(g, x, width, 1))
    wide = activation(g, plain_conv(g, wide, width, g.pick(3, 5), width, g.pick(1, 1, 2)))
    result = plain_conv(g, wide, x.shape[1], 1)
    return g.Add(result, x) if result.shape == x.shape else result


@motif(images=0.15)
def wide_convolution(g, _):
    """It is large enough for Winograd's method."""
    channels = g.pick(16, 16, 48)
    x = g.input(g.floats([1, channels, g.pick(12, 13), g.pick(12, 14)]))
    return _channel_affine(g, plain_conv(g, x, channels, 3), 1)


@motif(images=3, quantized=1)
def pool(g, x):
    x = with_rank(g, x, 4, 4, 4, 3, 5)
    kernel = _kernel(g, x)
    geometry = {"kernel_shape": kernel, **_geometry(g, kernel)}
    require(min(x.shape[1:]))
    return g.pick(
        lambda: g.MaxPool(x, **geometry),
        lambda: g.MaxPool(x, **geometry),
        lambda: g.AveragePool(x, count_include_pad=g.pick(0, 1), **geometry),
        lambda: g.GlobalAveragePool(x),
        lambda: g.Resize(x, None, np.float32([1, 1, *kernel]), mode="nearest"),
    )()


@motif(images=2)
def channel_norm(g, x):
    x = with_rank(g, x, 4, 3)
    require(min(x.shape[1:]))
    gain, bias, mean = (g.weight(x.shape[1:2]) for _ in range(3))
    if g.chance(0.3):
        return g.InstanceNormalization(x, gain, bias, epsilon=2.0**-10)
    return g.BatchNormalization(x, gain, bias, mean, np.abs(g.floats(x.shape[1:2], 1, True)))


@motif(transformers=3)
def layer_norm(g, x):
    require(x.rank)
    axis, epsilon = g.pick(-1, -1, g.axis(x)), g.pick(2.0**-17, 2.0**-40, 0.125)
    if g.chance(0.4):
        vectors = [g.weight(x.shape[axis:]) for _ in range(g.pick(1, 2))]
        op = "RMSNormalization" if len(vectors) == 1 and g.chance(0.5) else "LayerNormalization"
        return _channel_affine(g, g.add(op, x, *vectors, axis=axis, epsilon=epsilon), -1)
    axes = g.pick([axis], list(range(axis % x.rank, x.rank)))
    centred = g.Sub(x, g.ReduceMean(x, axes))
    square = g.Mul(centred, centred) if g.chance(0.5) else g.Pow(centred, _scalar(g, 2.0))
    variance = g.ReduceMean(square, _axes(g, x) if g.chance(0.1) else axes)
    deviation = g.Sqrt(_either_order(g, "Add", variance, _scalar(g, epsilon)))
    if g.chance(0.3):
        return _channel_affine(g, _either_order(g, "Mul", centred, g.Reciprocal(deviation)), -1)
    return _channel_affine(g, g.Div(centred, deviation), -1)


@motif(transformers=1, elementwise=1)
def gelu(g, x):
    if g.chance(0.5):
        curve = g.Erf(g.Div(x, _nearly(g, math.sqrt(2))))
    else:
        cubic = g.Add(x, g.Mul(g.Pow(x, 3.0), _nearly(g, 0.044715)))
        curve = g.Tanh(g.Mul(cubic, _nearly(g, math.sqrt(2 / math.pi))))
    factors = [x, _either_order(g, "Add", curve, _nearly(g, 1.0)), _nearly(g, 0.5)]
    first, second, third = g.random.sample(factors, 3)
    return g.Mul(g.Mul(first, second), third)


def _masked(g, scores, keep=None):
    if keep is None:
        keep = g.integers(g.broadcastable(scores.shape, g.chance(0.1)), np.int8, 0, 2) > 0
    fill = g.pick(-np.inf, -np.inf, float(np.finfo(np.float32).min), -1e9, -1e4)
    return g.pick(
        lambda: g.Where(g.leaf(keep), scores, _scalar(g, fill)),
        lambda: g.Where(g.leaf(~keep), _scalar(g, fill), scores),
        lambda: _either_order(g, "Add", scores, g.leaf(np.where(keep, 0, fill).astype("float32"))),
        lambda: g.Add(scores, g.Where(g.input(keep), 0.0, fill)),
        lambda: g.Add(scores, g.tensor(keep.shape)),
    )()


def _repeated_heads(g, x, count):
    batch, heads, *matrix = x.shape
    repeated = g.Expand(g.Unsqueeze(x, [2]), [batch, heads, count, *matrix])
    return g.Reshape(repeated, [batch, heads * count, *matrix], allowzero=1)


@motif(transformers=5)
def attention(g, x):
    q = with_rank(g, x, 2, 3, 4, 4)
    (*batch, _, depth), keys = q.shape, g.size()
    shares_heads = q.rank == 4 and q.shape[1] > 1 and g.chance(0.4)
    if shares_heads:
        batch[1] = g.pick(1, 2 - batch[1] % 2)
    k, v = (g.tensor([*batch, keys, n]) for n in (depth, g.pick(depth, g.size())))
    is_written = None
    if g.chance(0.3):
        # The unwritten part of a KV cache may hold anything.
        is_written = np.arange(keys) <= g.random.randrange(max(keys - 1, 1))
        k = g.input(np.where(is_written[:, None], g.floats(k.shape), g.extremes(k.shape)))
    if q.rank == 4 and g.chance(0.3):
        shape = [*g.broadcastable(q.shape[:2], may_grow=False), q.shape[2], keys]
        masks = g.pick([], [g.leaf(g.integers(shape, np.int8, 0, 2) > 0)], [g.tensor(shape)])
        return g.Attention(q, k, v, *masks, is_causal=g.pick(0, 0, 1))
    if shares_heads:
        k, v = (_repeated_heads(g, each, q.shape[1] // batch[1]) for each in (k, v))

    def scaled(value):
        factor = _scalar(g, g.pick(0.5, 0.35, 2.0, -1.0))
        return g.add(g.pick("Mul", "Div"), value, factor) if g.chance(0.3) else value

    scores = scaled(g.MatMul(scaled(q), scaled(_matrix_transpose(g, k))))
    for _ in range(g.pick(0, 1, 1, 1, 2)):
        scores, is_written = _masked(g, scores, is_written), None
    weights = g.Softmax(scores, axis=-2 if g.chance(0.05) else -1)
    if g.chance(0.25):  # PyTorch exports this guard for wholly masked rows.
        weights = g.Where(g.IsNaN(weights), 0.0, weights)
    return g.MatMul(weights, v)


# Quantization


def _quantization(g, shape=(), dtype=None):
    """A scale and a zero point. A graph often has one pair in several places."""
    earlier = [node.inputs[1:] for node in g.nodes if node.op == "QuantizeLinear"]
    earlier = [pair for pair in earlier if g.known[pair[0]].shape == ()]
    if earlier and not shape and not dtype and g.chance(0.5):
        return [*map(g.value, g.pick(*earlier))]
    dtype = dtype or g.pick(np.int8, np.int8, np.uint8)
    base = g.pick(0.5, 0.125, 0.02, 0.037, 0.11) * (g.pick(1e-4, 1e3) if g.chance(0.05) else 1)
    middle = np.full(shape, 128 if dtype == np.uint8 else 0, dtype)
    zero = g.pick(
        middle, middle, np.full(shape, np.iinfo(dtype).min, dtype), g.integers(shape, dtype)
    )
    scale = np.asarray(base * g.integers(shape, int, 1, 3 if shape else 1), np.float32)
    return [g.constant(scale), g.constant(zero)]


@motif(quantized=2)
def fake_quantize(g, x):
    if x.rank and g.chance(0.1):
        axis = g.axis(x)
        pair = _quantization(g, [x.shape[axis]])
        return g.DequantizeLinear(g.QuantizeLinear(x, *pair, axis=axis), *pair, axis=axis)
    pair = _quantization(g)
    integers = g.QuantizeLinear(x, *pair)
    if g.chance(0.3):
        integers = g.pick(transpose, take, _doubled, _doubled)(g, integers)
    if g.chance(0.05):
        pair = _quantization(g, dtype=integers.dtype)
    return g.DequantizeLinear(integers, *pair)


def _doubled(g, x):
    return g.Concat(x, x, axis=g.axis(x))


def _dequantized(g, x):
    """`x` if it is the result of a DequantizeLinear, or else a value of its shape that is."""
    if any(node.op == "DequantizeLinear" and x.name in node.outputs for node in g.nodes):
        return x
    pair = _quantization(g)
    if g.chance(0.7):
        return g.DequantizeLinear(g.QuantizeLinear(x, *pair), *pair)
    return g.DequantizeLinear(g.input(g.integers(x.shape, pair[1].dtype, 0, 20)), *pair)


def _integer_weight(g, shape, axis):
    """The integers, their scales and their zero points, for the tensor or along the axis."""
    dtype, channels = g.pick(np.int8, np.int8, np.int8, np.uint8), g.pick([], [shape[axis]])
    is_symmetric = dtype == np.int8 and g.chance(0.85)
    zero = np.zeros(channels, dtype) if is_symmetric else g.integers(channels, dtype)
    scale = np.asarray(g.integers(channels, int, 2, 9) / 1000, np.float32)
    limit = g.pick(None, 63) if dtype == np.int8 else None
    return [*map(g.constant, (g.integers(shape, dtype, limit and -limit, limit), scale, zero))]


@motif(quantized=5)
def quantized_layer(g, x):
    is_conv = g.chance(0.5)
    x = _dequantized(g, with_rank(g, x, 4, 4, 3) if is_conv else with_rank(g, x, 1, 2, 3, 4))
    x = pad(g, x) if g.chance(0.15) else x
    shape, group = _filters(g, x) if is_conv else ([x.shape[-1], g.size()], None)
    axis = 0 if is_conv else 1
    weight = g.DequantizeLinear(*_integer_weight(g, shape, axis), axis=axis)
    source = _node_of(g, x)
    for _ in range(g.pick(1, 1, 2)):
        bias = []
        # A quantizer gives the bias in steps of the input's scale times that of the weights. Any
        # other bias is rounded to those, which by docs/onnx.md may move a result by one step.
        if source.op == "DequantizeLinear" and not source.attributes and g.chance(0.7):
            scales = g.constants[source.inputs[1]] * g.constants[_node_of(g, weight).inputs[1]]
            steps = g.integers([shape[axis]], np.int32, -3000, 3000)
            in_floats = g.constant(np.float32(steps * scales))
            bias = [in_floats if g.chance(0.4) else g.DequantizeLinear(steps, scales, axis=0)]
        if is_conv:
            result = g.Conv(x, weight, *bias, group=group, **_geometry(g, shape[2:]))
        else:
            result = g.Add(g.MatMul(x, weight), *bias) if bias else g.MatMul(x, weight)
        result = fake_quantize(g, activation(g, result) if g.chance(0.3) else result)
    return result


def _node_of(g, x):
    return next(node for node in g.nodes if x.name in node.outputs)


@motif(quantized=4)
def quantized_arithmetic(g, x):
    x = _dequantized(g, x)
    other = g.pick(
        lambda: x,
        lambda: _scalar(g, g.pick(2.0, 1.0, 0.0)),
        lambda: np.full([1] * (x.rank + 1), 2.0, np.float32),
        lambda: _dequantized(g, g.tensor(x.shape)),
        lambda: _dequantized(g, g.tensor(g.broadcastable(x.shape))),
    )()
    result = _either_order(g, g.pick("Add", "Mul", "Mul", "Sub"), x, other)
    return fake_quantize(g, activation(g, result) if g.chance(0.2) else result)


@motif(quantized=2)
def quantized_function(g, x):
    """A backend may make a look-up table of an elementwise chain between two roundings."""
    values = [_dequantized(g, x)]
    for _ in range(g.pick(1, 2, 3, 5, 12)):
        if g.chance(0.5):
            values.append(g.pick(activation, activation, function)(g, values[-1]))
        else:
            other = g.pick(g.pick(*values), _scalar(g, g.pick(0.5, -1.0, 3.0)))
            op = g.pick("Add", "Sub", "Mul", "Div", "Max", "Min")
            values.append(_either_order(g, op, values[-1], other))
    return fake_quantize(g, values[-1])


@motif(quantized=3, transformers=0.5)
def dynamic_layer(g, x):
    """As ONNX Runtime's `quantize_dynamic` writes it."""
    is_conv = g.chance(0.2)
    x = with_rank(g, x, 4) if is_conv else with_rank(g, x, 1, 2, 3, 4)
    integers, scale, zero = g.DynamicQuantizeLinear(x, outputs=3)
    for _ in range(g.pick(1, 1, 2)):
        if is_conv:
            shape, group = _filters(g, x)
            weight, scales, zeros = _integer_weight(g, shape, 0)
            require(not scales.rank)
            geometry = _geometry(g, shape[2:])
            sums = g.ConvInteger(integers, weight, zero, zeros, group=group, **geometry)
        else:
            weight, scales, zeros = _integer_weight(g, [x.shape[-1], g.size()], 1)
            sums = g.MatMulInteger(integers, weight, zero, zeros)
        result = g.Mul(g.Cast(sums, to=TensorProto.FLOAT), g.Mul(scale, scales))
        result = _channel_affine(g, result, 1 if is_conv else -1)
    return result
