"""The blob: a partition as float16 ONNX nodes, with no weight's data. It is JSON."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

Shape = tuple[int, ...]


class Operation(NamedTuple):
    op: str
    inputs: list[str]
    output: str
    attributes: dict[str, Any]


class Source(NamedTuple):
    """A tensor that the host makes from one of the step's inputs or weights."""

    name: str
    position: int
    preparation: str
    """A key of `preparation.PREPARATIONS`."""
    viewed_as: Shape
    """The shape in which the preparation gets it."""
    shape: Shape
    label: str


class Literal(NamedTuple):
    name: str
    dtype: str
    values: Any


class Result(NamedTuple):
    name: str
    shape: Shape


class Check(NamedTuple):
    """A number that HTP computes beside the results, which are right only if it is in range."""

    name: str
    low: float
    high: float
    label: str


class Description(NamedTuple):
    operations: list[Operation]
    inputs: list[Source]
    weights: list[Source]
    literals: list[Literal]
    results: list[Result]
    checks: list[Check]

    def encode(self) -> bytes:
        return json.dumps(self).encode()

    @classmethod
    def decode(cls, blob: bytes) -> Description:
        kinds = (Operation, Source, Source, Literal, Result, Check)
        tables: list[Any] = [
            [kind(*row) for row in rows] for kind, rows in zip(kinds, json.loads(blob), strict=True)
        ]
        return cls(*tables)
