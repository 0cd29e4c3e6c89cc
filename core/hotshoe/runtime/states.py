"""The buffers that a model keeps from one call to the next, such as a KV cache. C holds them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from math import prod
from typing import Any

from hotshoe.errors import BackendError
from hotshoe.native import ffi, lib, new_sized, text
from hotshoe.native.tensors import Tensors, view
from hotshoe.signature import Array, Signature, State


def distinct_states(signatures: Iterable[Signature]) -> dict[str, State]:
    """Gives the states by name, each as a method that knows its initial value describes it."""
    uses = [state for signature in signatures for state in signature.states]
    return {state.name: state for state in sorted(uses, key=lambda use: use.has_initial_value)}


def _reset(count: int, array: Any) -> None:
    for index in range(count):
        lib.hs_reset_state(array + index)


class States:
    """The states that a model's methods share. Only one call at a time may use them."""

    def __init__(self, states: dict[str, State], initial_value: Callable[[State], Array]) -> None:
        self._states, self._initial_value = states, initial_value
        self.numbers = {name: number for number, name in enumerate(states)}
        self.types = Tensors([(state.shape, state.dtype) for state in states.values()])
        self.are_started = not states
        self.pointer = ffi.gc(ffi.new("HsState[]", len(states)), partial(_reset, len(states)))

    def current(self, name: str) -> Array:
        """Starts the state if need be, and gives a view that lasts until the next call or reset."""
        state, native = self._states[name], self.pointer + self.numbers[name]
        if not native.current:
            size, error = prod(state.shape) * state.dtype.itemsize, new_sized("HsError")
            first = (
                ffi.from_buffer(self._initial_value(state)) if state.has_initial_value else ffi.NULL
            )
            if lib.hs_start_state(native, size, first, error):
                raise BackendError(text(error.message))
        return view(native.current, state.dtype, state.shape)

    def start(self) -> None:
        for name in self._states:
            self.current(name)
        self.are_started = True

    def reset(self) -> None:
        self.are_started = not self._states
        _reset(len(self._states), self.pointer)
