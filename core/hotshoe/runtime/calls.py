"""Describes a method and its calls to libhotshoe, which finds their plans and runs them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hotshoe.native import ffi
from hotshoe.native.tensors import Tensors
from hotshoe.runtime.states import States
from hotshoe.signature import Array, DType, Signature

Types = Sequence[tuple[Sequence[int], DType]]


def types_of(arrays: Sequence[Array]) -> Types:
    return [(array.shape, array.dtype) for array in arrays]


class NativeSignature:
    """An HsSignature, with the memory that it points to."""

    def __init__(self, signature: Signature, region: int, states: States | None = None) -> None:
        inputs, outputs, uses, *_ = signature
        numbers, self._states = states.numbers if states else {}, states
        self._uses = ffi.new("HsStateUse[]", [(numbers[use.name], use.is_written) for use in uses])
        fields = region, len(inputs), len(outputs), len(uses), self._uses
        tables = (states.pointer, states.types.pointer) if states else ()
        self.pointer = ffi.new("HsSignature *", (*fields, *tables))


class Call:
    """An HsCall. `method` is the cffi handle of the planner that adds the plans which it lacks."""

    __slots__ = ("_inputs", "_outputs", "output_types", "pointer")

    def __init__(
        self, signature: NativeSignature, method: Any, input_types: Types, flags: int = 0
    ) -> None:
        self._inputs = Tensors(input_types)
        self.output_types: Types = ()
        fields = signature.pointer, method, self._inputs.pointer, ffi.NULL, flags
        self.pointer: Any = ffi.new("HsCall *", fields)

    def expect(self, output_types: Types) -> Call:
        """Says which buffers the caller will bring. No other thread may see the call yet."""
        self.output_types, self._outputs = output_types, Tensors(output_types)
        self.pointer.outputs = self._outputs.pointer
        return self
