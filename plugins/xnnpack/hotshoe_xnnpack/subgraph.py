"""Writes the blob that native/subgraph.c reads. Its 64-bit words are laid out so:

blob   the value count, the values, then nodes to the end
value  its `Storage`; its index there, or the number itself for a literal; its rank; its sizes;
       its `Datatype`; unless that is FLOAT, either its scale and zero point, or the weight that
       holds its scales and the length of a block
node   its `Kind`, its output, the input count, the inputs, the parameter count, the parameters

A blob with no values is for native/libm.c. Its second word names a function.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, TypeVar, cast

import numpy as np

from hotshoe.graph import Node, Shape, broadcast
from hotshoe.plugins import Partition, Program
from hotshoe_xnnpack.support import BINARY, REDUCTIONS, UNARY

Quantization = tuple[float, int]
_Result = TypeVar("_Result")


class Storage(IntEnum):
    INTERNAL, INPUT, OUTPUT, MAPPED, DEFERRED, LITERAL = range(6)


class Kind(IntEnum):
    UNARY, BINARY, FULLY_CONNECTED, BATCH_MATMUL, CONVOLUTION, DECONVOLUTION = range(6)
    MAX_POOL, AVERAGE_POOL, SOFTMAX, REDUCE, RESHAPE, TRANSPOSE, SLICE, PAD = range(6, 14)
    CONCATENATE = 14


class Datatype(IntEnum):
    """The values are XNNPACK's numbers for the types."""

    FLOAT, INT8, UINT8 = 1, 3, 4
    INT8_CHANNELS, INT32_CHANNELS, INT4_CHANNELS, INT8_DYNAMIC, INT4_BLOCKS = 6, 7, 8, 9, 12


# The lowerings also use these operators of XNNPACK's, which the graph does not have.
_UNARY = {**UNARY, "convert": 5, "rsqrt": 15}
_BINARY = {**BINARY, "copysign": 6, "prelu": 8}
_REDUCTIONS = {**REDUCTIONS, "mean_of_squares": 3}

# The result of a movement has the type of its input.
_MOVEMENTS = (Kind.MAX_POOL, Kind.RESHAPE, Kind.TRANSPOSE, Kind.SLICE, Kind.PAD, Kind.CONCATENATE)
_ACTIVATIONS = {np.dtype(np.int8): Datatype.INT8, np.dtype(np.uint8): Datatype.UINT8}
_UNIT = (1.0, 0)


@dataclass(slots=True)
class _QuantizedType:
    """A type that several values share. It has no scale until an operator gives it one."""

    datatype: Datatype
    parameters: tuple[float, int] | None = None


def flattened(attrs: Mapping[str, Any]) -> list[Any]:
    return [p for value in attrs.values() for p in (value if isinstance(value, tuple) else [value])]


