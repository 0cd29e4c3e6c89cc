"""Random graphs on awkward tensors, with the results that NumPy gives for them."""

from typing import NamedTuple

import numpy as np

from support.models import Builder

UNARY = {
    "Neg": np.negative,
    "Abs": np.abs,
    "Relu": lambda x: np.maximum(x, 0),
    "LeakyRelu": lambda x: np.where(x < 0, x * 0.01, x),
    "Tanh": np.tanh,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Exp": np.exp,
    "Sin": np.sin,
}
# A rounding error in the operand of one of these could change the result wholly.
ABRUPT = {"Floor": np.floor, "Round": np.rint, "Sign": np.sign, "Sqrt": np.sqrt, "Log": np.log}
BINARY = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Max": np.maximum,
    "Min": np.minimum,
}
COMPARISONS = {"Less": np.less, "GreaterOrEqual": np.greater_equal, "Equal": np.equal}
REDUCTIONS = {
    "ReduceSum": np.sum,
    "ReduceProd": np.prod,
    "ReduceMax": lambda x, **how: np.max(x, initial=-np.inf, **how),
    "ReduceMin": lambda x, **how: np.min(x, initial=np.inf, **how),
    "ReduceMean": np.mean,
}
KEEPING_EXACT = {"Neg", "Abs", "Relu", "Floor", "Round", "Sign", "Max", "Min", "Add", "Sub"}
LARGEST = 50


class Value(NamedTuple):
    name: str
    array: np.ndarray
    is_exact: bool = True


