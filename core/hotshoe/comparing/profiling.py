"""Times each step of a plan."""

from __future__ import annotations

import copy
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hotshoe.comparing.runner import Runner
from hotshoe.digest import digest
from hotshoe.plugins.plugin import Backend
from hotshoe.plugins.selection import Selection
from hotshoe.report import printable

_FEWEST_RUNS = 3
_MOST_RUNS = 2000
_RUNS_TRACED = 10


class StepTime(NamedTuple):
    backend: str
    nodes: Sequence[str]
    operator: str
    """The operator of the node with the most FLOPs."""
    shape: Sequence[int]
    """The shape of the same node's result."""
    flops: int
    seconds: float
    """The median time of the step."""

    @property
    def gflops(self) -> float:
        return self.flops / self.seconds / 1e9 if self.seconds else 0


class Profile(NamedTuple):
    steps: Sequence[StepTime]
    seconds: float
    """The median of a whole run."""
    stamps: Sequence[Sequence[int]]
    """For each run, what `Runner.time_steps` gave."""


def node_by_node(selection: Selection) -> Selection:
    """Gives the same backends, limited to one node in each step."""

    def split(backend: Backend) -> Backend:
        if backend.plugin.spec.max_nodes == 1:
            return backend
        plugin = copy.copy(backend.plugin)
        plugin.spec = plugin.spec._replace(max_nodes=1)
        return backend._replace(plugin=plugin, identity=digest(backend.identity, "node by node"))

    return selection._replace(backends=tuple(map(split, selection.backends)))


def profile(runner: Runner, seconds: float) -> Profile:
    runner.time(seconds / 10)  # The first runs touch pages and wake threads.
    stamps: list[list[int]] = []
    end = time.monotonic() + seconds
    while len(stamps) < _FEWEST_RUNS or (time.monotonic() < end and len(stamps) < _MOST_RUNS):
        stamps.append(runner.time_steps())
    spans, summary = np.diff(stamps) / 1e9, runner.summary
    steps = [
        StepTime(backend, *work, float(median))
        for (backend, _), work, median in zip(
            summary.steps, summary.work, np.median(spans, axis=0), strict=True
        )
    ]
    return Profile(steps, float(np.median(spans.sum(axis=1))), stamps)


def trace(measured: Profile, title: str) -> dict[str, Any]:
    """Gives the first runs in Chrome's trace event format, which Perfetto opens."""
    origin, place = measured.stamps[0][0], {"pid": 1, "tid": 1}

    def span(name: str, category: str, start: int, end: int, **details: object) -> object:
        times = {"ts": (start - origin) / 1000, "dur": (end - start) / 1000}
        return {"name": name, "cat": category, "ph": "X", **times, **place, "args": details}

    events: list[object] = [
        {"name": "process_name", "ph": "M", **place, "args": {"name": printable(title)}},
        {"name": "thread_name", "ph": "M", **place, "args": {"name": "steps"}},
    ]
    for number, stamps in enumerate(measured.stamps[:_RUNS_TRACED], 1):
        events.append(span(f"run {number}", "run", stamps[0], stamps[-1]))
        for step, start, end in zip(measured.steps, stamps, stamps[1:], strict=False):
            names = [*map(printable, step.nodes)]
            details = {
                "nodes": names,
                "shape": list(step.shape),
                "flops": step.flops,
                "gflops_per_second": step.flops / max(end - start, 1),
            }
            events.append(span(f"{step.operator} {names[0]}", step.backend, start, end, **details))
    return {"traceEvents": events, "displayTimeUnit": "ns"}
