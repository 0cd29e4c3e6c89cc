"""Motifs for a `DynamicSketch`: arithmetic on sizes, sizes from data, branches and loops."""

import numpy as np
from onnx import TensorProto

from support.search import motifs
from support.search.dynamic_sketch import is_varying
from support.search.intervals import F32
from support.search.semantics import require

DYNAMIC_MOTIFS = {"sizes": {}, "data": {}, "control": {}}
_FLOAT, _INT64 = TensorProto.FLOAT, TensorProto.INT64
_FAR = 2**63 - 1


def motif(**weights):
    return motifs.motif(DYNAMIC_MOTIFS, **weights)


def _varying_axis(g, x):
    axes = [axis for axis, size in enumerate(x.shape) if is_varying([size])]
    return g.pick(*axes) if axes and g.chance(0.8) else g.axis(x) % x.rank


def _length(g, x, axis):
    """An int64 vector of one element, as are the other sizes here."""
    if g.chance(0.5):
        return g.Gather(g.Shape(x), [axis])
    return g.Shape(x, start=axis, end=axis + 1)


def _vector(g, x, axis, size, others):
    """One number for each axis of `x`: `size` for this axis, and `others` for the rest."""
    return g.Concat(*(size if i == axis else [others] for i in range(x.rank)), axis=0)


def _formula(g, size, depth=2):
    """Integer arithmetic, whose result may be negative."""
    if not depth:
        return size
    a, number = _formula(g, size, g.random.randrange(depth)), [g.pick(1, 2, 2, 3, 4, 8)]
    return g.pick(
        lambda: g.add(g.pick("Add", "Sub", "Mul", "Div", "Mod", "Min", "Max"), a, number),
        lambda: g.add(g.pick("Div", "Mod"), g.Sub(a, [5]), [g.pick(2, 3, -2)]),
        lambda: g.Mod(g.Sub(a, [5]), number, fmod=1),
        lambda: g.add(g.pick("Add", "Sub", "Min", "Max"), a, _formula(g, size, depth - 1)),
        lambda: g.Sub(number, a),
        lambda: g.add(g.pick("Neg", "Abs", "Sign"), g.Sub(a, number)),
        lambda: g.Where(g.add(g.pick("Less", "Equal", "Greater"), a, number), size, number),
        lambda: g.Cast(
            g.add(g.pick("Floor", "Ceil", "Identity"), g.Mul(g.Cast(a, to=_FLOAT), 0.75)), to=_INT64
        ),
        lambda: g.Cast(g.Cast(a, to=g.pick(TensorProto.INT32, TensorProto.BOOL)), to=_INT64),
    )()


def _from_shape(g, x):
    return _formula(g, _length(g, x, _varying_axis(g, x)), g.pick(0, 1, 1, 2))


def _from_data(g, x):
    if g.chance(0.25):
        return g.constant([g.varying()])
    is_chosen = g.Greater(g.Reshape(x, [-1]), g.pick(0.1, 0.6, 1.6))
    count = g.ReduceSum(g.Cast(is_chosen, to=_INT64), [0])
    return _formula(g, g.Mod(count, [g.pick(3, 7, 19)]), g.pick(0, 0, 1))


def _sliced(g, x, size):
    axis, stride = _varying_axis(g, x), g.pick(1, 1, 1, 2, 3, -1, -2)
    ends = [size, g.pick([0], [1], [-1], [-3], [5], [_FAR if stride > 0 else -_FAR], size)]
    start, end = g.random.sample(ends, 2)
    return g.Slice(x, start, g.Add(end, [2]) if start is end else end, [axis], [stride])


def _padded(g, x, size):
    axis = _varying_axis(g, x)
    pads = [_vector(g, x, axis, each, 0) for each in g.random.sample([size, [g.pick(0, 1)]], 2)]
    mode = g.pick("constant", "constant", "constant", "edge", "reflect", "wrap")
    return g.Pad(x, g.Concat(*pads, axis=0), mode=mode)


