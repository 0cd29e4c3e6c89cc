"""A partition as JSON. Values are numbered: the inputs, the weights, then each node's result."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

import numpy as np

from hotshoe.plugins import Partition, Program


class Instruction(NamedTuple):
    op: str
    operands: list[int]
    attrs: dict[str, Any]
    dtype: str
    shape: list[int]


def _plain(value: Any) -> Any:
    return value.name if isinstance(value, np.dtype) else value.item()


def encode(partition: Partition) -> Program:
    weights = list(dict.fromkeys(x for node in partition.nodes for x in node.inputs if x.constant))
    number = {x: i for i, x in enumerate([*partition.inputs, *weights, *partition.nodes])}
    instructions = [
        Instruction(
            node.op,
            [number[x] for x in node.inputs],
            {**node.attrs},
            node.dtype.name,
            [*node.shape],
        )
        for node in partition.nodes
    ]
    results = [number[node] for node in partition.outputs]
    text = json.dumps([instructions, results], sort_keys=True, default=_plain)
    return Program(text.encode(), weights)


def decode(blob: bytes) -> tuple[list[Instruction], list[int]]:
    """Gives the instructions, and the numbers of the values that are the partition's outputs."""
    instructions, results = json.loads(blob)
    return [*map(Instruction._make, instructions)], results
