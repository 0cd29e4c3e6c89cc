"""Writes the bytes that libhotshoe runs, in the format that docs/bundles.md gives.

Bundles hold them, so any change needs a new version, and the reader must keep the old one.
"""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hotshoe.graph import Graph, Node
from hotshoe.native.tensors import TYPE_CODES
from hotshoe.planning.memory import place
from hotshoe.plugins import Partition, Program
from hotshoe.signature import DType

_VERSION = 1


class Step(NamedTuple):
    backend: int
    partition: Partition
    program: Program


def type_words(dtype: DType, shape: Sequence[int]) -> tuple[int, ...]:
    return TYPE_CODES[dtype.kind], dtype.itemsize * 8, len(shape), *shape


def _type(node: Node) -> tuple[int, ...]:
    return type_words(node.dtype, node.shape)


def packed(words: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(words)}q", *words)


def encode(graph: Graph, steps: Sequence[Step], views: Mapping[Node, Node]) -> bytes:
    buffers = [*graph.inputs, *graph.outputs]
    offsets, arena_size = place(buffers, [step.partition for step in steps], views)
    numbers = {node: index for index, node in enumerate(buffers)}

    operand_count, parts = 0, []
    for backend, (_, inputs, outputs), (blob, weights) in steps:
        operand_count += len(inputs) + len(outputs) + len(weights)
        words = [backend, len(inputs), len(outputs), len(weights)]
        words += [numbers.setdefault(node, len(numbers)) for node in (*inputs, *outputs)]
        for weight in weights:
            words += _type(weight)
        parts += [packed([*words, len(blob)]), blob, bytes(-len(blob) % 8)]

    words = [_VERSION, arena_size, len(numbers), len(buffers), len(graph.inputs)]
    words += [operand_count, len(steps)]
    for node in numbers:
        owner = views.get(node, node)
        number = numbers.get(owner, len(buffers))
        # An empty tensor has no step to give it, and so no place.
        words += [*_type(node), number if number < len(buffers) else -1, offsets.get(owner, 0)]
    return b"".join([packed(words), *parts])
