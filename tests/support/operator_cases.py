"""For each operator, a function that draws its operands and attributes."""

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from support.graphs import Weight

F32 = ["float32"]
# float32 comes up most, as it is what models use and what every backend takes.
FLOATS = [*F32 * 6, "float64", "float16"]
INTEGERS = ["int64", "int32", "int8", "uint8"]
NUMBERS = FLOATS + INTEGERS
EVERY_TYPE = [*NUMBERS, "bool", "int16", "uint16", "uint32", "uint64"]

SIZES = st.sampled_from([1, 2, 3, 4, 5, 7, 2, 3, 16, 33, 70, 0])
CHANNELS = st.sampled_from([1, 2, 3, 8, 17, 40, 70])
BOUNDS = st.sampled_from([(-np.inf, np.inf), (0.0, np.inf), (-0.5, 0.75)])
MOST_ELEMENTS = 60_000


class Case:
    def __init__(self, draw, operand_type="float32"):
        self.draw, self.operand_type = draw, operand_type
        self.random = np.random.default_rng(draw(st.integers(0, 3)))

    def pick(self, *choices):
        return self.draw(st.sampled_from(choices))

    def between(self, low, high):
        return self.draw(st.integers(low, high))

    def shape(self, fewest=0, most=5, sizes=SIZES):
        shape = tuple(self.draw(st.lists(sizes, min_size=fewest, max_size=most)))
        assume(np.prod(shape) <= MOST_ELEMENTS)
        return shape

    def array(self, shape, dtype="float32", low=-4, high=4):
        if dtype == "bool":
            return np.asarray(self.random.random(shape) < 0.5)
        if np.dtype(dtype).kind == "f":
            values = np.asarray(self.random.uniform(low, high, shape))
            return values.astype(self.operand_type if dtype == "float32" else dtype).astype(dtype)
        return np.asarray(
            self.random.integers(max(low, 0) if dtype[0] == "u" else low, high, shape), dtype
        )

    def layer_weights(self, shape, terms):
        """Scaled as a trained layer's are, so that many of the sums fall within its bounds."""
        limit = max(terms, 1) ** -0.5
        return self.array(shape, low=-limit, high=limit)

    def any_array(self, types, fewest=0):
        return self.array(self.shape(fewest), self.pick(*types))

    def maybe_weight(self, array):
        return Weight(array) if self.pick(True, False) else array

    def broadcast_to(self, shape, fewest=0):
        kept = shape[self.between(0, len(shape) - fewest) :]
        return tuple(self.pick(size, size, 1) for size in kept)

    def axis(self, x):
        return self.between(0, x.ndim - 1)

    def indices(self, shape, size):
        assume(size)
        return self.array(shape, self.pick("int64", "int32"), -size, size)


def unary(types=FLOATS, low=-4, high=4, **choices):
    def case(c):
        attrs = {name: c.pick(*values) for name, values in choices.items()}
        return [c.array(c.shape(), c.pick(*types), low, high)], attrs

    return case


def binary(types=NUMBERS, left=(-4, 4), right=(-4, 4), whole=False, nonzero=False):
    def case(c):
        shape, dtype = c.shape(), c.pick(*types)
        a, b = (c.array(c.broadcast_to(shape), dtype, *limits) for limits in (left, right))
        a, b = (np.asarray(np.round(x)) for x in (a, b)) if whole else (a, b)
        b = np.where(np.abs(b) < 0.5, 1, b).astype(dtype) if nonzero else b
        return [a, c.maybe_weight(b)], {}

    return case


def where(c):
    shape, dtype = c.shape(), c.pick(*EVERY_TYPE)
    return [c.array(c.broadcast_to(shape), kind) for kind in ("bool", dtype, dtype)], {}


def cast(c):
    source, target = c.pick(*EVERY_TYPE), c.pick(*EVERY_TYPE)
    low = 0 if target[0] == "u" and source[0] == "f" else -100
    return [c.array(c.shape(), source, low, 100)], {"dtype": np.dtype(target)}


def reshape(c):
    x = c.any_array(EVERY_TYPE)
    sizes = c.draw(st.permutations(x.shape))
    joined = c.between(0, x.ndim)
    return [x], {"shape": (int(np.prod(sizes[:joined])), *sizes[joined:])}


def expand(c):
    shape = c.shape()
    return [c.array(c.broadcast_to(shape), c.pick(*EVERY_TYPE))], {"shape": shape}


def transpose(c):
    x = c.any_array(EVERY_TYPE, 1)
    return [x], {"order": tuple(c.draw(st.permutations(range(x.ndim))))}


