"""Collects a partition's `Description`."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from hotshoe.graph import Node
from hotshoe.plugins import Partition, Program
from hotshoe_qnn.description import Check, Description, Literal, Operation, Result, Shape, Source
from hotshoe_qnn.limits import LARGEST


class Builder:
    """A value is its ONNX name. HTP has no scalars, so one has shape (1,)."""

    def __init__(self, partition: Partition, checks_range: bool) -> None:
        self._partition, self._checks_range = partition, checks_range
        self._description = Description([], [], [], [], [], [])
        self._names = (f"v{number}" for number in itertools.count())
        self._inputs = {node: position for position, node in enumerate(partition.inputs)}
        self._weights: dict[Node, int] = {}
        self._sources: dict[tuple[Node, str, Shape], str] = {}
        self._results: dict[Node, str] = {}

    def __getitem__(self, node: Node) -> str:
        return self._results.get(node) or self.source(node)

    def __setitem__(self, node: Node, value: str) -> None:
        self._results[node] = value

    def is_on_host(self, node: Node) -> bool:
        return bool(node.constant) or node in self._inputs

    def source(
        self,
        node: Node,
        preparation: str = "plain",
        shape: Shape = (),
        viewed_as: Shape = (),
        label: str = "",
    ) -> str:
        """Gives the value for an input or a constant, which the host prepares in the named way."""
        viewed_as = viewed_as or node.shape
        key = (node, preparation, viewed_as)
        if key not in self._sources:
            name = self._sources[key] = next(self._names)
            if node.constant:
                position = self._weights.setdefault(node, len(self._weights))
                sources, label = self._description.weights, label or "a constant"
            else:
                position = self._inputs[node]
                sources, label = self._description.inputs, label or repr(node.name)
            shape = shape or viewed_as or (1,)
            sources.append(Source(name, position, preparation, viewed_as, shape, label))
        return self._sources[key]

    def _literal(self, dtype: str, values: Any) -> str:
        self._description.literals.append(Literal(name := next(self._names), dtype, values))
        return name

    def number(self, value: float) -> str:
        return self._literal("float16", min(max(float(value), -LARGEST), LARGEST))

    def ones(self, count: int) -> str:
        return self._literal("float16", [1] * count)

    def integers(self, values: Sequence[int]) -> str:
        return self._literal("int64", list(values))

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        output = next(self._names)
        self._description.operations.append(Operation(op, list(inputs), output, attributes))
        return output

    def reshape(self, value: str, shape: Shape) -> str:
        return self.add("Reshape", value, self.integers(shape or (1,)))

    def check(
        self,
        value: str,
        label: str,
        *,
        low: float | None = None,
        high: float | None = None,
        signed: bool = False,
    ) -> None:
        """Makes a call fail unless each element's size, or with `signed` its value, is in range."""
        if not self._checks_range:
            return
        measured = value if signed else self.add("Abs", value)
        limits = (-LARGEST if low is None else low, LARGEST if high is None else high)
        for op, limit in (("ReduceMin", low), ("ReduceMax", high)):
            if limit is not None:
                extreme = self.reshape(self.add(op, measured), (1,))
                self._description.checks.append(Check(extreme, *limits, label))

    def program(self) -> Program:
        for node in self._partition.outputs:
            self._description.results.append(Result(self[node], node.shape or (1,)))
        return Program(self._description.encode(), list(self._weights))
