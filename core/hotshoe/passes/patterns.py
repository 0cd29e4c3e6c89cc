"""Small matchers that the recognizing passes share."""

from __future__ import annotations

import math
from collections.abc import Iterator

from hotshoe.graph import Node
from hotshoe.graph.folding import scalar


def either_order(node: Node, op: str) -> Iterator[tuple[Node, Node]]:
    """The operands of a commutative operator both ways round, or nothing for another operator."""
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


def unscaled(node: Node) -> tuple[Node, float]:
    """Sees `node` as another node times a number."""
    factor = 1.0
    for _ in range(4):
        divisor = scalar(node.inputs[1]) if node.op == "div" else None
        if divisor and node.inputs[0].rank == node.rank:
            node, factor = node.inputs[0], factor / divisor
        elif product := with_scalar(node, "mul"):
            node, factor = product[0], factor * product[1]
        else:
            break
    return node, factor


def is_close(value: float, target: float) -> bool:
    """As close as a constant gets when it is written with six digits and stored in float32."""
    return math.isclose(value, target, rel_tol=1e-5)
