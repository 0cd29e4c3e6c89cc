"""One delegate's blob: a header, a graph, and perhaps its constants."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from math import prod
from typing import Any

from hotshoe.errors import ModelError
from hotshoe.graph import Constant, Graph, Node, apply, build
from hotshoe.graph.ops.definition import UNBOUNDED
from hotshoe.readers.pte.files import Weights
from hotshoe.readers.pte.flatbuffer import item, part
from hotshoe.readers.pte.xnnpack import schema
from hotshoe.readers.pte.xnnpack.nodes import FLAGS, HARMLESS_FLAGS, NODES
from hotshoe.readers.pte.xnnpack.values import TYPES, Value
from hotshoe.signature import MAX_RANK, DType

_HEADER = struct.Struct("<4x4sHIIIQ")
_INPUT, _OUTPUT = 1, 2
_NO_VALUE = 0xFFFFFFFF


def _operands(node: schema.Node) -> list[int]:
    ids = [value for name, value in vars(node.operation).items() if name.startswith("input")]
    count = int(node.kind[-1]) if node.kind.startswith("Concatenate") else len(ids)
    return ids[:-1] if count == len(ids) == 3 and ids[-1] == _NO_VALUE else ids[:count]


class Blob:
    def __init__(self, data: memoryview, place: object) -> None:
        self._place, self._constants = place, data[:0]
        if bytes(data[4:8]) == b"XH00":
            _, _, start, size, *constants = _HEADER.unpack(part(data, 0, _HEADER.size, "a header"))
            self._constants = part(data, constants[0], constants[1], "a delegate's constants")
            data = part(data, start, size, "a delegate's graph")
        if bytes(data[4:8]) not in (b"XN00", b"XN01"):
            raise ModelError(
                "an XNNPACK delegate is damaged, or newer than this version of Hotshoe"
            )
        self._graph = schema.Graph.decode(data)
        self._values = {value.tensor.id: value for value in map(_value, self._graph.values)}
        # These map the call's argument numbers to the blob's values.
        self.inputs, self.outputs = (
            {v.tensor.argument: v for v in self._values.values() if v.tensor.flags & flag}
            for flag in (_INPUT, _OUTPUT)
        )
        self.keys = [entry.key for entry in self._graph.constants if entry.key]
        types = {value.tensor.datatype for value in self._values.values()}
        self.unsupported = [f"XNNPACK's type number {code}" for code in types - TYPES.keys()]
        for node in self._graph.nodes:
            if node.operation is None or node.kind not in NODES:
                self.unsupported.append(f"XNNPACK's {node.kind}")
            elif flags := node.operation.flags & ~(HARMLESS_FLAGS | FLAGS.get(node.kind, 0)):
                self.unsupported.append(f"XNNPACK's {node.kind} with the flags {flags:#x}")

    def _buffer(
        self, weights: Weights, index: int, dtype: DType, shape: tuple[int, ...]
    ) -> Constant:
        if not self._graph.constants:
            data = item(self._graph.old_buffers, index, "buffer").data
            return weights.constant(data, dtype, shape, (self._place, index))
        entry: schema.ConstantData = item(self._graph.constants, index, "buffer")
        if entry.size != prod(shape) * dtype.itemsize:
            raise ModelError(f"a constant of shape {shape} has {entry.size} bytes")
        if entry.key:
            return weights.constant(weights.named(entry.key, entry.size), dtype, shape, entry.key)
        data = part(self._constants, entry.offset, entry.size, "a constant")
        return weights.constant(data, dtype, shape, (self._place, index))

    def convert(
        self, given: Mapping[int, Node], weights: Weights, graph: Graph, prefix: str
    ) -> dict[int, Node]:
        """Builds the blob's nodes. Inputs and outputs are keyed by the call's argument numbers."""
        # A blob has no scalars: it declares them as vectors of one element.
        stored = {
            v.tensor.id: build.with_rank(given[number], 1) for number, v in self.inputs.items()
        }
        floats: dict[int, Node] = {}

        def as_float(identifier: int) -> Node:
            value = self._values.get(identifier)
            if value is None or not (identifier in stored or value.tensor.buffer):
                raise ModelError(f"nothing gives its tensor {identifier}")
            if identifier not in floats and identifier in stored:
                floats[identifier] = value.dequantized(stored[identifier])
            elif identifier not in floats:
                floats[identifier] = value.constant(lambda *place: self._buffer(weights, *place))
            return floats[identifier]

        for position, node in enumerate(self._graph.nodes):
            operation: Any = node.operation
            result = NODES[node.kind](operation, *map(as_float, _operands(node)))
            if node.bounds and (node.bounds.low, node.bounds.high) != UNBOUNDED:
                # As in PyTorch, the upper bound wins over a higher lower one.
                low, high = min(node.bounds.low, node.bounds.high), node.bounds.high
                result = apply("clamp", result, bounds=(low, high))
            output = self._values[operation.output]
            # A conversion keeps its operand's shape. ExecuTorch may declare NCHW sizes for its
            # NHWC result, as it does before a dynamically quantized convolution.
            if node.kind != "Convert":
                result = output.with_declared_shape(result)
            stored[operation.output] = output.quantized(result)
            floats.pop(operation.output, None)
            graph.add(as_float(operation.output), f"{prefix}{position}:{node.kind}")
        return {number: stored[value.tensor.id] for number, value in self.outputs.items()}


def _value(value: schema.Value) -> Value:
    content, scaling = value.content, None
    if isinstance(content, schema.QuantizedTensor) and content.scaling:
        scaling, content = content.scaling, content.tensor
    if not isinstance(content, schema.Tensor) or len(content.shape) > MAX_RANK:
        raise ModelError("it is damaged: an XNNPACK delegate has a value that is no tensor")
    return Value(content, scaling)