def _ranged(g, x, size):
    ends = g.random.sample([g.Squeeze(size, [0]), g.pick(0, 0, 2)], 2)
    steps = g.Range(*ends, g.pick(1, 1, 2, -1, -3))
    if g.chance(0.4):
        return g.Gather(x, steps, axis=_varying_axis(g, x))
    return g.Mul(g.Unsqueeze(x, [-1]), g.Cast(steps, to=_FLOAT))


def _expanded(g, x, size):
    axis = g.axis(x, 1) % (x.rank + 1)
    wide = g.Unsqueeze(x, [axis])
    return g.pick(
        lambda: g.Expand(wide, _vector(g, wide, axis, size, 1)),
        lambda: g.Tile(x, _vector(g, x, g.axis(x) % x.rank, size, 1)),
        lambda: g.Add(wide, g.ConstantOfShape(_vector(g, wide, axis, size, 1))),
    )()


def _framed(g, x, size):
    """Pads the last axis to a multiple of the size, and splits it into frames."""
    size = g.Max(size, [1])
    rest = g.Mod(g.Neg(_length(g, x, x.rank - 1)), size)
    x = g.Pad(x, g.Concat([0] * (2 * x.rank - 1), rest, axis=0))
    frames = g.pick([-1], g.Div(_length(g, x, x.rank - 1), size))
    return g.Reshape(x, g.Concat(g.Shape(x, end=-1), frames, size, axis=0), allowzero=0)


def _cut(g, x, size):
    axis = _varying_axis(g, x)
    length = _length(g, x, axis)
    size = g.Min(g.Abs(size), length)
    return g.pick(
        lambda: g.Split(x, g.Concat(size, g.Sub(length, size), axis=0), axis=axis, outputs=2),
        lambda: g.TopK(x, g.Max(size, [1]), axis=axis, outputs=2)[:1] * 2,
        lambda: [g.Trilu(x, g.Squeeze(size, [0]), upper=upper) for upper in (0, 1)],
    )()[g.pick(0, 1)]


def _scaled(g, x, size):
    return g.add(g.pick("Mul", "Add"), x, g.Cast(size, to=_FLOAT))


_USES = _sliced, _sliced, _sliced, _padded, _ranged, _expanded, _framed, _cut, _scaled


@motif(sizes=8, control=1)
def size_from_shape(g, x):
    return g.pick(*_USES)(g, x, _from_shape(g, x))


@motif(data=6, control=1)
def size_from_data(g, x):
    return g.pick(*_USES)(g, x, _from_data(g, x))


@motif(data=3)
def selection(g, x):
    axis = _varying_axis(g, x)
    is_kept = g.Greater(x, g.pick(-0.6, 0.1, 1.6))
    if g.chance(0.3):
        return g.Cast(g.NonZero(is_kept), to=_FLOAT)
    if g.chance(0.3):
        return g.Compress(x, g.Reshape(is_kept, [-1]))
    is_kept = g.Greater(g.input(g.floats([x.shape[axis]])), g.pick(-0.6, 0.1, 1.6))
    if g.chance(0.5):
        return g.Compress(x, is_kept, axis=axis)
    return g.Gather(x, g.Squeeze(g.NonZero(is_kept), [0]), axis=axis)


@motif(sizes=1)
def positions(g, x):
    """Adds the first rows of a table, as a transformer does."""
    require(x.rank > 1)
    table, count = g.weight([70, x.shape[-1]]), _length(g, x, x.rank - 2)
    if g.chance(0.5):
        return g.Add(x, g.Slice(table, [0], count, [0], [1]))
    return g.Add(x, g.Gather(table, g.Range(0, g.Squeeze(count, [0]), 1)))


@motif(sizes=1)
def wide_convolution(g, _):
    """Some of its images are large enough for Winograd's method."""
    channels = g.pick(16, 48, 48)
    sides = [g.varying_size((1, 3, 11, 12, 13, 14, 15, 16, 17, 21, 24)) for _ in range(2)]
    x = g.input(g.floats([1, channels, *sides]))
    result = motifs.plain_conv(g, x, channels, 3)
    return g.pick(g.Relu, lambda y: g.Add(y, x), g.Identity)(result)


