"""Makes the copy of an optimized graph that backends see, with its symbols or one call's sizes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hotshoe.graph import Graph, Node
from hotshoe.graph.ops import ShapeError
from hotshoe.graph.sizes import Size, is_static


def _has_elements(node: Node) -> bool:
    if all(size > 0 for size in node.shape):
        return True
    if any(size < 0 for size in node.shape):
        raise ShapeError(f"node {node.name!r}: its shape {node.shape} has a negative size")
    return False


class Template:
    """An optimized graph whose shapes may hold symbols."""

    def __init__(self, graph: Graph) -> None:
        # Each output needs a buffer of its own, which an input, a constant or a repeat lacks.
        taken: set[Node] = set()
        for index, node in enumerate(graph.outputs):
            if node in taken or node.op in ("input", "constant"):
                copy = Node("reshape", (node,), {"shape": node.shape}, node.dtype, node.shape)
                graph.add(copy, f"output {index}")
                graph.outputs[index] = copy
            taken.add(node)
        self.graph = graph
        self._walk = [
            (node, [name for name, value in node.attrs.items() if not is_static(value)])
            for node in (*graph.inputs, *graph.nodes)
        ]

    def bind(self, values: Sequence[int] | None) -> tuple[Graph, dict[Node, Node]]:
        """Gives the graph and its copy of each node, with these values, or else symbols.

        The graph does not list nodes with an empty result, as there is nothing to compute.
        """

        def concrete(value: Any) -> Any:
            if values is None:
                return value
            if type(value) is Size:
                return values[value.index]
            return tuple([values[item.index] if type(item) is Size else item for item in value])

        bound: dict[Node, Node] = {}
        for node, symbolic in self._walk:
            attrs = node.attrs
            if symbolic:
                attrs = {**attrs, **{name: concrete(attrs[name]) for name in symbolic}}
            inputs = tuple([bound.get(x, x) for x in node.inputs])
            bound[node] = Node(node.op, inputs, attrs, node.dtype, concrete(node.shape), node.name)
        graph = Graph([bound[node] for node in self.graph.inputs])
        graph.keep([node for node in bound.values() if node.op != "input" and _has_elements(node)])
        graph.outputs = [bound[node] for node in self.graph.outputs]
        graph.exit = self.graph.exit
        return graph, bound