class Subgraph:
    """Builds the blob of one partition. Methods name a value by its index in the blob."""

    def __init__(self, partition: Partition) -> None:
        self._values: list[tuple[int, float, Shape]] = []
        self._types: dict[int, _QuantizedType] = {}
        self._nodes: list[float] = []
        self._weights: list[Node] = []
        self._shared: dict[Hashable, Any] = {}
        self._outputs = {node: index for index, node in enumerate(partition.outputs)}
        self._results = {
            node: self.typed(self._value(Storage.INPUT, index, node.shape), node.dtype)
            for index, node in enumerate(partition.inputs)
        }

    def _value(self, storage: Storage, place: float, shape: Shape) -> int:
        self._values.append((storage, place, shape))
        return len(self._values) - 1

    def _weight(self, storage: Storage, node: Node, shape: Shape | None = None) -> int:
        self._weights.append(node)
        value = self._value(storage, len(self._weights) - 1, shape or node.shape)
        return self.typed(value, node.dtype)

    def __getitem__(self, node: Node) -> int:
        """Gives the value that holds a node's result."""
        # Each use of a constant gets a value of its own, with its own type and packed form.
        return self._weight(Storage.MAPPED, node) if node.constant else self._results[node]

    def __setitem__(self, node: Node, value: int) -> None:
        self._results[node] = value
        if node in self._outputs:
            self._values[value] = (Storage.OUTPUT, self._outputs[node], node.shape)

    def shape(self, value: int) -> Shape:
        return self._values[value][2]

    def reshaped(self, node: Node, shape: Shape) -> int:
        """Gives a value that holds a node's result in another shape."""
        if node.constant:
            return self._weight(Storage.MAPPED, node, shape)
        return self[node] if shape == node.shape else self.add(Kind.RESHAPE, shape, [self[node]])

    def packed(self, node: Node, shape: Shape | None = None) -> int:
        """Adds a constant that XNNPACK reads only to pack it, through its weights cache."""
        return self._weight(Storage.DEFERRED, node, shape)

    def literal(self, number: float) -> int:
        return self._value(Storage.LITERAL, float(number), ())

    def typed(self, value: int, dtype: Any, quantization: Quantization | None = None) -> int:
        if dtype in _ACTIVATIONS:
            self._types[value] = _QuantizedType(_ACTIVATIONS[dtype], quantization)
        return value

    def quantization(self, value: int, wanted: Quantization = _UNIT) -> Quantization:
        """Gives a value's scale and zero point. If it has none yet, it takes `wanted`."""
        shared = self._types[value]
        shared.parameters = shared.parameters or wanted
        return shared.parameters

    def with_scales(self, value: int, datatype: Datatype, scales: Node, block: int = 0) -> int:
        """Gives a weight a scale for each channel, or for each block of a channel."""
        self._weights.append(scales)
        self._types[value] = _QuantizedType(datatype, (len(self._weights) - 1, block))
        return value

    def dynamic_int8(self, x: int) -> int:
        """Quantizes each row of a float value with a scale of its own."""
        value = self.unary("convert", x)
        self._types[value] = _QuantizedType(Datatype.INT8_DYNAMIC)
        return value

    def once(self, build: Callable[..., _Result], *arguments: Hashable) -> _Result:
        """Calls `build(self, *arguments)`, and reuses its result for the same arguments."""
        key = (build, *arguments)
        if key not in self._shared:
            self._shared[key] = build(self, *arguments)
        return cast(_Result, self._shared[key])

    def unary(self, op: str, x: int, *parameters: float) -> int:
        return self.add(Kind.UNARY, self.shape(x), [x], _UNARY[op], *map(float, parameters))

    def clamp(self, x: int, low: float, high: float) -> int:
        return x if (low, high) == (-np.inf, np.inf) else self.unary("clamp", x, low, high)

    def binary(self, op: str, a: int, b: int, *bounds: float) -> int:
        shape = broadcast(self.shape(a), self.shape(b))
        return self.add(Kind.BINARY, shape, [a, b], _BINARY[op], *bounds)

    def reduce(self, op: str, x: int, axes: Sequence[int]) -> int:
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(self.shape(x)))
        return self.add(Kind.REDUCE, shape, [x], _REDUCTIONS[op], len(axes), *axes)

    def add(self, kind: Kind, shape: Shape, inputs: Sequence[int], *parameters: float) -> int:
        """Adds a node, and gives its output."""
        output = self._value(Storage.INTERNAL, 0, shape)
        self._nodes += (kind, output, len(inputs), *inputs, len(parameters), *parameters)
        if inputs[0] in self._types and kind in _MOVEMENTS:
            self._types[output] = self._types[inputs[0]]
        return output

    def program(self) -> Program:
        words: list[Any] = [len(self._values)]
        for value, (storage, place, shape) in enumerate(self._values):
            words += (storage, place, len(shape), *shape)
            own = self._types.get(value)
            words += (own.datatype, *self.quantization(value)) if own else (Datatype.FLOAT,)
        return Program.from_words(words + self._nodes, self._weights)
