"""Small matchers that the recognizing passes share."""

from __future__ import annotations

import math
from collections.abc import Iterator

from hotshoe.graph import Node
from hotshoe.graph.folding import scalar

MOVEMENTS = ("reshape", "transpose", "slice", "concat")
"""Operators that only move elements, and so commute with any elementwise function."""


def either_order(node: Node, op: str) -> Iterator[tuple[Node, Node]]:
    """Yields the node's two operands both ways round, if its operator is `op`."""
    if node.op == op:
        first, second = node.inputs
        yield first, second
        yield second, first


def with_scalar(node: Node, op: str) -> tuple[Node, float] | None:
    """Matches `x op number` or `number op x`, where the number adds no axes."""
    for x, other in either_order(node, op):
        number = scalar(other)
        if number is not None and x.rank == node.rank:
            return x, number
    return None


def is_exactly(node: Node, number: float) -> bool:
    """Whether the node is a constant with just this element, down to the sign of a float's zero."""
    found = scalar(node)
    if found is None or found != number:
        return False
    return node.dtype.kind != "f" or math.copysign(1, found) == math.copysign(1, number)


def is_moderate(factor: float) -> bool:
    """Whether a factor is so near 1 that moving it cannot overflow or flush ordinary values."""
    return 2**-16 <= abs(factor) <= 2**16


def unscaled(node: Node) -> tuple[Node, float]:
    """Splits `node` into another node and a factor, through a few moderate products."""
    factor = 1.0
    for _ in range(4):
        divisor = scalar(node.inputs[1]) if node.op == "div" else None
        if divisor and is_moderate(divisor) and node.inputs[0].rank == node.rank:
            node, factor = node.inputs[0], factor / divisor
        elif (product := with_scalar(node, "mul")) and is_moderate(product[1]):
            node, factor = product[0], factor * product[1]
        else:
            break
    return node, factor


def windows_meet_image(pool: Node) -> bool:
    """Whether every window of a pooling covers a pixel, and not only padding."""
    pads, window = pool.attrs["pads"], pool.attrs["window"]
    if pool.attrs["dilations"] != (1, 1):
        return not any(pads)
    return all(pad < size for pad, size in zip(pads, window * 2, strict=True))


def is_close(value: float, target: float) -> bool:
    """Whether `value` could be `target` written with six digits and stored in float32."""
    return math.isclose(value, target, rel_tol=1e-5)
