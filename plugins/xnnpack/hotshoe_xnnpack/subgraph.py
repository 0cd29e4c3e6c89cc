"""Writes the blob that native/subgraph.c reads. In words:

blob   the value count, the values, then nodes to the end
value  its `Storage`; its index there, or the number itself for a literal; its rank; its sizes
node   its `Kind`, its output, the input count, the inputs, the parameter count, the parameters
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum

from hotshoe.graph import Node
from hotshoe.plugins import Partition, Program, pack_words

Shape = tuple[int, ...]


class Storage(IntEnum):
    INTERNAL, INPUT, OUTPUT, MAPPED, DEFERRED, LITERAL = range(6)


class Kind(IntEnum):
    UNARY, BINARY, FULLY_CONNECTED, BATCH_MATMUL, CONVOLUTION, DECONVOLUTION = range(6)
    MAX_POOL, AVERAGE_POOL, SOFTMAX, REDUCE, RESHAPE, TRANSPOSE, SLICE, PAD = range(6, 14)
    CONCATENATE = 14


class Subgraph:
    """A value is its number in the blob."""

    def __init__(self, partition: Partition) -> None:
        self._values: list[tuple[int, float, Shape]] = []
        self._nodes: list[float] = []
        self._weights: list[Node] = []
        self._outputs = {node: index for index, node in enumerate(partition.outputs)}
        self._results = {
            node: self._value(Storage.INPUT, index, node.shape)
            for index, node in enumerate(partition.inputs)
        }

    def _value(self, storage: Storage, place: float, shape: Shape) -> int:
        self._values.append((storage, place, shape))
        return len(self._values) - 1

    def _weight(self, storage: Storage, node: Node) -> int:
        self._weights.append(node)
        return self._value(storage, len(self._weights) - 1, node.shape)

    def __getitem__(self, node: Node) -> int:
        """The value that holds a node's result."""
        # Each use of a constant gets a value of its own, which XNNPACK's optimizer may reshape.
        return self._weight(Storage.MAPPED, node) if node.constant else self._results[node]

    def __setitem__(self, node: Node, value: int) -> None:
        self._results[node] = value
        if node in self._outputs:
            self._values[value] = (Storage.OUTPUT, self._outputs[node], node.shape)

    def packed(self, node: Node) -> int:
        """A constant that XNNPACK reads only to pack it, through its weights cache."""
        return self._weight(Storage.DEFERRED, node)

    def literal(self, number: float) -> int:
        return self._value(Storage.LITERAL, float(number), ())

    def add(self, kind: Kind, shape: Shape, inputs: Sequence[int], *parameters: float) -> int:
        """Adds a node, and gives its output."""
        output = self._value(Storage.INTERNAL, 0, shape)
        self._nodes += (kind, output, len(inputs), *inputs, len(parameters), *parameters)
        return output

    def program(self) -> Program:
        words: list[float] = [len(self._values)]
        for storage, place, shape in self._values:
            words += (storage, place, len(shape), *shape)
        return Program(pack_words(words + self._nodes), self._weights)
