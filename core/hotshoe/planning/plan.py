"""A plan: the bytes that libhotshoe runs, and what Python needs to know about them."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from hotshoe.native.memory import Block, allocate

if TYPE_CHECKING:
    from hotshoe.graph import Constant


class Summary(NamedTuple):
    """What reports say about a plan. It is stored as JSON, so its tuples come back as lists."""

    output_shapes: Sequence[Sequence[int]]
    backends: Sequence[str]
    """The names of the backends, in the order in which the code numbers them."""
    steps: Sequence[tuple[str, str]]
    """Each step's backend and first node."""
    partitions: Sequence[tuple[str, Sequence[str], int]]
    """Each partition's backend, nodes and FLOPs."""
    declined: Sequence[tuple[str, str, str]]
    """A node, a backend that declined it, and the reason."""
    work: Sequence[tuple[Sequence[str], str, Sequence[int], int]]
    """Each step's nodes, the operator and the shape of its costliest node, and its FLOPs."""
    is_quantized: bool


class Plan:
    """One block of memory that holds two offsets, the code, the weights' keys, and the summary."""

    def __init__(self, block: Block, constants: Sequence[Constant] | None = None) -> None:
        self.block = block
        self.constants = constants
        """The weights themselves. A plan from the cache knows only their keys."""
        self._code_end, self._keys_end = block.view[:16].cast("q")
        summary = self.summary()
        self.output_shapes = [tuple(shape) for shape in summary.output_shapes]
        self.backend_order = summary.backends
        self.backends = {backend for backend, _, _ in summary.partitions}
        """The names of the backends that run some part of it."""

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
        """The address and the size of the code."""
        return self.block.pointer + 16, self._code_end - 16

    @property
    def weight_keys(self) -> Any:
        """The address of the weights' keys, of 16 bytes each."""
        return self.block.pointer + self._code_end

    def summary(self) -> Summary:
        return Summary(*json.loads(bytes(self.block.view[self._keys_end :])))
