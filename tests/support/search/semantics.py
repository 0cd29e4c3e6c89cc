"""What each ONNX operator means, on intervals. Nothing here comes from Hotshoe.

A function takes an operator's operands and attributes, and raises ValueError or IndexError if they
do not fit. A result is left open only where ONNX, IEEE 754 or the docs leave it so.
"""

import math
from functools import partial, reduce

import numpy as np
from onnx import helper

from support.search import intervals as iv
from support.search.intervals import F32, ROUNDING, Interval, apply, exactly, rounded

OPERATORS = {}
# The absolute error of a function that is commonly computed as a difference from 1.
_CANCELLATION = ROUNDING / 4


def defines(name):
    return partial(OPERATORS.setdefault, name)


def require(condition):
    if not np.all(condition):
        raise ValueError("the operands do not fit the operator")


def _integers(x):
    require(x.low == x.high)
    return x.low.clip(-(2**62), 2**62).astype(np.int64).tolist()


def _reshaped(x, *shape):
    return x.moved(lambda part: part.reshape(shape))


def _transposed(x, perm):
    return x.moved(lambda part: part.transpose(perm))


def _swapped(x):
    return x.moved(lambda part: part.swapaxes(-1, -2))


def _per_channel(vector, x, axis=1):
    require(vector.shape == (x.shape[axis],))
    return _reshaped(vector, *vector.shape, *[1] * (len(x.shape) - 1 - axis % len(x.shape)))


# Elementwise operators


def _smooth(function, absolute=0.0, domain=()):
    def operator(x):
        result = apply(function, x)
        for end in domain:  # An interval may reach across the end of the domain.
            inside = exactly(np.where((x.low < end) & (end < x.high), end, x.low))
            result = iv.either(result, apply(function, inside))
        return rounded(result, absolute)

    return operator


def _wave(function, x):
    """The slope of a sine is at most 1."""
    width = np.where(x.is_point, 0, x.high - x.low)
    result = rounded(exactly(function(x.low)), width + _CANCELLATION)
    result = apply(lambda v: v.clip(-1 - ROUNDING, 1 + ROUNDING), result)
    return iv.undecided(result, ~x.is_point & ~x.is_finite)


def _clip(x, low=None, high=None):
    x = apply(np.maximum, x, low) if low else x
    return iv.any_zero(apply(np.minimum, x, high) if high else x)


def _hard_sigmoid(x, alpha=0.2, beta=0.5):
    line = rounded(iv.add(iv.multiply(x, alpha), beta), _CANCELLATION)
    return _clip(line, exactly(0.0), exactly(1.0))


def _gated(x, gate):
    """x * gate(x). At -inf the formula gives NaN and the limit is 0, and both are in use."""
    result = iv.any_zero(rounded(iv.multiply(x, gate)))
    return iv.select(x.low == -np.inf, iv.either(result, iv.hull([-0.0, 0.0, np.nan])), result)


