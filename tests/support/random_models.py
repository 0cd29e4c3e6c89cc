"""Random models of the operators that the passes act on."""

import numpy as np

from support.models import Builder


class RandomImageModel:
    """Keeps each tensor's channels and its scale: at one scale, heights and widths are equal."""

    def __init__(self, seed):
        self.b = Builder(seed=seed)
        self.random = self.b.random
        self.tensors = [(self.b.input("x", ("batch", 4, "height", "width")), 4, 0)]
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        for _ in range(self.random.integers(4, 16)):
            self.tensors.append(self.pick(*steps)(self.b, *self.pick(*self.tensors[-3:])))
        outputs = {
            self.tensors[-1][0],
            self.pick(*self.tensors[1:])[0],
            self.pick(*self.tensors[1:])[0],
        }
        self.model = self.b.model(*sorted(outputs))

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def like(self, channels, scale):
        return self.pick(*[name for name, *kind in self.tensors if kind == [channels, scale]])

    def step_conv(self, b, x, channels, scale):
        count, size, groups = self.pick(4, 8), self.pick(1, 3), self.pick(1, 4)
        bias = self.pick([], [b.weight(count)])
        return (
            b.Conv(
                x,
                b.weight(count, channels // groups, size, size),
                *bias,
                group=groups,
                auto_pad="SAME_UPPER",
            ),
            count,
            scale,
        )

    def step_halve(self, b, x, channels, scale):
        same = {"strides": [2, 2], "kernel_shape": [3, 3], "pads": [1] * 4}
        options = (
            lambda: b.MaxPool(x, **same),
            lambda: b.AveragePool(x, count_include_pad=self.pick(0, 1), **same),
            lambda: b.Conv(
                x, b.weight(channels, channels, 3, 3), strides=[2, 2], auto_pad="SAME_LOWER"
            ),
            lambda: b.Conv(
                b.Pad(x, [0, 0, 1, 1] * 2), b.weight(channels, channels, 3, 3), strides=[2, 2]
            ),
            lambda: b.Slice(x, [0, 0], [99, 99], [2, 3], [2, 2]),
        )
        return self.pick(*options)(), channels, scale + 1

    def step_activation(self, b, x, channels, scale):
        options = (
            b.Relu,
            b.Tanh,
            b.Atan,
            b.Sigmoid,
            b.Neg,
            b.Identity,
            lambda x: b.Clip(x, -0.5, 0.75),
            lambda x: b.Softmax(x, axis=self.pick(1, 2, 3)),
        )
        return self.pick(*options)(x), channels, scale

    def step_constant(self, b, x, channels, scale):
        value = self.pick(np.abs(b.weight(channels, 1, 1)) + 0.5, np.float32([1.5]), 1.0)
        op = self.pick(b.Add, b.Sub, b.Mul, b.Div, b.Max)
        return op(x, value) if self.pick(0, 1) else b.Sub(value, x), channels, scale

    def step_batch_norm(self, b, x, channels, scale):
        vectors = [np.abs(b.weight(channels)) + 0.5 for _ in range(4)]
        return b.BatchNormalization(x, *vectors), channels, scale

    def step_join(self, b, x, channels, scale):
        return self.pick(b.Add, b.Mul, b.Min)(x, self.like(channels, scale)), channels, scale

    def step_concat(self, b, x, channels, scale):
        joined = b.Concat(x, self.like(channels, scale), axis=1)
        return self.pick(
            (joined, 2 * channels, scale),
            (b.Slice(joined, [2], [2 + channels], [1]), channels, scale),
        )

    def step_gate(self, b, x, channels, scale):
        reduce = self.pick(b.ReduceMean, b.ReduceMax)
        return (
            b.Mul(x, b.Sigmoid(reduce(x, self.pick([2, 3], [1], [1, 3], [0, 2])))),
            channels,
            scale,
        )

    def step_tokens(self, b, x, channels, scale):
        rows = b.Transpose(b.Reshape(x, [0, channels, -1]), perm=[0, 2, 1])
        rows = b.Add(b.MatMul(rows, b.weight(channels, channels)), b.weight(channels))
        rows = self.pick(rows, b.LayerNormalization(rows, b.weight(channels), epsilon=0.1))
        return b.Reshape(b.Transpose(rows, perm=[0, 2, 1]), b.Shape(x)), channels, scale

    def step_there_and_back(self, b, x, channels, scale):
        order = self.random.permutation(4)
        return (
            b.Transpose(b.Abs(b.Transpose(x, perm=order)), perm=np.argsort(order)),
            channels,
            scale,
        )

    def step_upsample(self, b, x, channels, scale):
        options = (
            lambda: b.ConvTranspose(x, b.weight(channels, channels, 2, 2), strides=[2, 2]),
            lambda: b.Resize(x, "", np.float32([1, 1, 2, 2]), mode=self.pick("nearest", "linear")),
        )
        return (
            b.AveragePool(self.pick(*options)(), kernel_shape=[2, 2], strides=[2, 2]),
            channels,
            scale,
        )
