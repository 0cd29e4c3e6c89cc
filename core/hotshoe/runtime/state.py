"""The buffers that a model keeps from one call to the next, such as a KV cache."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from math import prod

import numpy as np

from hotshoe.signature import Array, State

_PAGE = 4096
_ALIGNMENT = 64


def _zeros(size: int) -> Array:
    """Placed so that libhotshoe need not copy it: aligned, and ending early in a page."""
    room = np.zeros(size + _PAGE, np.uint8)
    address = room.__array_interface__["data"][0]
    start = -(address + max(size - 1, 0) // _ALIGNMENT * _ALIGNMENT) % _PAGE
    return room[start : start + size]


def _shaped(data: Array, state: State) -> Array:
    return data.view(state.dtype).reshape(state.shape)


class States:
    """Shared by a model's methods. Hold `lock` from `current` until the call has ended."""

    def __init__(self, initial: Callable[[State], Array]) -> None:
        self.lock = threading.RLock()
        self._initial = initial
        self._current: dict[str, Array] = {}
        self._spare: dict[str, Array] = {}
        _all_states.add(self)

    def current(self, state: State) -> Array:
        array = self._current.get(state.name)
        if array is None:
            array = _shaped(_zeros(prod(state.shape) * state.dtype.itemsize), state)
            if state.has_initial_value:
                array[...] = self._initial(state)
            self._current[state.name] = array
        return array

    def spare(self, state: State) -> Array:
        """Room for the next value of a state that cannot be updated in place."""
        if state.name not in self._spare:
            self._spare[state.name] = _shaped(_zeros(self.current(state).nbytes), state)
        return self._spare[state.name]

    def take_spare(self, state: State) -> None:
        name = state.name
        self._current[name], self._spare[name] = self._spare[name], self._current[name]

    def reset(self) -> None:
        with self.lock:
            self._current.clear()
            self._spare.clear()


_all_states: weakref.WeakSet[States] = weakref.WeakSet()


def _unlock_in_child() -> None:
    for states in _all_states:
        states.lock = threading.RLock()


os.register_at_fork(after_in_child=_unlock_in_child)
