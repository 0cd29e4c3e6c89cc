"""Collects dispatches, places their tensors in one arena, and writes the blob for native/step.c."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from enum import IntEnum
from math import prod
from typing import NamedTuple

from hotshoe.graph import Node
from hotshoe.plugins import Arena, Program, pack_words

# Vulkan guarantees these limits on every device, as in native/plugin.h.
_BINDINGS = 4
_PUSHED_BYTES = 128
_ALIGNMENT = 256
_SPECIALIZATION_SLOTS = 6


class Kernel(IntEnum):
    MAP, WINDOW, LINES, PRODUCT = range(4)


class Buffer:
    """A range of the arena, or a weight."""

    def __init__(self, shape: Sequence[int], weight: Node | None = None) -> None:
        self.size = -(-4 * prod(shape) // _ALIGNMENT) * _ALIGNMENT
        self.weight = weight
        self.offset = -1

    def overlaps(self, other: Buffer) -> bool:
        return self.offset < other.offset + other.size and other.offset < self.offset + self.size


class Dispatch(NamedTuple):
    kernel: Kernel
    buffers: Sequence[Buffer]
    """The result, and then the operands."""
    extents: tuple[int, int, int]
    """The size of the work. The native half divides the first two by the kernel's tile."""
    specializations: Sequence[int]
    pushed: Sequence[float]


def _place(
    inputs: Sequence[Buffer], dispatches: Sequence[Dispatch], outputs: Sequence[Buffer]
) -> int:
    uses = [inputs, *(dispatch.buffers for dispatch in dispatches), outputs]
    last_use = {buffer: index for index, buffers in enumerate(uses) for buffer in buffers}
    arena = Arena()
    for index, buffers in enumerate(uses):
        placed = [buffer for buffer in dict.fromkeys(buffers) if not buffer.weight]
        for buffer in placed:
            if buffer.offset < 0:
                buffer.offset = arena.take(buffer.size)
        for buffer in placed:
            if last_use[buffer] == index:
                arena.give_back(buffer.offset, buffer.size)
    return arena.size


def _barriers(dispatches: Sequence[Dispatch]) -> list[bool]:
    """Tells which dispatches need a barrier, as they touch what an earlier one uses."""
    needed: list[bool] = []
    read: list[Buffer] = []
    written: list[Buffer] = []
    for dispatch in dispatches:
        result, *operands = (buffer for buffer in dispatch.buffers if not buffer.weight)
        clash = any(result.overlaps(other) for other in read + written)
        needed.append(clash or any(x.overlaps(other) for x in operands for other in written))
        read, written = ([], []) if needed[-1] else (read, written)
        read += operands
        written.append(result)
    return needed


def assemble(
    inputs: Sequence[Buffer], dispatches: Sequence[Dispatch], outputs: Sequence[Buffer]
) -> Program:
    parts = [
        pack_words([_place(inputs, dispatches, outputs), *(b.offset for b in (*inputs, *outputs))])
    ]
    weights: dict[Node, int] = {}
    for dispatch, barrier in zip(dispatches, _barriers(dispatches), strict=True):
        words = [barrier, dispatch.kernel, *dispatch.extents]
        # A slot that the kernel does not use repeats the last operand.
        for buffer in [*dispatch.buffers, *[dispatch.buffers[-1]] * _BINDINGS][:_BINDINGS]:
            number = weights.setdefault(buffer.weight, len(weights)) if buffer.weight else -1
            words += (number, buffer.offset, buffer.size)
        choices = [*dispatch.specializations, *[0] * _SPECIALIZATION_SLOTS][:_SPECIALIZATION_SLOTS]
        codes = "".join("f" if isinstance(value, float) else "i" for value in dispatch.pushed)
        pushed = struct.pack("<" + codes, *dispatch.pushed).ljust(_PUSHED_BYTES, b"\0")
        parts += [pack_words(words), struct.pack(f"<{len(choices)}i", *choices), pushed]
    return Program(b"".join(parts), list(weights))
