"""Tells which nodes can be computed while a model is read, and which need a call's data."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator
from math import prod

from hotshoe.graph.folding import is_costly, keeps_symbols
from hotshoe.graph.node import Node
from hotshoe.graph.sizes import is_static

LARGEST_SHAPE_INPUT = 64
LARGEST_KNOWN = 1 << 20
"""The most elements in a tensor that is computed while a model is read."""


def post_order(
    roots: Iterable[Node], done: Container[Node], operands: Callable[[Node], Iterable[Node]]
) -> Iterator[Node]:
    """Yields each node after its operands. The caller adds each to `done` as it comes."""
    stack = [*roots][::-1]
    while stack:
        if stack[-1] in done:
            stack.pop()
        elif pending := [x for x in operands(stack[-1]) if x not in done]:
            stack += reversed(pending)
        else:
            yield stack.pop()


def _has_no_symbols(node: Node) -> bool:
    return is_static(node.shape) and all(map(is_static, node.attrs.values()))


def holds_sizes(node: Node) -> bool:
    """Whether the values of such a tensor can be symbols, or fixed at the cost of two variants."""
    most = {"i": LARGEST_SHAPE_INPUT, "b": 1}.get(node.dtype.kind, -1)
    return is_static(node.shape) and prod(node.shape) <= most


class Dependence:
    """Finds the nodes that are constant, or arithmetic on sizes and on the tensors `is_given`."""

    def __init__(self, is_given: Callable[[Node], bool]) -> None:
        self._is_given = is_given
        self._constant: set[Node] = set()
        self._costly: set[Node] = set()
        """The constants that are too much work to compute while the model is read."""
        self._computable: dict[Node, bool] = {}

    def is_computable(self, wanted: Node) -> bool:
        for node in post_order([wanted], self._computable, lambda node: node.inputs):
            # Of the operators with no operands, the random ones are no constants.
            is_pure = node.inputs or node.op in ("constant", "iota")
            if is_pure and _has_no_symbols(node) and self._constant.issuperset(node.inputs):
                self._computable[node] = self._add_constant(node)
            else:
                self._computable[node] = node.op == "sizes" or self._is_arithmetic(node)
        return self._computable[wanted]

    def _add_constant(self, node: Node) -> bool:
        """A small result of costly work may decide a shape, so it is left to the call as data."""
        count = prod(node.shape)
        is_large = count > LARGEST_KNOWN and not node.constant
        if is_large or is_costly(node) or not self._costly.isdisjoint(node.inputs):
            if count <= LARGEST_SHAPE_INPUT:
                return False
            self._costly.add(node)
        self._constant.add(node)
        return True

    def _is_arithmetic(self, node: Node) -> bool:
        return (
            keeps_symbols(node)
            and _has_no_symbols(node)
            and prod(node.shape) <= LARGEST_SHAPE_INPUT
            and self._costly.isdisjoint(node.inputs)
            and all(self._computable[x] or self._is_given(x) for x in node.inputs)
        )
