"""Measures backends: for `backend="fastest"`, `hotshoe bench` and `hotshoe profile`."""

from __future__ import annotations

from collections.abc import Callable

from hotshoe.bundles import planner_type
from hotshoe.cache import Cache
from hotshoe.plugins.selection import FASTEST, OptionsByBackend, Selection
from hotshoe.runtime.planner import Planner
from hotshoe.runtime.source import MethodSource


def planner_maker(
    selection: Selection, cache: Cache, options: OptionsByBackend | None, threads: int, strict: bool
) -> Callable[[MethodSource], Planner]:
    if selection.choice != FASTEST:
        return lambda source: planner_type(source.model)(source, selection, cache, strict=strict)
    from hotshoe.comparing.fastest import racing_type, settled_options
    from hotshoe.comparing.limits import limits_in_force

    settled, limits = settled_options(options or {}, cache), limits_in_force()
    return lambda source: racing_type(source)(source, selection, cache, settled, threads, limits)
