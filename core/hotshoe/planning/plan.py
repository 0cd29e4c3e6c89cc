"""A plan: the bytes that libhotshoe runs, and what Python needs to know about them."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from hotshoe.native.memory import Block, allocate

if TYPE_CHECKING:
    from hotshoe.graph import Constant

_KEY_BYTES = 16


class Summary(NamedTuple):
    """As JSON holds it."""

    output_shapes: Sequence[Sequence[int]]
    steps: Sequence[tuple[str, str]]
    """The backend and the first node of each."""
    partitions: Sequence[tuple[str, Sequence[str], int]]
    declined: Sequence[tuple[str, str, str]]
    in_place: Sequence[tuple[int, int]]
    """Each output, and the input whose buffer it may be given as its own."""
    work: Sequence[tuple[Sequence[str], str, Sequence[int], int]]
    """For each step: its nodes, the operator and the shape of the costliest, and its FLOPs."""
    is_quantized: bool


class Plan:
    """One block: the sizes of the code and the weights' keys, those two, and the summary."""

    __slots__ = (
        "__weakref__",
        "_code_end",
        "_keys_end",
        "backends",
        "block",
        "constants",
        "in_place",
        "output_shapes",
    )

    def __init__(self, block: Block, constants: Sequence[Constant] | None = None) -> None:
        self.block = block
        self.constants = constants
        """The weights themselves. A plan from the cache knows only their keys."""
        self._code_end, self._keys_end = block.view[:16].cast("q")
        summary = self.summary()
        self.output_shapes = [tuple(shape) for shape in summary.output_shapes]
        self.in_place = dict(summary.in_place)
        self.backends = {backend for backend, _, _ in summary.partitions}

    @classmethod
    def assemble(cls, code: bytes, constants: Sequence[Constant], summary: Summary) -> Plan:
        keys = b"".join([constant.key for constant in constants])
        ends = (16 + len(code), 16 + len(code) + len(keys))
        head = b"".join(end.to_bytes(8, "little") for end in ends)
        data = b"".join((head, code, keys, json.dumps(summary).encode()))
        block = allocate(len(data))
        block.view[:] = data
        return cls(block, constants)

    @property
    def code(self) -> tuple[Any, int]:
        """Its address and size."""
        return self.block.pointer + 16, self._code_end - 16

    def weight_key(self, index: int) -> bytes:
        start = self._code_end + index * _KEY_BYTES
        return bytes(self.block.view[start : start + _KEY_BYTES])

    def summary(self) -> Summary:
        return Summary(*json.loads(bytes(self.block.view[self._keys_end :])))
