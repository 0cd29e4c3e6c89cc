"""Describes a method and its calls to libhotshoe, which finds their plans and runs them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from hotshoe.native import ffi
from hotshoe.native.tensors import Tensors
from hotshoe.runtime.states import States
from hotshoe.signature import Array, Signature


class NativeSignature:
    """An HsSignature, with the memory that it points to."""

    def __init__(self, signature: Signature, states: States | None = None) -> None:
        inputs, outputs, uses, *_ = signature
        self.input_dtypes = [spec.dtype for spec in inputs] + [use.dtype for use in uses]
        self.output_dtypes = [spec.dtype for spec in outputs]
        numbers, self._states = (states.numbers, states.pointer) if states else ({}, ffi.NULL)
        self._uses = ffi.new("HsStateUse[]", [(numbers[use.name], use.is_written) for use in uses])
        fields = len(inputs), len(outputs), len(uses), self._uses, self._states
        self.pointer = ffi.new("HsSignature *", fields)


class Call:
    """An HsCall: the shapes of the inputs, states and outputs, and the shape inputs' values."""

    __slots__ = ("_signature", "inputs", "output_types", "outputs", "pointer")

    def __init__(
        self,
        signature: NativeSignature,
        input_shapes: Sequence[Sequence[int]],
        output_shapes: Sequence[Sequence[int]] = (),
        values: Mapping[int, Array] | None = None,
    ) -> None:
        self._signature = signature
        self.output_types = [*zip(output_shapes, signature.output_dtypes, strict=False)]
        self.inputs = Tensors([*zip(input_shapes, signature.input_dtypes, strict=True)], values)
        self.outputs = Tensors(self.output_types)
        fields = signature.pointer, self.inputs.pointer, self.outputs.pointer
        self.pointer: Any = ffi.new("HsCall *", fields)