def slice_(c):
    x, plain = c.any_array(EVERY_TYPE, 1), c.pick(True, False)
    cuts = [range(size)[c.draw(st.slices(size))] for size in x.shape]
    cuts = (
        [range(size)[c.between(0, size // 2) : c.between(size // 2, size) + 1] for size in x.shape]
        if plain
        else cuts
    )
    starts, steps, shape = zip(*((cut.start, cut.step, len(cut)) for cut in cuts), strict=True)
    return [x], {"starts": starts, "steps": steps, "shape": shape}


def concat(c):
    x = c.any_array(EVERY_TYPE, 1)
    axis = c.axis(x)
    shapes = [
        (*x.shape[:axis], size, *x.shape[axis + 1 :])
        for size in c.draw(st.lists(st.integers(0, 5), max_size=9))
    ]
    return [x, *(c.maybe_weight(c.array(shape, x.dtype.name)) for shape in shapes)], {"axis": axis}


def pad(c):
    x = c.any_array(EVERY_TYPE, 1)
    before, after = (tuple(c.between(0, 2) for _ in x.shape) for _ in range(2))
    zero, other = Weight(np.zeros((), x.dtype)), c.maybe_weight(c.array((), x.dtype.name))
    return [x, c.pick(zero, other)], {"before": before, "after": after}


def gather(c):
    x = c.any_array(EVERY_TYPE, 1)
    axis = c.axis(x)
    return [c.maybe_weight(x), c.indices(c.shape(0, 2, st.integers(0, 4)), x.shape[axis])], {
        "axis": axis
    }


def gather_elements(c):
    x = c.any_array(EVERY_TYPE, 1)
    axis = c.axis(x)
    shape = [
        c.between(1, 5) if i == axis else c.between(size // 2, size)
        for i, size in enumerate(x.shape)
    ]
    return [x, c.indices(shape, x.shape[axis])], {"axis": axis}


def gather_nd(c):
    x = c.any_array(EVERY_TYPE, 1)
    batch_axes = c.axis(x)
    rows = (*x.shape[:batch_axes], *c.shape(1, 2, st.integers(1, 4)))
    addressed = x.shape[batch_axes : c.between(batch_axes + 1, x.ndim)]
    indices = np.stack([c.indices(rows, size) for size in addressed], -1)
    return [x, indices], {"batch_axes": batch_axes}


def scatter_nd(c):
    x = c.any_array(EVERY_TYPE, 1)
    depth = c.between(1, x.ndim)
    assume(x.size)
    places = c.random.permutation(int(np.prod(x.shape[:depth])))[: c.between(0, 6)]
    indices = np.stack(np.unravel_index(places, x.shape[:depth]), -1)
    return [x, indices, c.array((len(places), *x.shape[depth:]), x.dtype.name)], {}


def sizes(c):
    values = tuple(c.draw(st.lists(arrays.from_dtype(np.dtype("int64")), max_size=5)))
    return [], {"values": tuple(map(int, values)), "shape": (len(values),)}


def reduction(low=-4, high=4, types=NUMBERS):
    def case(c):
        x = c.array(c.shape(1), c.pick(*types), low, high)
        first = c.axis(x)
        return [x], {"axes": tuple(range(first, c.between(first, x.ndim - 1) + 1))}

    return case


def along_axis(types=NUMBERS, empty=True):
    def case(c):
        x = c.any_array(types, 1)
        assume(empty or x.size)
        return [x], {"axis": c.axis(x)}

    return case


def layer_norm(c):
    x = c.array((*c.shape(0, 3), c.pick(1, 8, 17, 64, 130))) + c.pick(0, 5)
    affine = [c.maybe_weight(c.array(x.shape[-1:])) for _ in range(c.pick(0, 2))]
    return [x, *affine], {"epsilon": c.pick(1e-5, 0.1)}


def matmul(c):
    dtype, batch = c.pick(*F32 * 8, "float64", "int32", "int64"), c.shape(0, 2, st.integers(1, 3))
    rows, depth, columns = (c.draw(SIZES | CHANNELS) for _ in range(3))
    attrs = {"transpose_b": c.pick(False, True)}
    right = (columns, depth) if attrs["transpose_b"] else (depth, columns)
    a = c.array((*c.broadcast_to(batch), rows, depth), dtype)
    shape = (*c.broadcast_to(batch), *right)
    b = c.maybe_weight(
        c.layer_weights(shape, depth) if dtype == "float32" else c.array(shape, dtype)
    )
    if dtype != "float32":
        return [a, b], attrs
    bias = [c.maybe_weight(c.array((columns,))) for _ in range(c.between(0, 1))]
    return [a, b, *bias], {**attrs, "bounds": c.draw(BOUNDS)}


def _window(c, channels):
    window = (c.between(1, 5), c.between(1, 5))
    strides, dilations = ((c.pick(1, 1, 2, 3), c.pick(1, 1, 2, 3)) for _ in range(2))
    dilations = c.pick(dilations, (1, 1))
    pads = tuple(c.between(0, size - 1) for size in window * 2)
    sides = [
        (size - 1) * step + c.between(1, 9) for size, step in zip(window, dilations, strict=True)
    ]
    x = c.array((c.between(1, 2), *sides, channels))
    return x, window, {"strides": strides, "dilations": dilations, "pads": pads}


def _convolution(c):
    groups, depth, count = c.pick(
        (1, c.draw(CHANNELS), c.draw(CHANNELS)),
        (c.draw(CHANNELS), 1, 1),
        (3, c.between(1, 4), c.between(1, 4)),
    )
    x, window, attrs = _window(c, groups * depth)
    weights = [
        c.layer_weights((groups * count, *window, depth), np.prod(window) * depth),
        c.array((groups * count,)),
    ]
    wrap = c.pick(Weight, Weight, Weight, np.asarray)
    return [x, *map(wrap, weights[: c.between(1, 2)])], {**attrs, "groups": groups}


def conv(c):
    if c.between(0, 5):
        operands, attrs = _convolution(c)
        more = c.pick(0, 0, 2)
        return operands, {
            **attrs,
            "pads": tuple(p + more for p in attrs["pads"]),
            "bounds": c.draw(BOUNDS),
        }
    # Large enough for a backend to pick Winograd's way.
    x = c.array((c.between(1, 2), c.between(12, 17), c.between(14, 16), 48))
    weights = [c.layer_weights((50, 3, 3, 48), 9 * 48), c.array((50,))][: c.between(1, 2)]
    pads = (1, c.between(0, 1), 1, c.between(0, 1))
    return [x, *map(Weight, weights)], {
        "pads": pads,
        "bounds": c.pick((-np.inf, np.inf), (0.0, np.inf)),
    }


def conv_transpose(c):
    operands, attrs = _convolution(c)
    pads = tuple(p // 2 for p in attrs["pads"])
    return operands, {
        **attrs,
        "pads": pads,
        "extra": tuple(c.between(0, s - c.pick(1, 1, 0)) for s in attrs["strides"]),
    }


def pool(c):
    x, window, attrs = _window(c, c.draw(CHANNELS))
    return [x], {**attrs, "window": window}


def attention(c):
    batch = c.shape(0, 2, st.integers(1, 3))
    queries, keys, depth, width = (
        c.pick(1, 5, 70, 140),
        c.draw(SIZES),
        c.draw(CHANNELS),
        c.draw(CHANNELS),
    )
    operands = [
        c.array((*batch, *pair), low=-1, high=1)
        for pair in ((queries, depth), (keys, depth), (keys, width))
    ]
    if c.pick(True, False):
        mask = c.array(c.broadcast_to((*batch, queries, keys), fewest=2))
        mask[..., 1::3] = c.pick(-np.inf, -3e38)
        operands.append(c.maybe_weight(mask))
    return operands, {"scale": c.pick(1.0, 0.125)}


CASES = {
    **dict.fromkeys(["abs", "neg", "sign"], unary(NUMBERS)),
    **dict.fromkeys(["floor", "ceil", "round", "exp", "sin", "cos", "atan", "isnan"], unary()),
    **dict.fromkeys(["tanh", "erf", "sigmoid", "softplus", "hardswish"], unary(low=-9, high=9)),
    **dict.fromkeys(["gelu", "gelu_tanh"], unary(low=-9, high=9)),
    **dict.fromkeys(["sqrt", "log", "log1p"], unary(low=0.01, high=50)),
    **dict.fromkeys(["leaky_relu", "elu"], unary(alpha=[0.2, 1.0, 2.5, -0.5])),
    "clamp": unary(bounds=[(0.0, np.inf), (-np.inf, 1.0), (-1.5, 2.0), (1.0, 1.0)]),
    "not": unary(["bool"]),
    **dict.fromkeys(["add", "sub", "mul", "max", "min"], binary()),
    **dict.fromkeys(["div", "mod", "fmod"], binary(left=(-50, 50), nonzero=True)),
    "pow": binary(left=(1, 4), right=(-2, 4)),
    **dict.fromkeys(["equal", "less", "less_equal"], binary(whole=True)),
    **dict.fromkeys(["and", "or", "xor"], binary(["bool"])),
    "where": where,
    "cast": cast,
    "reshape": reshape,
    "expand": expand,
    "transpose": transpose,
    "slice": slice_,
    "concat": concat,
    "pad": pad,
    "gather": gather,
    "gather_elements": gather_elements,
    "gather_nd": gather_nd,
    "scatter_nd": scatter_nd,
    "iota": lambda c: ([], {"count": c.draw(SIZES)}),
    "sizes": sizes,
    **dict.fromkeys(["reduce_sum", "reduce_mean"], reduction(-1, 4)),
    **dict.fromkeys(["reduce_max", "reduce_min"], reduction()),
    "reduce_prod": lambda c: c.pick(reduction(0.99, 1.01, FLOATS), reduction(-2, 3, INTEGERS))(c),
    **dict.fromkeys(["argmax", "argmin"], along_axis(empty=False)),
    "cumsum": along_axis(),
    "softmax": along_axis(F32),
    "layer_norm": layer_norm,
    "matmul": matmul,
    "conv": conv,
    "conv_transpose": conv_transpose,
    **dict.fromkeys(["max_pool", "avg_pool"], pool),
    "attention": attention,
}
