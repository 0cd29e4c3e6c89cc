"""Runs one method of a model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from hotshoe.errors import BackendError
from hotshoe.forking import fork_waits
from hotshoe.native import ffi, lib
from hotshoe.runtime import inputs
from hotshoe.runtime.calls import Call, NativeSignature
from hotshoe.runtime.plan_source import Shapes
from hotshoe.runtime.planner import Planner, Request
from hotshoe.runtime.session_pool import SessionPool
from hotshoe.runtime.sessions import PreparedPlan, Session
from hotshoe.runtime.states import States
from hotshoe.signature import Array

_MOST_CALLS_REMEMBERED = 512
_LONGEST_TUNING_INTERVAL = 1024

# These are looked up once, since a call of a small model is mostly this file's own work.
_ndarray, _empty, _from_buffer, _run = np.ndarray, np.empty, ffi.from_buffer, lib.hs_run


class Method:
    def __init__(self, planner: Planner, sessions: SessionPool, states: States) -> None:
        self.planner, self.sessions, self.states = planner, sessions, states
        self.signature = planner.source.signature
        self.native_signature = NativeSignature(self.signature, states)
        self._dtypes = [spec.dtype for spec in self.signature.inputs]
        self._calls: dict[Shapes, Call] = {}
        """The last call for each set of input shapes. `hs_run` checks its output shapes."""
        self._until_tuning, self._tuning_interval = 2, 2

    def conform(self, values: Sequence[Any]) -> list[Array]:
        return [*map(inputs.conform, self.signature.inputs, values)]

    def run(self, arrays: Sequence[Any]) -> list[Array]:
        """Takes one value for each input, and gives arrays that the caller owns."""
        shapes, buffers = [], []
        for array, dtype in zip(arrays, self._dtypes):  # noqa: B905
            if type(array) is not _ndarray or array.dtype != dtype or not array.flags.c_contiguous:
                return self.run(self.conform(arrays))
            shapes.append(array.shape)
            buffers.append(_from_buffer(array))
        self._until_tuning -= 1
        if self._until_tuning <= 0:
            self._tune()
        sessions, has_missed = self.sessions, False
        session = sessions.acquire()
        try:
            call = self._calls.get(tuple(shapes)) or self.prepare(session, arrays).call
            while True:
                results = []
                for shape, dtype in call.output_types:
                    results.append(result := _empty(shape, dtype))
                    buffers.append(_from_buffer(result))
                if not (status := _run(session.pointer, call.pointer, buffers)):
                    return results
                if not session.failure.is_miss:
                    raise session.run_error(status)
                if has_missed:
                    raise BackendError(
                        "the plan that was made for these inputs does not fit the call",
                        hint="check that no plugin's pass changes the type of an output",
                    )
                del buffers[len(shapes) :]
                call, has_missed = self.prepare(session, arrays).call, True
        except MemoryError as error:
            raise _out_of_memory(shapes) from error
        finally:
            sessions.idle.append(session)
            if sessions.waiters:
                sessions.serve_waiters()

    def prepare(self, session: Session, arrays: Sequence[Array]) -> PreparedPlan:
        """Starts the states, and finds or adds the session's plan for these inputs."""
        shapes = tuple([array.shape for array in arrays])
        inputs.check_shapes(self.signature.inputs, shapes)
        try:
            every = [*arrays, *(self.states.current(use.name) for use in self.signature.states)]
            every_shape = tuple([array.shape for array in every])
            call = Call(self.native_signature, every_shape)
            prepared = session.find_plan(call, [*map(_from_buffer, arrays)])
            request = Request(session, self.native_signature, every_shape, every)
            prepared = prepared or self.planner.prepare(request)
        except MemoryError as error:
            raise _out_of_memory(shapes) from error
        if len(self._calls) >= _MOST_CALLS_REMEMBERED:
            self._calls.clear()
        self._calls[shapes] = prepared.call
        return prepared

    def prepare_shapes(self, session: Session, shapes: Shapes) -> PreparedPlan:
        """Adds a plan with no inputs at hand. Raises ValuesNeededError if it has shape inputs."""
        every_shape = (*shapes, *(use.shape for use in self.signature.states))
        try:
            return self.planner.prepare(Request(session, self.native_signature, every_shape, None))
        except MemoryError as error:
            raise _out_of_memory(shapes) from error

    def _tune(self) -> None:
        self._until_tuning = self._tuning_interval
        self._tuning_interval = min(2 * self._tuning_interval, _LONGEST_TUNING_INTERVAL)
        with fork_waits(), self.planner.cache.in_use():
            for backend in self.planner.selection.backends:
                backend.plugin.tune()


class ConstantMethod(Method):
    """A method that only gives values which the file holds, and has no plan."""

    def run(self, arrays: Sequence[Any]) -> list[Array]:
        return [*map(np.array, self.signature.values or ())]


def _out_of_memory(shapes: Sequence[tuple[int, ...]]) -> BackendError:
    return BackendError(f"there is not enough memory for inputs of shapes {list(shapes)}")
