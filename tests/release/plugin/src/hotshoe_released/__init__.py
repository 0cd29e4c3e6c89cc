"""The Python half of the released backend: what it takes, and what it tells its native half."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hotshoe.plugins import BackendSpec, Partition, Program, find_library, hookimpl, pack_words

if TYPE_CHECKING:  # A warm start does not import the graph.
    from hotshoe.graph import Node

HOTSHOE_HOOKS = (1, 0)


@hookimpl
def hotshoe_backend() -> BackendSpec:
    return BackendSpec(find_library(__path__, "libhotshoe_released.so"), max_nodes=1)


@hookimpl
def hotshoe_decline(node: Node) -> str | None:
    if node.op != "leaky_relu":
        return f"it has no {node.op}"
    if node.dtype != "float32":
        return f"it has no {node.dtype}"
    return "its operand is a constant" if node.inputs[0].constant else None


@hookimpl
def hotshoe_lower(partition: Partition) -> Program:
    (node,) = partition.nodes
    return Program(pack_words([float(node.attrs["alpha"])]))
