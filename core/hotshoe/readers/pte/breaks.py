"""Takes a method's values across a graph break, which graph/regions.py does only for nodes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from hotshoe.graph import Node, build
from hotshoe.graph.bindings import Bindings
from hotshoe.graph.sizes import Size
from hotshoe.readers.pte.operators.call import Item

Packed = tuple[str, Any]
"""A value's kind, and its content with a number in place of each node. Its `repr` is stable."""


def packed(value: Any, nodes: list[Node]) -> Packed:
    """Appends the value's nodes to `nodes`."""
    if isinstance(value, Node):
        nodes.append(value)
        return "tensor", len(nodes) - 1
    if isinstance(value, Size):
        return "size", packed(build.sizes([value], ()), nodes)
    if isinstance(value, Item):
        return "item", packed([value.tensor, value.offset], nodes)
    if isinstance(value, list):
        return "list", [packed(each, nodes) for each in value]
    if isinstance(value, dict):
        return "dict", {key: packed(each, nodes) for key, each in value.items()}
    return "plain", value


def unpacked(value: Packed, nodes: Mapping[int, Node | None], bindings: Bindings) -> Any:
    kind, content = value
    if kind == "tensor":
        return nodes[content]
    if kind == "size":
        return bindings.known(unpacked(content, nodes, bindings)).item()
    if kind == "item":
        return Item(*unpacked(content, nodes, bindings))
    if kind == "list":
        return [unpacked(each, nodes, bindings) for each in content]
    if kind == "dict":
        return {key: unpacked(each, nodes, bindings) for key, each in content.items()}
    return content