@motif(sizes=2)
def decoder_attention(g, x):
    """Splits heads, appends to a past, and masks by position."""
    x, heads, depth = motifs.with_rank(g, x, 3), g.pick(1, 2, 4), g.pick(4, 8, 16)
    (batch, length, width), past = x.shape, g.varying()

    def projected():
        rows = g.MatMul(x, g.weight([width, heads * depth], 0.25))
        rows = g.Reshape(rows, g.pick([0, 0, heads, depth], [batch, length, -1, depth]))
        return g.Transpose(rows, perm=[0, 2, 1, 3])

    q, k, v = projected(), projected(), projected()
    if g.chance(0.6):
        k, v = (g.Concat(g.tensor([batch, heads, past, depth]), new, axis=2) for new in (k, v))
    scores = g.Mul(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), 0.25)
    queries, keys = (g.Gather(g.Shape(each), 2) for each in (q, k))
    if g.chance(0.7):
        rows = g.Unsqueeze(g.Range(g.Sub(keys, queries), keys, 1), [1])
        is_seen = g.LessOrEqual(g.Range(0, keys, 1), rows)
        scores = g.Add(scores, g.Where(is_seen, 0.0, g.pick(-np.inf, -1e9)))
    result = g.Transpose(g.MatMul(g.Softmax(scores, axis=-1), v), perm=[0, 2, 1, 3])
    return g.Reshape(result, [0, 0, heads * depth])


# ONNX Runtime is the oracle for these.


@motif(sizes=2, data=1)
def resize(g, x):
    x = motifs.with_rank(g, x, 4)
    how = {
        "mode": g.pick("nearest", "nearest", "linear", "linear", "cubic"),
        "coordinate_transformation_mode": g.pick("half_pixel", "asymmetric", "align_corners"),
        "nearest_mode": g.pick("floor", "round_prefer_floor"),
    }
    if how["mode"] == "nearest" or g.chance(0.5):
        # With these factors no rounding error decides which pixel is the nearest.
        how["coordinate_transformation_mode"] = g.pick("half_pixel", "asymmetric")
        factors = g.pick([2, 2], [2, 2], [0.5, 0.5], [1, 4], [2, 0.25])
        if min(factors) < 1 or g.chance(0.5):
            return g.by_oracle("Resize", x, None, np.float32([1, 1, *factors]), **how)
        return g.by_oracle("Resize", x, None, None, g.Mul(g.Shape(x), [1, 1, *factors]), **how)
    sizes = [g.pick([7], g.Max(g.pick(_from_shape, _from_data)(g, x), [1])) for _ in range(2)]
    return g.by_oracle("Resize", x, None, None, g.Concat(g.Shape(x, end=2), *sizes, axis=0), **how)