_erf = np.vectorize(math.erf, otypes=[np.float64])
_GELU_GATES = {
    "none": lambda x: (1 + _erf(x / math.sqrt(2))) / 2,
    "tanh": lambda x: (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
}


def _elu(x, alpha=1.0):
    return _smooth(lambda v: np.where(v < 0, alpha * np.expm1(v), v), _CANCELLATION)(x)


def _test(function, *operands):
    return apply(function, *operands).typed(bool)


def _logical(function, *operands):
    return _test(lambda *values: function(*(value != 0 for value in values)), *operands)


@defines("Equal")
def _equal(a, b):
    return _logical(np.logical_and, _test(np.less_equal, a, b), _test(np.greater_equal, a, b))


@defines("Where")
def _where(test, a, b):
    return iv.select(test.low == test.high, iv.select(test.low != 0, a, b), iv.either(a, b))


@defines("Pow")
def _power(a, b):
    """For 0.5, NumPy and PyTorch take a square root, which differs from C's pow at -inf and -0."""
    result = apply(np.float_power, a, b)
    return rounded(iv.select(b.low == 0.5, iv.either(result, apply(np.sqrt, a)), result))


@defines("PRelu")
def _prelu(x, slope):
    """ONNX keeps a zero, and PyTorch multiplies it by the slope."""
    tests = (_test(below, x, exactly(0.0)) for below in (np.less, np.less_equal))
    return iv.any_zero(iv.either(*(_where(test, iv.multiply(x, slope), x) for test in tests)))


@defines("Div")
def _divide(a, b):
    if a.dtype == F32:
        return iv.divide(a, b)
    require(b.low * b.high > 0)
    return rounded(apply(lambda p, q: np.trunc(p / q), a, b))


@defines("Mod")
def _remainder(a, b, fmod=0):
    require((a.low == a.high) & (b.low == b.high) & (b.low != 0))
    return apply(np.fmod if fmod else np.mod, a, b)


@defines("Cast")
def _cast(x, to):
    dtype = helper.tensor_dtype_to_np_dtype(to)
    if dtype == np.bool_:
        return _test(lambda v: v != 0, x)
    if dtype == F32:
        return apply(lambda v: v.astype(F32) + (0 if x.dtype != F32 else -0.0), x).typed(F32)
    # ONNX leaves open what a value outside the integer type becomes.
    return iv.undecided(rounded(apply(np.trunc, x).typed(dtype)), x.nan)


OPERATORS.update(
    Identity=lambda x: x,
    Neg=iv.negative,
    Abs=partial(apply, np.abs),
    Floor=partial(apply, np.floor),
    Ceil=partial(apply, np.ceil),
    Round=partial(apply, np.rint),
    Sign=lambda x: iv.any_zero(apply(np.sign, x)),
    Sqrt=_smooth(np.sqrt),
    Exp=_smooth(np.exp),
    Log=_smooth(np.log, _CANCELLATION),
    Tanh=_smooth(np.tanh),
    Erf=_smooth(_erf, _CANCELLATION),
    Sigmoid=_smooth(lambda x: 1 / (1 + np.exp(-x)), _CANCELLATION),
    Softplus=_smooth(lambda x: np.logaddexp(x, 0), _CANCELLATION),
    Softsign=_smooth(lambda x: x / (np.abs(x) + 1), domain=(-iv.LARGEST, iv.LARGEST)),
    Atan=_smooth(np.arctan),
    Asin=_smooth(np.arcsin, domain=(-1, 1)),
    Acos=_smooth(np.arccos, domain=(-1, 1)),
    Sinh=_smooth(np.sinh),
    Cosh=_smooth(np.cosh),
    Asinh=_smooth(np.arcsinh),
    Acosh=_smooth(np.arccosh, domain=(1,)),
    Atanh=_smooth(np.arctanh, domain=(-1, 1)),
    Sin=partial(_wave, np.sin),
    Cos=partial(_wave, np.cos),
    Reciprocal=lambda x: iv.divide(1, x),
    Relu=lambda x: _clip(x, exactly(0.0)),
    Clip=_clip,
    LeakyRelu=lambda x, alpha=0.01: iv.any_zero(
        _smooth(lambda v: np.where(v < 0, v * alpha, v))(x)
    ),
    Elu=_elu,
    Selu=lambda x: iv.multiply(_elu(x, 1.67326324), 1.05070098),
    HardSigmoid=_hard_sigmoid,
    HardSwish=lambda x: _gated(x, _hard_sigmoid(x, 1 / 6)),
    Mish=lambda x: _gated(x, OPERATORS["Tanh"](OPERATORS["Softplus"](x))),
    Gelu=lambda x, approximate="none": _gated(
        x, _smooth(_GELU_GATES[approximate], _CANCELLATION)(x)
    ),
    Add=iv.add,
    Sub=iv.subtract,
    Mul=iv.multiply,
    Max=lambda a, b: iv.any_zero(apply(np.maximum, a, b)),
    Min=lambda a, b: iv.any_zero(apply(np.minimum, a, b)),
    Less=partial(_test, np.less),
    LessOrEqual=partial(_test, np.less_equal),
    Greater=partial(_test, np.greater),
    GreaterOrEqual=partial(_test, np.greater_equal),
    IsNaN=partial(_test, np.isnan),
    IsInf=partial(_test, np.isinf),
    Not=partial(_logical, np.logical_not),
    And=partial(_logical, np.logical_and),
    Or=partial(_logical, np.logical_or),
    Xor=partial(_logical, np.logical_xor),
)


# Movement


@defines("Reshape")
def _reshape(x, shape, allowzero=0):
    sizes = [n if n or allowzero else x.shape[i] for i, n in enumerate(_integers(shape))]
    require(min(sizes, default=0) >= -1)
    return _reshaped(x, *sizes)


@defines("Slice")
def _slice(x, *cuts):
    index = [slice(None)] * len(x.shape)
    for start, end, axis, step in zip(*map(_integers, cuts), strict=True):
        # ONNX moves a start that lies before the axis onto it, where NumPy would take nothing.
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x.moved(lambda part: part[tuple(index)])


def _padded(x, widths, fill):
    parts = zip(x[:3], fill[:3], strict=True)
    return Interval(*(np.pad(part, widths, constant_values=v) for part, v in parts), x.dtype)


@defines("Pad")
def _pad(x, pads, fill=None, mode="constant"):
    widths = np.reshape(_integers(pads), (2, len(x.shape))).T
    if mode == "constant":
        cuts = np.maximum(-widths, 0)
        require(cuts.sum(1) <= x.shape)
        kept = tuple(slice(a, size - b) for size, (a, b) in zip(x.shape, cuts, strict=True))
        return _padded(x.moved(lambda part: part[kept]), widths + cuts, fill or exactly(0.0))
    require(widths.max(1) < x.shape)
    return x.moved(lambda part: np.pad(part, widths, mode))


@defines("Gather")
def _gather(x, indices, axis=0):
    places = np.arange(x.shape[axis])[np.array(_integers(indices), int).reshape(indices.shape)]
    return x.moved(lambda part: np.take(part, places, axis))


@defines("ScatterND")
def _scatter(x, indices, updates):
    """It replaces distinct rows."""
    rows = np.arange(x.shape[0])[[row for (row,) in _integers(indices)]]
    require(len(set(rows)) == len(rows) and updates.shape == (len(rows), *x.shape[1:]))
    places = np.arange(x.shape[0])
    places[rows] = x.shape[0] + np.arange(len(rows))
    return iv.join([x, updates], 0).moved(lambda part: part[places])


@defines("Trilu")
def _triangle(x, k, upper):
    require(len(x.shape) > 1)
    is_lower = np.tri(*x.shape[-2:], _integers(k) - upper, dtype=bool)
    return iv.select(is_lower != upper, x, exactly(0.0))


@defines("Split")
def _split(x, sizes, axis):
    ends = np.cumsum([0, *_integers(sizes)])
    require(ends[-1] == x.shape[axis] and min(_integers(sizes)) >= 0)
    pieces = map(np.arange, ends[:-1], ends[1:])
    return [x.moved(partial(np.take, indices=piece, axis=axis)) for piece in pieces]


@defines("Resize")
def _upsample(x, _, scales, mode):
    """Nearest neighbours, by whole factors."""
    require(mode == "nearest" and x.low.size > 0)
    for axis, count in enumerate(_integers(scales)):
        x = x.moved(partial(np.repeat, repeats=count, axis=axis))
    return x


@defines("NonZero")
def _nonzero(x):
    require(x.low == x.high)
    return exactly(np.array(np.nonzero(x.low), np.int64))


@defines("Tile")
def _tile(x, repeats):
    require(repeats.shape == (len(x.shape),))
    return x.moved(lambda part: np.tile(part, _integers(repeats)))


OPERATORS.update(
    Shape=lambda x, start=0, end=None: exactly(np.array(x.shape[start:end], np.int64)),
    Range=lambda *ends: exactly(np.arange(*map(_integers, ends))),
    ConstantOfShape=lambda shape: exactly(np.zeros(_integers(shape))),
    Compress=lambda x, kept, axis=None: x.moved(partial(np.compress, _integers(kept), axis=axis)),
    Transpose=_transposed,
    Unsqueeze=lambda x, axes: x.moved(lambda part: np.expand_dims(part, _integers(axes))),
    Squeeze=lambda x, axes: x.moved(lambda part: np.squeeze(part, tuple(_integers(axes)))),
    Flatten=lambda x, axis: _reshaped(x, math.prod(x.shape[:axis]), math.prod(x.shape[axis:])),
    Expand=lambda x, shape: x.moved(
        lambda part: np.broadcast_to(part, np.broadcast_shapes(x.shape, _integers(shape)))
    ),
    Concat=lambda *parts, axis: iv.join(parts, axis),
)


# Reductions and normalizations


def _mean(x, axis, keepdims=True):
    count = math.prod(x.shape[a] for a in axis)
    require(count)  # ONNX leaves the mean of nothing open.
    return iv.divide(iv.total(x, axis, keepdims), count)


def _squared(x):
    return rounded(apply(np.square, x))


def _product(x, axis, keepdims):
    ones = exactly(np.ones(x.low.sum(axis, keepdims=keepdims).shape))
    rows = x.moved(lambda part: np.moveaxis(part, axis, range(len(axis))))
    places = np.ndindex(rows.shape[: len(axis)])
    factors = [rows.moved(lambda part, i=i: part[i].reshape(ones.shape)) for i in places]
    # In some order of the factors, a partial product may overflow or underflow.
    exponents = np.log2(np.nan_to_num(x.magnitude, nan=1, posinf=1) + (x.magnitude == 0))
    is_extreme = np.abs(exponents).sum(axis, keepdims=keepdims) > 120
    return iv.undecided(reduce(iv.multiply, factors, ones), is_extreme)


def _reduction(function):
    return lambda x, axes, keepdims=1: function(x, tuple(_integers(axes)), bool(keepdims))


@defines("CumSum")
def _running_sum(x, axis):
    axis = _integers(axis)
    require(x.low.size * x.shape[axis] < 1e6)
    rows = x.moved(lambda part: np.moveaxis(part, axis, -1)[..., None, :])
    terms = iv.select(np.tri(x.shape[axis], dtype=bool), rows, exactly(0.0))
    return iv.total(terms, -1).moved(lambda part: np.moveaxis(part, -1, axis))


def _log_sum_of_ratios(x, axis):
    """-log(softmax(x)). Each element enters once, so the interval is tight."""
    require(x.low.size * x.shape[axis] < 1e6)
    low, high = (np.moveaxis(end, axis, -1) for end in x[:2])
    is_own = np.eye(x.shape[axis], dtype=bool)

    def end(own, others, unknown):
        gaps = others[..., None, :] - own[..., None]
        gaps = np.where(is_own, 0, np.where(np.isnan(gaps), unknown, gaps))
        return np.moveaxis(np.logaddexp.reduce(gaps, -1, initial=-np.inf), -1, axis)

    top = iv.largest(x, axis, keepdims=True)
    may_be_nan = np.broadcast_to(~top.is_finite, x.shape)
    result = Interval(end(high, low, -np.inf), end(low, high, np.inf), may_be_nan)
    is_nan = np.isnan(top.low) | (top.low == np.inf) | (top.high == -np.inf)
    return iv.select(is_nan, exactly(np.nan), rounded(result, ROUNDING))


@defines("Softmax")
def _softmax(x, axis=-1):
    return OPERATORS["Exp"](iv.negative(_log_sum_of_ratios(x, axis)))


@defines("LogSoftmax")
def _log_softmax(x, axis=-1):
    result = iv.negative(_log_sum_of_ratios(x, axis))
    # Beside +inf, NumPy's formula gives NaN and SciPy's gives -inf.
    has_infinity = (x.high == np.inf).any(axis, keepdims=True)
    return iv.select(has_infinity, iv.either(result, exactly(-np.inf)), result)


@defines("TopK")
def _top(x, k, axis=-1, largest=1):
    """NaN is the largest value, as in NumPy and PyTorch. Of equals the first comes first."""
    (count,), size = _integers(k), x.shape[axis]
    require(0 < count <= size < 300)
    keys = [np.nan_to_num(end, nan=1e308, posinf=1e307, neginf=-1e307) for end in x[:2]]
    keys = [-key for key in keys[::-1]] if largest else keys
    low, high = (np.moveaxis(key, axis, -1) for key in keys)
    is_earlier = np.tri(size, k=-1, dtype=bool)

    def count_ahead(own, others):
        own, others = own[..., None], others[..., None, :]
        is_ahead = (others < own) | ((others == own) & is_earlier)
        return (is_ahead & ~np.eye(size, dtype=bool)).sum(-1)[..., None, :]

    ranks = np.arange(count)[:, None]
    may_rank = (count_ahead(low, high) <= ranks) & (ranks <= count_ahead(high, low))
    first, last = may_rank.argmax(-1), size - 1 - may_rank[..., ::-1].argmax(-1)
    places = iv.hull([first, last], np.dtype(np.int64)).moved(lambda p: np.moveaxis(p, -1, axis))
    order = np.arange(size)[:: -1 if largest else 1][:count]
    values = iv.any_zero(x.moved(lambda part: np.sort(part, axis).take(order, axis)))
    is_open = (x.nan & ~x.is_point).any(axis, keepdims=True)
    return [iv.undecided(values, is_open), iv.undecided(places, is_open)]


@defines("ArgMax")
def _arg_max(x, axis, keepdims):
    places = _top(x, exactly([1]), axis)[1]
    return places if keepdims else places.moved(lambda part: part.squeeze(axis))


def _normalized(x, axes, epsilon):
    return iv.divide(x, OPERATORS["Sqrt"](iv.add(_mean(_squared(x), axes), epsilon)))


def _standardized(x, axes, epsilon):
    return _normalized(iv.subtract(x, _mean(x, axes)), axes, epsilon)


def _trailing_axes(x, axis, gain):
    require(gain.shape == x.shape[axis:])
    return tuple(range(axis % len(x.shape), len(x.shape)))


@defines("LayerNormalization")
def _layer_norm(x, gain, bias=None, *, axis, epsilon):
    scaled = iv.multiply(_standardized(x, _trailing_axes(x, axis, gain), epsilon), gain)
    return iv.add(scaled, bias) if bias else iv.any_zero(scaled)


@defines("RMSNormalization")
def _rms_norm(x, gain, axis, epsilon):
    return iv.multiply(_normalized(x, _trailing_axes(x, axis, gain), epsilon), gain)


@defines("InstanceNormalization")
def _instance_norm(x, gain, bias, epsilon):
    result = _standardized(x, tuple(range(2, len(x.shape))), epsilon)
    return iv.add(iv.multiply(result, _per_channel(gain, x)), _per_channel(bias, x))


@defines("BatchNormalization")
def _batch_norm(x, *vectors):
    """Every runtime computes it as one scale and one shift, so the bound allows for both forms."""
    gain, bias, mean, variance = (_per_channel(vector, x) for vector in vectors)
    scale = iv.divide(gain, OPERATORS["Sqrt"](iv.add(variance, 1e-5)))
    folded = iv.add(iv.multiply(x, scale), iv.subtract(bias, iv.multiply(mean, scale)))
    return iv.either(folded, iv.add(iv.multiply(iv.subtract(x, mean), scale), bias))


OPERATORS.update(
    ReduceSum=_reduction(iv.total),
    ReduceMean=_reduction(_mean),
    ReduceProd=_reduction(_product),
    ReduceMax=_reduction(iv.largest),
    ReduceMin=_reduction(lambda x, *how: iv.negative(iv.largest(iv.negative(x), *how))),
    ReduceL1=_reduction(lambda x, *how: iv.total(apply(np.abs, x), *how)),
    ReduceSumSquare=_reduction(lambda x, *how: iv.total(_squared(x), *how)),
    ArgMin=lambda x, **how: _arg_max(iv.negative(x), **how),
    GlobalAveragePool=lambda x: _mean(x, tuple(range(2, len(x.shape)))),
)


# Layers


@defines("MatMul")
def _matmul(a, b):
    require(a.shape != () and b.shape != ())
    vector_axes = tuple(axis for axis, x in ((-2, a), (-1, b)) if len(x.shape) == 1)
    columns = _reshaped(b, *b.shape, 1) if len(b.shape) == 1 else b
    return iv.matmul(a.moved(np.atleast_2d), columns).moved(lambda part: part.squeeze(vector_axes))


@defines("Gemm")
def _gemm(a, b, c=None, alpha=1.0, beta=1.0, transA=0, transB=0):
    require(len(a.shape) == len(b.shape) == 2)
    product = iv.matmul(_swapped(a) if transA else a, _swapped(b) if transB else b)
    product = iv.multiply(product, alpha)
    if not c:
        return product
    return iv.add(product, iv.multiply(c.moved(lambda p: np.broadcast_to(p, product.shape)), beta))


def _windows(x, fill, kernel_shape, strides, pads, dilations):
    """[batch, channel, *position, *place in the window]."""
    rank = len(kernel_shape)
    require(len(x.shape) == rank + 2 and min(x.shape[1:]) > 0)
    x = _padded(x, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)], exactly(fill))
    reach = [(size - 1) * gap + 1 for size, gap in zip(kernel_shape, dilations, strict=True)]
    index = (..., *(slice(None, None, n) for n in (*strides, *dilations)))
    view = partial(np.lib.stride_tricks.sliding_window_view, axis=tuple(range(2, 2 + rank)))
    return x.moved(lambda part: view(part, reach)[index])


