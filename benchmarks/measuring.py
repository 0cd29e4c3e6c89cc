"""Timing, checking and printing, the same way in every benchmark."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

TOLERANCE = 1e-4

# A runtime's threads spin for a while after its last call.
PAUSE_SECONDS = 0.25


def checked_error(name: str, result: Any, expected: Any, limit: float = TOLERANCE) -> float:
    """The largest difference, as a share of the largest output. A wrong result ends the run."""
    error = float(np.abs(result - expected).max() / np.abs(expected).max())
    if result.shape != expected.shape or not error <= limit:
        raise SystemExit(f"{name} is wrong: its error is {error:.1e}, and the limit is {limit}")
    return error


def take_turns(
    calls: Mapping[str, Callable[[], object]], rounds: int, seconds: float
) -> dict[str, float]:
    """The median seconds of each call. Short turns spread the machine's drift over all of them."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(PAUSE_SECONDS)
            call()
            end = time.perf_counter() + seconds
            while (start := time.perf_counter()) < end:
                call()
                times[name].append(time.perf_counter() - start)
    return {name: statistics.median(samples) for name, samples in times.items()}


def print_table(title: str, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """In Markdown, as docs/performance.md has it."""
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    print(f"\n{title}\n")
    for row in (headings, ["-" * width for width in widths], *rows):
        print("| " + " | ".join(map(str.ljust, row, widths)) + " |", flush=True)
