"""The tables of an XNNPACK delegate's blob, in the order of ExecuTorch's schema.fbs."""

from __future__ import annotations

from collections.abc import Sequence

from hotshoe.readers.pte.flatbuffer import (
    Table,
    number,
    numbers,
    table,
    tables,
    text,
    union,
    unread,
)
from hotshoe.readers.pte.schema import Bytes


def _id() -> int:
    return number("I")  # type: ignore[no-any-return]


class PerChannel(Table):
    scales: tuple[float, ...] = numbers("f")
    axis: int = number("i")
    buffer: int = number("I")


class PerTensor(Table):
    scale: float = number("f")
    zero_point: int = number("i")


class PerToken(Table):
    axes_in_row: int = number("i")


class PerGroup(Table):
    scales: tuple[float, ...] = numbers("f")
    axis: int = number("i")
    group_size: int = number("i")
    old_scales = unread()
    buffer: int = number("I")


class Tensor(Table):
    datatype: int = number("h")
    rank = unread()
    shape: tuple[int, ...] = numbers("I")
    buffer: int = number("I")
    argument: int = number("I")
    flags: int = number("I")
    id = _id()


Scaling = PerChannel | PerTensor | PerToken | PerGroup


class QuantizedTensor(Table):
    tensor: Tensor | None = table(Tensor)
    scaling: Scaling | None = union(PerChannel, PerTensor, PerToken, PerGroup)


class Value(Table):
    content: Tensor | QuantizedTensor | None = union(Tensor, QuantizedTensor)


class Operation(Table):
    """Fields named `input...` hold the ids of its operands, in order."""

    output: int
    flags: int


class Unary(Operation):
    input, output, flags = _id(), _id(), number("I")


class Binary(Operation):
    input, input_second, output, flags = _id(), _id(), _id(), number("I")


class Activation(Operation):
    alpha: float = number("f")
    input, output, flags = _id(), _id(), number("I")


class FullyConnected(Operation):
    input, input_weight, input_bias, output, flags = _id(), _id(), _id(), _id(), number("I")


class Convolution(Operation):
    top, right, bottom, left = (number("I") for _ in range(4))
    height, width, stride_y, stride_x, dilation_y, dilation_x = (number("I") for _ in range(6))
    group_inputs, group_outputs, groups, extra_y, extra_x = (number("I") for _ in range(5))
    input, input_weight, input_bias, output, flags = _id(), _id(), _id(), _id(), number("I")


class Pooling(Operation):
    top, right, bottom, left = (number("I") for _ in range(4))
    height, width, stride_y, stride_x, dilation_y, dilation_x = (number("I") for _ in range(6))
    input, output, flags = _id(), _id(), number("I")


class Rearrangement(Operation):
    rank = unread()
    numbers_of_axes: tuple[int, ...] = numbers("I")
    input, output, flags = _id(), _id(), number("I")


class Resize(Operation):
    height, width = number("I"), number("I")
    input, output, flags = _id(), _id(), number("I")


class Pad(Operation):
    before, after, value = numbers("I"), numbers("I"), number("f")
    input, output, flags = _id(), _id(), number("I")


class Concatenation(Operation):
    axis: int = number("I")
    input, input_2, input_3, input_4 = _id(), _id(), _id(), _id()
    output, flags, input_5 = _id(), number("I"), _id()


class Slice(Operation):
    rank = unread()
    starts, sizes = numbers("I"), numbers("I")
    input, output, flags = _id(), _id(), number("I")


_KINDS: dict[str, type[Operation]] = {
    "Add": Binary,
    "FullyConnected": FullyConnected,
    "Softmax": Unary,
    "Sigmoid": Unary,
    "Transpose": Rearrangement,
    "Clamp": Unary,
    "Conv2d": Convolution,
    "Div": Binary,
    "ResizeBilinear2D": Resize,
    "ConstantPad": Pad,
    "AvgPooling2d": Pooling,
    "Minimum": Binary,
    "DepthwiseConv2d": Convolution,
    "MaxPooling2d": Pooling,
    "Multiply": Binary,
    "Subtract": Binary,
    "Floor": Unary,
    "Convert": Unary,
    "GlobalAvgPooling2d": Unary,
    "Reshape": Rearrangement,
    "ArgMaxPooling2d": Operation,
    "SquareRoot": Unary,
    "Ceiling": Unary,
    "Hardswish": Unary,
    "LeakyReLU": Activation,
    "Maximum": Binary,
    "Negate": Unary,
    "Square": Unary,
    "ELU": Activation,
    "Abs": Unary,
    "PReLU": Binary,
    "Concatenate2": Concatenation,
    "Concatenate3": Concatenation,
    "Concatenate4": Concatenation,
    "Slice": Slice,
    "ScaledDotProductAttention": Operation,
    "BatchMatrixMultiply": Binary,
    "Concatenate5": Concatenation,
    "ConvTranspose2d": Convolution,
    "ReciprocalSquareRoot": Unary,
    **dict.fromkeys(("Log", "Gelu", "Tanh", "Exp", "Sin", "Copy", "Cos", "ApproxGelu"), Unary),
}


class Bounds(Table):
    low: float = number("f")
    high: float = number("f")


class Node(Table):
    operation: Operation | None = union(*(type(name, (kind,), {}) for name, kind in _KINDS.items()))
    debug_handle = unread()
    bounds: Bounds | None = table(Bounds)

    @property
    def kind(self) -> str:
        return type(self.operation).__name__ if self.operation else "node of a newer kind"


class ConstantData(Table):
    offset: int = number("Q")
    size: int = number("Q")
    key: str = text()


class Graph(Table):
    version = unread()
    nodes: Sequence[Node] = tables(Node)
    values: Sequence[Value] = tables(Value)
    external_count, inputs, outputs = unread(), unread(), unread()
    old_buffers: Sequence[Bytes] = tables(Bytes)
    old_sizes = unread()
    constants: Sequence[ConstantData] = tables(ConstantData)