@defines("Conv")
def _conv(x, weight, bias=None, *, group, **geometry):
    (count, depth, *kernel), batch = weight.shape, x.shape[0]
    require(x.shape[1] == depth * group)
    windows = _windows(x, 0.0, kernel, **geometry)
    image = windows.shape[2 : len(x.shape)]
    rows = _reshaped(windows, batch, group, depth, math.prod(image), math.prod(kernel))
    rows = _transposed(rows, (0, 1, 2, 4, 3))
    rows = _reshaped(rows, batch, group, depth * math.prod(kernel), math.prod(image))
    filters = _reshaped(weight, group, count // group, rows.shape[2])
    result = _reshaped(iv.matmul(filters, rows), batch, count, *image)
    if x.dtype == F32 and kernel == [3, 3] and depth >= 16 and set(geometry["strides"]) == {1}:
        # By the backends' docs, Winograd's method rounds in proportion to the largest values
        # nearby, and may spread a NaN.
        pixels, taps = (np.nan_to_num(each.magnitude, posinf=0) for each in (x, weight))
        peak = pixels.max(initial=0) * taps.sum((1, 2, 3))[:, None, None]
        is_ordinary = x.is_finite.all() & weight.is_finite.all() & (peak < iv.LARGEST / 1024)
        result = rounded(result, 2 * ROUNDING * peak)._replace(nan=result.nan | ~is_ordinary)
    if depth == 1 and math.prod(kernel) not in (3, 4, 9, 25):
        # By xnnpack's docs, such a depthwise window may spread a NaN within its channel.
        is_spoilt = ~x.is_finite.all((0, *range(2, len(x.shape))), keepdims=True)
        result = result._replace(nan=result.nan | is_spoilt.repeat(count // group, 1))
    if any(geometry["pads"]):
        # Padding times an infinite weight is NaN if it is multiplied, and nothing if it is skipped.
        is_open = ~weight.is_finite.reshape(count, -1).all(1)
        result = iv.undecided(result, is_open.reshape(count, *[1] * len(kernel)))
    return iv.add(result, _per_channel(bias, result)) if bias else result


@defines("ConvTranspose")
def _conv_transpose(x, weight, bias=None, *, group, strides, pads, dilations, output_padding):
    """A convolution, with the filters flipped, of the input with zeros between its pixels."""
    (channels, count, *kernel), rank = weight.shape, len(strides)
    require(x.shape[1] == channels and min(x.shape[1:]) > 0)

    def spread(part):
        sizes = (np.array(part.shape[2:]) - 1) * strides + 1 + output_padding
        canvas = np.zeros((*part.shape[:2], *sizes), part.dtype)
        canvas[(..., *(slice(None, None, n) for n in strides))] = part
        return canvas

    def flipped(part):
        part = part.reshape(group, channels // group, count, *kernel).swapaxes(1, 2)
        return np.flip(part.reshape(group * count, -1, *kernel), range(2, 2 + rank))

    margins = ((np.array(kernel) - 1) * dilations).tolist()
    geometry = {"strides": [1] * rank, "pads": margins * 2, "dilations": dilations}
    whole = _conv(x.moved(spread), weight.moved(flipped), bias, group=group, **geometry)
    whole = iv.undecided(whole, max(strides) > 1 and not weight.is_finite.all())
    kept = [slice(pads[i], max(whole.shape[2 + i] - pads[rank + i], 0)) for i in range(rank)]
    result = whole.moved(lambda part: part[(..., *kept)])
    require(min(result.shape[2:]) > 0)
    return result


def _pooled(reduction, x, fill, geometry):
    axes = tuple(range(2 - len(x.shape), 0))
    return reduction(_windows(x, fill, **geometry), axes)


def _pixel_counts(x, fill, geometry):
    counts = _pooled(lambda w, axes: w.low.sum(axes), exactly(np.ones(x.shape)), fill, geometry)
    require(counts)
    return counts


@defines("MaxPool")
def _max_pool(x, **geometry):
    _pixel_counts(x, 0.0, geometry)
    return _pooled(iv.largest, x, -np.inf, geometry)


@defines("AveragePool")
def _average_pool(x, count_include_pad, **geometry):
    counts = _pixel_counts(x, float(count_include_pad), geometry)
    return iv.divide(_pooled(iv.total, x, 0.0, geometry), counts)


@defines("Attention")
def _attention(q, k, v, mask=None, *, is_causal):
    require(q.shape[0] == k.shape[0] and k.shape[:3] == v.shape[:3])
    require(min(*q.shape, *v.shape) > 0 and q.shape[1] % k.shape[1] == 0)
    k, v = (x.moved(lambda part: part.repeat(q.shape[1] // k.shape[1], 1)) for x in (k, v))
    scores = iv.multiply(iv.matmul(q, _swapped(k)), q.shape[3] ** -0.5)
    added = mask or exactly(0.0)
    added = _where(added, exactly(0.0), exactly(-np.inf)) if added.dtype == bool else added
    added = added.moved(lambda part: np.broadcast_to(part, scores.shape))
    is_seen = np.tri(*scores.shape[2:], dtype=bool) | (not is_causal)
    logits = iv.add(scores, iv.add(added, exactly(np.where(is_seen, 0, -np.inf))))
    # ONNX adds the masks, so a masked NaN shows. Leaving that key out is right too.
    is_masked = (added.high == -np.inf) | ~is_seen
    logits = iv.either(logits, iv.select(is_masked, exactly(-np.inf), logits))
    # A query that sees no key gives zeros. In PyTorch so does one whose scores are all -inf.
    is_blind = is_masked.all(-1, keepdims=True)
    weights, zero = _softmax(logits), exactly(0.0)
    may_be_blind = (logits.low == -np.inf).all(-1, keepdims=True)
    weights = iv.select(may_be_blind, iv.either(weights, zero), weights)
    result = iv.matmul(iv.select(is_blind, zero, weights), v)
    return iv.undecided(result, is_blind & ~(scores.is_finite.all() & v.is_finite.all()))


# Quantization


def _along(values, x, axis):
    return _per_channel(values, x, axis) if values.shape else values


def _nearest_integer(x):
    """A tie may go either way, as integer kernels and multiplying by 1 / scale both move it."""
    return apply(np.rint, rounded(x, 2.0**-11))


@defines("QuantizeLinear")
def _quantize(x, scale, zero, axis=1):
    steps = _nearest_integer(iv.divide(x, _along(scale, x, axis)))
    limits = np.iinfo(zero.dtype)
    result = apply(
        lambda a, b: np.clip(a + b, limits.min, limits.max), steps, _along(zero, x, axis)
    )
    # ONNX leaves open what a NaN becomes. It may even be NaN again when it is dequantized.
    return iv.undecided(result.typed(zero.dtype), result.nan)._replace(nan=result.nan)


def _centred(x, zero):
    return apply(np.subtract, x, zero or exactly(0)).typed(np.int32)


@defines("DequantizeLinear")
def _dequantize(x, scale, zero=None, axis=1):
    steps = _cast(_centred(x, zero and _along(zero, x, axis)), 1)
    return rounded(apply(np.multiply, steps, _along(scale, x, axis)))


@defines("DynamicQuantizeLinear")
def _quantize_dynamically(x):
    require(x.low.size)
    low, high = (_clip(iv.largest(end, None), exactly(0.0)) for end in (iv.negative(x), x))
    scale = iv.divide(iv.add(low, high), 255)
    zero = _quantize(low, scale, exactly(np.uint8(0)))
    # ONNX leaves open the scale of a range that is empty or not finite. The layer that follows may
    # be computed in floats, where its sums overflow as any others do.
    is_open = ~(x.is_finite.all() & (scale.low > 0) & (255 * scale.high < iv.LARGEST_SUM))
    return [iv.undecided(result, is_open) for result in (_quantize(x, scale, zero), scale, zero)]


def _integer_layer(layer, x, weight):
    """By docs/onnx.md it may be computed in floats, with the zero point's share as a second sum."""
    sums = layer(x, weight)
    error = ROUNDING * layer(exactly(x.magnitude), exactly(np.full(weight.shape, 255.0))).high
    return Interval(sums.low - error, sums.high + error, sums.nan, sums.dtype)


@defines("MatMulInteger")
def _integer_matmul(a, b, a_zero, b_zero):
    return _integer_layer(_matmul, _centred(a, a_zero), _centred(b, _along(b_zero, b, -1)))


@defines("ConvInteger")
def _integer_conv(x, weight, x_zero, weight_zero, **attributes):
    layer = partial(_conv, **attributes)
    return _integer_layer(layer, _centred(x, x_zero), _centred(weight, weight_zero))
