"""Measures backends: for `backend="fastest"`, `hotshoe bench` and `hotshoe profile`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from hotshoe.cache import Cache
from hotshoe.plugins.selection import FASTEST, OptionsByBackend, Selection
from hotshoe.runtime.planner import Planner
from hotshoe.runtime.source import MethodSource


def planner_maker(
    selection: Selection, cache: Cache, options: OptionsByBackend | None, threads: int, strict: bool
) -> Callable[[MethodSource], Planner]:
    if selection.choice != FASTEST:
        return partial(Planner, selection=selection, cache=cache, strict=strict)
    from hotshoe.comparing.fastest import RacingPlanner, settled_options
    from hotshoe.comparing.limits import limits_in_force

    settled, limits = settled_options(options or {}, cache), limits_in_force()
    return lambda source: RacingPlanner(source, selection, cache, settled, threads, limits)
