"""Places the tensors between steps in one arena, reusing the room of those that are done with."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from math import prod

from hotshoe.errors import UnsupportedError
from hotshoe.graph import Node
from hotshoe.plugins import Partition

_ALIGNMENT = 64
_LARGEST_TENSOR = 1 << 46


class Arena:
    def __init__(self) -> None:
        self.size = 0
        self._gaps: list[tuple[int, int]] = []

    def take(self, size: int) -> int:
        """The smallest gap that fits, or else the end."""
        fitting = [
            (end - start, i) for i, (start, end) in enumerate(self._gaps) if end - start >= size
        ]
        if fitting:
            index = min(fitting)[1]
            start, end = self._gaps[index]
            self._gaps[index : index + 1] = [(start + size, end)] if start + size < end else []
            return start
        ends_in_gap = self._gaps and self._gaps[-1][1] == self.size
        start = self._gaps.pop()[0] if ends_in_gap else self.size
        self.size = start + size
        return start

    def give_back(self, start: int, size: int) -> None:
        end, index = start + size, bisect_left(self._gaps, (start, start))
        if index < len(self._gaps) and self._gaps[index][0] == end:
            end = self._gaps.pop(index)[1]
        if index and self._gaps[index - 1][1] == start:
            index -= 1
            start = self._gaps.pop(index)[0]
        self._gaps.insert(index, (start, end))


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
