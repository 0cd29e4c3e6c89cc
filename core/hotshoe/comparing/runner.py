"""Runs one plan over and over on the same inputs."""

from __future__ import annotations

import time
from collections.abc import Sequence

import numpy as np

from hotshoe.errors import BackendError
from hotshoe.native import ffi, lib
from hotshoe.runtime.cpus import usable_cpus
from hotshoe.runtime.lanes import Lane
from hotshoe.runtime.planner import Planner
from hotshoe.signature import Array

_MOST_RUNS_IN_A_TURN = 2000


class Runner:
    """A model's states are among `arrays`, so every run starts from the same ones."""

    def __init__(
        self, planner: Planner, arrays: Sequence[Array], threads: int, *, are_real: bool = True
    ) -> None:
        """Made-up inputs do not get to decide a shape: that raises ValuesNeededError."""
        self._lane = Lane(threads, usable_cpus())
        shapes = tuple(array.shape for array in arrays)
        try:
            instance = planner.prepare(self._lane, shapes, arrays if are_real else None)
            self.outputs = [np.empty(shape, dtype) for shape, dtype in instance.outputs]
        except MemoryError as error:
            raise BackendError(
                f"there is not enough memory for inputs of shapes {shapes}"
            ) from error
        # As in a call, a state is scattered into in place. Doing that again changes nothing.
        signature = planner.source.signature
        for output, given in instance.plan.in_place.items():
            if output >= len(signature.outputs) and given >= len(signature.inputs):
                self.outputs[output] = arrays[given]
        self._handle, self._plan = instance.handle, instance.plan
        self.summary = instance.plan.summary()
        self._buffers = [ffi.from_buffer(array) for array in (*arrays, *self.outputs)]

    def _run(self, times: object) -> None:
        if status := lib.hs_plan_run_timed(self._handle, self._buffers, times, self._lane.failure):
            raise self._lane.error(status, self._plan)

    def time(self, seconds: float) -> list[float]:
        """Runs for about that long, and at least once. Gives the seconds of each run."""
        taken: list[float] = []
        last = start = time.perf_counter()
        while not taken or (last - start < seconds and len(taken) < _MOST_RUNS_IN_A_TURN):
            self._run(ffi.NULL)
            now = time.perf_counter()
            taken.append(now - last)
            last = now
        return taken

    def time_steps(self) -> list[int]:
        """Runs once. Gives the nanosecond at which each step starts, and at which the last ends."""
        times = ffi.new("int64_t[]", len(self.summary.steps) + 1)
        self._run(times)
        return list(times)
