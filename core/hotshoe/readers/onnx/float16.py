"""Computes an ONNX model's float16 in float32, and rounds only at a cast or an output."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hotshoe.graph import Node
from hotshoe.graph.node import cast
from hotshoe.graph.ops.definition import F32
from hotshoe.readers.onnx import schema

_F16 = np.dtype(np.float16)
# The result type of these operators is not that of their float operands.
_KEEPING_TYPES = (
    "Cast",
    "CastLike",
    "OneHot",
    "EyeLike",
    "DequantizeLinear",
    "If",
    "Loop",
    "Scan",
    "RandomNormalLike",
    "RandomUniformLike",
    "Bernoulli",
)
# By operator and output: the input whose type that output has, if it is not the first float.
_TYPED_LIKE = {("RMSNormalization", 0): 1, ("Attention", 2): 2}


class Widening:
    """Remembers each float16 node's float32 form, so that a later node can skip the rounding."""

    def __init__(self) -> None:
        self._unrounded: dict[Node, Node] = {}

    def operands(
        self, node: schema.Node, inputs: list[Node | None]
    ) -> tuple[list[Node | None], list[int]]:
        """Gives the operands for the converter, and the outputs that must be `rounded`."""
        if node.op_type in _KEEPING_TYPES or _first_float(inputs) != "float16":
            return inputs, []
        wide = [self._widened(x) if x and x.dtype == _F16 else x for x in inputs]
        return wide, _half_outputs(node, inputs)

    def _widened(self, x: Node) -> Node:
        if x not in self._unrounded:
            self._unrounded[x] = cast(x, F32)
        return self._unrounded[x]

    def rounded(self, wide: Node) -> Node:
        if wide.dtype != F32:
            return wide
        result = cast(wide, _F16)
        self._unrounded[result] = wide
        return result


def _first_float(inputs: Sequence[Node | None]) -> str:
    return next((x.dtype.name for x in inputs if x and x.dtype.kind == "f"), "")


def _half_outputs(node: schema.Node, inputs: Sequence[Node | None]) -> list[int]:
    """Lists the outputs that are float16 if they are floats, for a node that takes float16."""
    if node.op_type == "LayerNormalization":
        return [0]  # Its further outputs, the statistics, stay float32.
    sources = (_TYPED_LIKE.get((node.op_type, index), 0) for index in range(len(node.outputs)))
    return [i for i, first in enumerate(sources) if _first_float(inputs[first:]) == "float16"]
