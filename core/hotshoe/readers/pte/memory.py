"""The memory that the exporter has planned.

A static view leaves no instruction behind: it is a tensor in the place of another. So a planned
tensor holds whatever was last written to its bytes.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from typing import Generic, TypeVar

from hotshoe.errors import ModelError
from hotshoe.readers.pte.tensors import Tensor

_Content = TypeVar("_Content")


def _range(tensor: Tensor) -> tuple[tuple[int, int], tuple[int, int]]:
    assert tensor.place
    memory, offset = tensor.place
    return (memory, offset), (memory, offset + tensor.size)


class Memory(Generic[_Content]):
    def __init__(self) -> None:
        # These ranges are sorted, and do not overlap.
        self._starts: list[tuple[int, int]] = []
        self._ends: list[tuple[int, int]] = []
        self._written: list[tuple[Tensor, _Content]] = []

    def _overlap(self, tensor: Tensor) -> slice:
        start, end = _range(tensor)
        return slice(bisect_right(self._ends, start), bisect_left(self._starts, end))

    def write(self, tensor: Tensor, content: _Content) -> None:
        (start, end), overlap = _range(tensor), self._overlap(tensor)
        self._starts[overlap], self._ends[overlap] = [start], [end]
        self._written[overlap] = [(tensor, content)]

    def overlapping(self, tensor: Tensor) -> list[tuple[Tensor, _Content]]:
        return self._written[self._overlap(tensor)]

    def read(self, tensor: Tensor) -> tuple[Tensor, _Content] | None:
        """Gives the last tensor written to these bytes and its content, or None."""
        (start, end), overlap = _range(tensor), self._overlap(tensor)
        if not (found := self._written[overlap]):
            return None
        if len(found) > 1 or start < self._starts[overlap.start] or end > self._ends[overlap.start]:
            raise ModelError("it is damaged: a tensor is read after another has overwritten it")
        return found[0]
