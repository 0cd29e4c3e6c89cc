"""Selection by value: TopK, and the operators whose results have sizes that depend on data."""

from __future__ import annotations

from hotshoe.graph import Node, apply
from hotshoe.graph.build import axis_of
from hotshoe.graph.sizes import Dim


def top_k(x: Node, count: Dim, axis: int, *, largest: bool) -> list[Node]:
    """Gives the values and their indices."""
    axis = axis_of(axis, x.rank)
    indices = apply("top_k", x, axis=axis, count=count, largest=largest)
    return [apply("gather_elements", x, indices, axis=axis), indices]
