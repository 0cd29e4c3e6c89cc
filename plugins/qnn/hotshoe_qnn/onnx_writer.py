"""Writes the few ONNX messages that QNN's provider reads, which saves depending on `onnx`."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from hotshoe_qnn.description import Description, Operation
from hotshoe_qnn.preparation import Array

_IR_VERSION, _OPSET = 10, 20
_ELEMENT_TYPES = {"int64": 7, "float16": 10}
# For each kind of attribute, its AttributeType and the field that holds it.
_ATTRIBUTES = {float: (1, 2), int: (2, 3), str: (3, 4), list: (7, 8)}


def _varint(number: int) -> bytes:
    number %= 1 << 64
    groups = [number >> shift & 0x7F for shift in range(0, number.bit_length() or 1, 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


def _field(number: int, value: Any) -> bytes:
    if isinstance(value, list):
        return b"".join([_field(number, each) for each in value])
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    if isinstance(value, float):
        return _varint(number << 3 | 5) + struct.pack("<f", value)
    data: bytes = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _message(fields: dict[int, Any]) -> bytes:
    """The keys are the field numbers of onnx.proto. A list is a repeated field."""
    return b"".join([_field(number, value) for number, value in fields.items()])


def _attribute(name: str, value: Any) -> bytes:
    kind, field = _ATTRIBUTES[type(value)]
    return _message({1: name, field: value, 20: kind})


def _node(operation: Operation) -> bytes:
    op, inputs, output, attributes = operation
    encoded = [_attribute(*item) for item in attributes.items()]
    return _message({1: inputs, 2: output, 3: f"{op}_{output}", 4: op, 5: encoded})


def _tensor(name: str, array: Array) -> bytes:
    element = _ELEMENT_TYPES[array.dtype.name]
    return _message({1: list(array.shape), 2: element, 8: name, 9: array.tobytes()})


def _value_info(name: str, shape: Sequence[int]) -> bytes:
    sizes = _message({1: [_message({1: size}) for size in shape]})
    return _message({1: name, 2: _message({1: _message({1: _ELEMENT_TYPES["float16"], 2: sizes})})})


def write_model(description: Description, weights: Iterable[tuple[str, Array]]) -> bytes:
    literals = [(name, np.array(values, dtype)) for name, dtype, values in description.literals]
    outputs = [*description.results, *((check.name, (1,)) for check in description.checks)]
    graph = {
        1: [_node(operation) for operation in description.operations],
        2: "partition",
        5: [_tensor(*pair) for pairs in (literals, weights) for pair in pairs],
        11: [_value_info(source.name, source.shape) for source in description.inputs],
        12: [_value_info(name, shape) for name, shape in outputs],
    }
    return _message({1: _IR_VERSION, 7: _message(graph), 8: _message({2: _OPSET})})
