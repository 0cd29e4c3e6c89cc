"""The graph of a model, and `Graph.rewrite`, through which every pass changes it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from hotshoe.graph.node import Node

if TYPE_CHECKING:
    from hotshoe.graph.regions import Exit


class Graph:
    def __init__(self, inputs: Sequence[Node]) -> None:
        self.inputs = list(inputs)
        self.outputs: list[Node] = []
        self.nodes: list[Node] = []
        """The nodes in topological order. The graph's inputs and constants are not listed."""
        self.uses: Counter[Node] = Counter()
        """During `rewrite`, how often each node is an operand or output. Dead nodes count."""
        self.exit: Exit | None = None
        """Where the model goes on, unless this graph gives its results: see `regions`."""
        self._placed: set[Node] = set()

    def add(self, node: Node, name: str) -> None:
        """Appends `node` and whatever it needs that is new. New nodes take the name."""
        stack = [node]
        while stack:
            top = stack[-1]
            if pending := [x for x in top.inputs if self._is_new(x)]:
                stack += reversed(pending)
            elif self._is_new(stack.pop()):
                top.name = top.name or name
                self.nodes.append(top)
                self._placed.add(top)
                self.uses.update(top.inputs)

    def _is_new(self, node: Node) -> bool:
        return node not in self._placed and node.op not in ("input", "constant")

    def copy(self) -> tuple[Graph, dict[Node, Node]]:
        """Gives a graph that can be rewritten apart from this one, and its copy of each node."""
        copies: dict[Node, Node] = {}
        for node in self.nodes:
            inputs = tuple([copies.get(x, x) for x in node.inputs])
            copies[node] = Node(node.op, inputs, node.attrs, node.dtype, node.shape, node.name)
        graph = Graph(self.inputs)
        graph.exit = self.exit
        graph.keep([*copies.values()])
        graph.outputs = [copies.get(node, node) for node in self.outputs]
        return graph, copies

    def keep(self, nodes: list[Node]) -> None:
        self.nodes, self._placed = nodes, set(nodes)

    def rewrite(self, rule: Callable[[Node], Node | None]) -> None:
        """Offers each node in order to `rule`, which may return one with the same result."""
        before = self.nodes
        self.uses = Counter([x for node in before for x in node.inputs] + self.outputs)
        self.keep([])
        replaced: dict[Node, Node] = {}
        for node in before:
            if not replaced.keys().isdisjoint(node.inputs):
                node.inputs = tuple([replaced.get(x, x) for x in node.inputs])
            better = rule(node)
            if better is None or better is node:
                self.nodes.append(node)
                self._placed.add(node)
            else:
                self.add(better, node.name)
                self.uses.subtract(node.inputs)
                self.uses[better] += self.uses[node]
                replaced[node] = better
        self.outputs = [replaced.get(node, node) for node in self.outputs]