@motif(sizes=3)
def window_with_rounding(g, x):
    """Its padding or its last window depends on the remainder of a size."""
    x = motifs.with_rank(g, x, 4, 4, 3)
    size, stride, rank, channels = g.pick(2, 3, 3, 5), g.pick(1, 2, 2, 3), x.rank - 2, x.shape[1]
    how = {"kernel_shape": [size] * rank, "strides": [min(stride, size)] * rank}
    same = {"auto_pad": g.pick("SAME_UPPER", "SAME_LOWER")}
    if g.chance(0.5):
        group = g.pick(1, int(channels))
        require(group)
        weight = g.weight([channels, channels // group, *[size] * rank], 0.25)
        return g.by_oracle(
            g.pick("Conv", "Conv", "ConvTranspose"), x, weight, group=group, **how, **same
        )
    how |= g.pick(same, {"ceil_mode": 1, "pads": [size // 2] * 2 * rank})
    if g.chance(0.5):
        return g.by_oracle("MaxPool", x, **how)
    return g.by_oracle("AveragePool", x, count_include_pad=g.pick(0, 1), **how)


@motif(sizes=1, control=0.5)
def recurrence(g, x):
    x, width = motifs.with_rank(g, x, 3), g.pick(3, 8, 17)
    op, gates = g.pick(("LSTM", 4), ("GRU", 3), ("RNN", 1))
    direction, count = g.pick(("forward", 1), ("reverse", 1), ("bidirectional", 2))
    weights = [g.weight([count, gates * width, n], 1 / 16) for n in (x.shape[2], width)]
    how = {"hidden_size": width, "direction": direction}
    return g.pick(*g.by_oracle(op, x, *weights, outputs=2, **how))


@motif(sizes=2)
def rearrangement(g, x):
    axis = _varying_axis(g, x)
    places = g.Cast(g.Less(g.input(g.floats(x.shape)), 0.0), to=_INT64)
    return g.pick(
        lambda: g.by_oracle("DepthToSpace", g.Concat(x, x, x, x, axis=1), blocksize=2),
        lambda: g.by_oracle("SpaceToDepth", g.Tile(x, [1, 1, 2, 2]), blocksize=2),
        lambda: g.by_oracle(
            "Einsum", x, x, equation=g.pick("...id,...jd->...ij", "...i,...i->...")
        ),
        lambda: g.by_oracle("GatherElements", x, g.Neg(places), axis=axis),
        lambda: g.by_oracle("CumSum", x, axis, exclusive=g.pick(0, 1), reverse=g.pick(0, 1)),
        lambda: g.by_oracle(g.pick("ReduceL2", "ReduceLogSumExp"), x, [axis]),
        lambda: g.by_oracle("GlobalMaxPool", x),
        lambda: g.pick(*g.by_oracle("Split", x, axis=axis, num_outputs=2, outputs=2)),
    )()


@motif(sizes=2)
def indexing(g, x):
    axis, oracle = _varying_axis(g, x), g.by_oracle
    length = _length(g, x, axis)

    def places(shape):
        return g.Mod(g.input(g.integers(shape, np.int64, 0, 99)), length)

    return g.pick(
        lambda: oracle("GatherND", x, g.Mod(places([g.varying(), 1]), _length(g, x, 0))),
        lambda: oracle(
            "ScatterElements", x, g.Sub(places(x.shape), length), g.Mul(x, 0.0), axis=axis
        ),
        lambda: oracle(
            "OneHot", places([g.varying()]), length, np.float32([0, 1]), axis=g.pick(0, 1)
        ),
        lambda: oracle("CenterCropPad", x, _from_shape(g, x), axes=[axis]),
        lambda: oracle("EyeLike", x, k=g.pick(-3, 0, 2)),
        lambda: oracle("ReverseSequence", x, g.Mod(places(x.shape[1:2]), _length(g, x, 0))),
        lambda: oracle("Einsum", g.MatMul(x, g.Transpose(x, perm=[1, 0])), equation="ii->i"),
    )()


@motif(sizes=2)
def image_operator(g, x):
    x, oracle = motifs.with_rank(g, x, 4), g.by_oracle
    grid = [x.shape[0], g.varying(), g.pick(3, g.varying()), 2]
    padding = g.pick("zeros", "border", "reflection")
    angles = [x.shape[0], x.shape[2], 2]
    return g.pick(
        lambda: oracle(
            "GridSample", x, g.tensor(grid), align_corners=g.pick(0, 1), padding_mode=padding
        ),
        lambda: oracle("AffineGrid", g.tensor([x.shape[0], 2, 3]), g.Shape(x)),
        lambda: oracle("LRN", x, size=3),
        lambda: oracle("LpPool", x, kernel_shape=[2, 2], strides=[2, 1], pads=[1, 0, 0, 1]),
        lambda: oracle("DFT", g.ReduceMean(x, [3]), None, g.pick(1, 2), onesided=g.pick(0, 1)),
        lambda: oracle(
            "RotaryEmbedding",
            g.Tile(g.ReduceMean(x, [3]), [1, 1, 1, 4]),
            g.tensor(angles),
            g.tensor(angles),
        ),
    )()


# Branches and loops


def _any_motif(g, x, keeps_shape=False):
    """A body's work. It may be a branch or a loop itself."""
    family = g.pick(*motifs.MOTIFS.values(), *DYNAMIC_MOTIFS.values(), DYNAMIC_MOTIFS["control"])
    for each in g.random.choices([*family], [*family.values()], k=2):
        try:
            with g.attempt():
                result = each(g, x)
                require(result.dtype == F32 and result.rank == x.rank)
                require(not keeps_shape or result.shape == x.shape)
                return result
        except ValueError:
            continue
    return motifs.arithmetic(g, x) if g.chance(0.3) else g.Add(g.Mul(x, 0.5), 0.25)


def _condition(g, x):
    size = g.pick(_from_data, _from_data, _from_shape)(g, x)
    return g.Squeeze(g.pick(g.Less(size, [g.pick(2, 5)]), g.Equal(g.Mod(size, [2]), [0])), [0])


@motif(control=4)
def branch(g, x):
    condition, count = _condition(g, x), g.pick(1, 1, 2)

    def build():
        return [g.pick(_any_motif, _any_motif, lambda *_: x)(g, x) for _ in range(count)]

    results = g.add(
        "If", condition, then_branch=g.body(build), else_branch=g.body(build), outputs=count
    )
    return results if count == 1 else g.pick(*results)


@motif(control=5)
def loop(g, x):
    trips = g.pick(_from_data, _from_shape, lambda *_: g.constant([g.pick(0, 1, 3)]))(g, x)
    trips = g.Squeeze(g.Min(trips, [g.pick(2, 3, 6)]), [0])
    condition = g.pick(None, g.constant(True), _condition(g, x))
    initial, stacks = [x, *g.pick([], [], [x], [g.tensor(x.shape)])], g.pick(0, 0, 1)

    def build(step, go, value, *others):
        size = g.Unsqueeze(step, [0])
        result = g.pick(
            lambda: _any_motif(g, value, keeps_shape=g.chance(0.7)),
            lambda: _any_motif(g, g.Add(value, x), keeps_shape=True),
            lambda: g.Concat(value, _any_motif(g, x, True), axis=_varying_axis(g, x)),
            lambda: g.pick(_sliced, _padded, _scaled)(g, value, g.Add(size, [1])),
        )()
        if condition and g.chance(0.5):
            go = g.pick(_condition(g, result), g.Less(step, 2))
        stacked = [g.pick(result, _scaled(g, x, size), value) for _ in range(stacks)]
        # Two carried values may change places, which a loop that updates in place would get wrong.
        return [go, *g.random.sample([result, *others], 1 + len(others)), *stacked]

    body = g.body(build, [g.constant(0), g.constant(True), *initial], stacks)
    count = len(initial) + stacks
    results = g.add("Loop", trips, condition, *initial, body=body, outputs=count)
    return results if count == 1 else g.pick(*results)


@motif(control=2)
def scan(g, x):
    axis = _varying_axis(g, x)
    require(x.shape[axis] < 20)
    state = g.ReduceSum(x, [axis], keepdims=0)

    def build(value, row):
        result = _any_motif(g, g.Add(g.Mul(value, 0.5), row), keeps_shape=True)
        return [g.pick(result, g.Tanh(result), row), g.pick(result, value)]

    ways = {f"scan_{kind}_directions": [g.pick(0, 1)] for kind in ("input", "output")}
    ways |= {"scan_input_axes": [axis], "scan_output_axes": [g.axis(x)]}
    body = g.body(build, [state, state], shaped=2)  # ONNX Runtime needs the shape of a state too.
    return g.pick(*g.add("Scan", state, x, body=body, num_scan_inputs=1, outputs=2, **ways))
