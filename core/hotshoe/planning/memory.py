"""Places the tensors between steps in one arena, reusing the room of those that are done with."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod

from hotshoe.errors import UnsupportedError
from hotshoe.graph import Node
from hotshoe.plugins import Arena, Partition

_ALIGNMENT = 64
_LARGEST_TENSOR = 1 << 46


def _room(node: Node) -> int:
    if prod(filter(None, node.shape)) * node.dtype.itemsize > _LARGEST_TENSOR:
        raise UnsupportedError(f"{node.name!r} has shape {node.shape}, which no memory can hold")
    size: int = prod(node.shape) * node.dtype.itemsize
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def place(
    buffers: Sequence[Node], steps: Sequence[Partition], views: Mapping[Node, Node]
) -> tuple[dict[Node, int], int]:
    """The offset of each tensor that a step gives, and the arena's size.

    `views` maps a tensor to the one whose memory it shares. The caller's `buffers` get room too,
    at the end, which is touched only if one of them has to be copied.
    """
    last_use = {views.get(x, x): index for index, step in enumerate(steps) for x in step.inputs}
    arena, offsets, external = Arena(), {}, set(buffers)
    for index, step in enumerate(steps):
        for node in step.outputs:
            if node not in external:
                offsets[node] = arena.take(_room(node))
        for node in dict.fromkeys([*(views.get(x, x) for x in step.inputs), *step.outputs]):
            if node in offsets and last_use.get(node, index) == index:
                arena.give_back(offsets[node], _room(node))
    size = arena.size
    for node in buffers:
        offsets[node] = size
        size += _room(node)
    return offsets, size