class RandomTensorModel:
    """Sizes of 0 and 1, broadcasting, negative axes, NaN and infinities."""

    def __init__(self, seed):
        self.b = Builder(seed=seed)
        self.random, self.feed = self.b.random, {}
        self.share_of_extremes = self.pick(0, 0.03, 0.2)
        values = [self.leaf(self.shape(self.random.integers(5)), is_input=True)]
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        while len(values) < 10:
            with np.errstate(all="ignore"):
                value = self.pick(*steps)(self.b, self.pick(*values[-3:]))
            if value and value.array.size < 2000 and value.array.ndim < 7:
                finite = value.array[np.isfinite(value.array)]
                values += [value] if np.abs(finite).max(initial=0) < LARGEST else []
        outputs = {v.name: v for v in (self.pick(*values), self.pick(*values), *values[-2:])}
        self.model = self.b.model(*outputs)
        self.expected = [value.array for value in outputs.values()]

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def size(self):
        return 0 if self.random.random() < 0.04 else self.pick(1, 1, 2, 3, 4, 5, 17)

    def shape(self, rank):
        return [self.size() for _ in range(rank)]

    def axis(self, x, extra=0):
        return int(self.random.integers(-x.array.ndim - extra, x.array.ndim + extra))

    def leaf(self, shape, *, is_input=False):
        array = self.random.integers(-8, 9, shape) / 4
        extremes = self.random.choice([np.nan, np.inf, -np.inf], shape)
        array = np.where(self.random.random(shape) < self.share_of_extremes, extremes, array)
        if not is_input and self.pick(0, 1):
            return Value(self.b.Identity(array.astype(np.float32)), array)
        name = self.b.input(f"x{len(self.feed)}", [self.pick(size, None) for size in shape])
        self.feed[name] = array.astype(np.float32)
        return Value(name, array)

    def partner(self, x):
        """A new tensor that broadcasts with `x`."""
        shape = [self.size() if n == 1 else self.pick(n, n, 1) for n in (1, *x.array.shape)]
        return self.leaf(shape[self.random.integers(len(shape) + 1) :])

    def step_unary(self, b, x):
        op, function = self.pick(*{**UNARY, **(ABRUPT if x.is_exact else {})}.items())
        array = np.asarray(function(x.array))
        return Value(getattr(b, op)(x.name), array, x.is_exact and op in KEEPING_EXACT)

    def step_binary(self, b, x):
        op, function = self.pick(*BINARY.items())
        first, second = (x, self.pick(x, *[self.partner(x)] * 3))[:: self.pick(1, -1)]
        array = np.asarray(function(first.array, second.array))
        is_exact = x.is_exact and op in KEEPING_EXACT
        return Value(getattr(b, op)(first.name, second.name), array, is_exact)

    def step_divide(self, b, x):
        divisor = self.partner(x)
        return Value(b.Div(x.name, divisor.name), np.asarray(x.array / divisor.array), False)

    def step_power(self, b, x):
        power = self.pick(0.0, 1.0, 2.0, 3.0)
        return Value(b.Pow(x.name, power), np.asarray(x.array**power), False)

    def step_clip(self, b, x):
        return x._replace(name=b.Clip(x.name, -1.0, 0.5), array=np.asarray(x.array.clip(-1, 0.5)))

    def step_choose(self, b, x):
        (op, function), other = self.pick(*COMPARISONS.items()), self.partner(x)
        name = b.Where(getattr(b, op)(x.name, other.name), b.Neg(x.name), other.name)
        array = np.where(function(x.array, other.array), -x.array, other.array)
        return x.is_exact and Value(name, array)

    def step_reduce(self, b, x):
        (op, function), keeps = self.pick(*REDUCTIONS.items()), self.pick(0, 1)
        if not x.array.ndim or (op == "ReduceMean" and not x.array.size):
            return None
        axes = list({a % x.array.ndim: a for a in (self.axis(x), self.axis(x))}.values())
        array = np.asarray(function(x.array, axis=tuple(axes), keepdims=bool(keeps)))
        return Value(getattr(b, op)(x.name, axes, keepdims=keeps), array, False)

    def step_along(self, b, x):
        if not x.array.ndim:
            return None
        axis = self.axis(x)
        powers = np.exp(x.array - x.array.max(axis, keepdims=True, initial=-np.inf))
        return self.pick(
            Value(b.Softmax(x.name, axis=axis), powers / powers.sum(axis, keepdims=True), False),
            Value(b.CumSum(x.name, axis), x.array.cumsum(axis), x.is_exact),
        )

    def step_product(self, b, x):
        if not x.array.ndim:
            return None
        other = self.leaf([*self.pick([], [], [1]), x.array.shape[-1], self.size()])
        return Value(b.MatMul(x.name, other.name), x.array @ other.array, False)

    def step_pool(self, b, x):
        if x.array.ndim not in (3, 4) or min(x.array.shape[2:]) < 2:
            return None
        op, function = self.pick(("MaxPool", np.max), ("AveragePool", np.mean))
        if op == "MaxPool" and np.isnan(x.array).any():
            return None  # ONNX leaves this open, and xnnpack may skip the NaN.
        window, axes = [2] * (x.array.ndim - 2), tuple(range(2, x.array.ndim))
        windows = np.lib.stride_tricks.sliding_window_view(x.array, window, axes)
        array = function(windows, axis=tuple(range(-len(axes), 0)))
        return Value(getattr(b, op)(x.name, kernel_shape=window), array, False)

    def step_transpose(self, b, x):
        order = self.random.permutation(x.array.ndim)
        name = len(order) and b.Transpose(x.name, perm=order)
        return name and x._replace(name=name, array=x.array.transpose(order))

    def step_reshape(self, b, x):
        axis, shape = self.axis(x, 1), self.random.permutation([*x.array.shape, 1])
        return self.pick(
            Value(b.Unsqueeze(x.name, [axis]), np.expand_dims(x.array, axis), x.is_exact),
            Value(b.Reshape(x.name, shape, allowzero=1), x.array.reshape(shape), x.is_exact),
        )

    def step_expand(self, b, x):
        other = self.partner(x)
        array = np.broadcast_arrays(x.array, other.array)[0]
        return x._replace(name=b.Expand(x.name, b.Shape(other.name)), array=array)

    def step_index(self, b, x):
        if not x.array.ndim:
            return None
        size = x.array.shape[axis := self.axis(x)]
        if size and self.pick(0, 1):
            indices = self.random.integers(-size, size, self.shape(self.pick(0, 1, 2)))
            name = b.Gather(x.name, indices, axis=axis)
        else:
            start, end, step = self.pick((1, 99, 1), (0, -1, 1), (-2, 99, 2), (-1, -99, -1))
            indices = np.arange(size)[start:end:step]
            name = b.Slice(x.name, [start], [end], [axis], [step])
        return x._replace(name=name, array=np.asarray(np.take(x.array, indices, axis)))

    def step_grow(self, b, x):
        if not x.array.ndim:
            return None
        axis, shape = self.axis(x), list(x.array.shape)
        shape[axis] = self.size()
        if self.pick(0, 1):
            other = self.leaf(shape)
            name, added = b.Concat(other.name, x.name, axis=axis), other.array
        else:
            fill = self.pick(0.0, 1.5, -np.inf)
            name, added = b.Pad(x.name, [shape[axis], 0], fill, [axis]), np.full(shape, fill)
        return x._replace(name=name, array=np.concatenate([added, x.array], axis))
