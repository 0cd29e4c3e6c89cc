"""`backend="fastest"`: a planner that settles on its backends when it first needs a plan."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from hotshoe.bundles.planner import BundlePlanner
from hotshoe.bundles.source import BundleSource
from hotshoe.cache import Cache, Key
from hotshoe.cache.builds import build_of, core_build
from hotshoe.comparing.limits import Limits
from hotshoe.comparing.messages import Task, standing
from hotshoe.digest import digest
from hotshoe.forking import fork_waits
from hotshoe.native import cpu_signature
from hotshoe.options import BackendOptions
from hotshoe.plugins.discovery import BackendInfo, installed
from hotshoe.plugins.plugin import changed_defaults
from hotshoe.plugins.selection import AUTO, FASTEST, OptionsByBackend, Selection, Skipped, select
from hotshoe.report import duration
from hotshoe.runtime.lanes import Instance, Lane
from hotshoe.runtime.planner import Planner, Shapes
from hotshoe.runtime.source import MethodSource
from hotshoe.signature import Array, DType

# Programs with different options or devices share a key, and must not displace each other.
_MOST_VERDICTS = 8


class Verdict(NamedTuple):
    """As JSON holds it."""

    winners: Sequence[str]
    """Empty if nothing could be measured, and then "auto" chooses."""
    losers: Sequence[tuple[str, str]]
    standings: Mapping[str, str]
    """Of the backends that neither crashed nor hung, and so are safe to probe here."""
    strangers: Mapping[str, str]
    """For the others, a digest of what can be known without loading them."""
    budget_that_ran_out: float | None


def settled_options(options: OptionsByBackend, cache: Cache) -> dict[str, dict[str, Any]]:
    """With the defaults that `set_option` has changed, which a child process would not know."""
    settled = {name: dict(own) for name, own in options.items()}
    for name, info in installed(cache).items():
        if own := {**changed_defaults(info), **BackendOptions(options.get(name, {}))}:
            settled[name] = own
    return settled


def made_up(dtype: DType, shape: Sequence[int]) -> Array:
    if dtype.kind == "f":
        return np.random.default_rng(0).standard_normal(shape).astype(dtype)
    # 1 is a sound value for a token, an index and a mask alike.
    return np.ones(shape, dtype)


def _unloaded_identity(info: BackendInfo, options: OptionsByBackend) -> str:
    places: list[str] = []
    with suppress(ImportError, ValueError):
        package = info.entry_point.partition(":")[0].partition(".")[0].strip()
        if spec := importlib.util.find_spec(package):
            places += spec.submodule_search_locations or [spec.origin or ""]
    return digest(build_of(*places), sorted(options.get(info.name, {}).items())).hex()


class RacingPlanner(Planner):
    """Until it has settled, its selection is `portable` alone, and it has made no plan."""

    def __init__(
        self,
        source: MethodSource,
        selection: Selection,
        cache: Cache,
        options: OptionsByBackend,
        threads: int,
        limits: Limits,
    ) -> None:
        super().__init__(source, selection, cache, strict=False)
        self._options, self._threads, self._limits = options, threads, limits
        self._is_settled = False

    def prepare(self, lane: Lane, shapes: Shapes, arrays: Sequence[Array] | None) -> Instance:
        if not self._is_settled:
            with fork_waits():
                self._settle(shapes, arrays)
        return super().prepare(lane, shapes, arrays)

    def _settle(self, shapes: Shapes, arrays: Sequence[Array] | None) -> None:
        present, source = installed(self._cache), self.source
        machine = (core_build(), cpu_signature(), self._threads, [*present.values()])
        key = Key(source.group, "fastest", digest(source.digest, machine, self._limits.tolerance))
        # Of many workers that start together, one measures while the others keep still.
        with self._cache.lock(key):
            if self._is_settled:
                return
            past = [Verdict(*record) for record in self._cache.read_json(key) or ()]
            remembered = next((each for each in past if self._still_holds(each, present)), None)
            verdict = remembered or self._race(shapes, arrays, present)
            if not remembered and (verdict.winners or verdict.budget_that_ran_out):
                self._cache.write_json(key, [verdict, *past][:_MOST_VERDICTS])
            selection = self._selection(verdict)._replace(was_measured=not remembered)
            super().__init__(source, selection, self._cache, strict=False)
            self._is_settled = True

    def _still_holds(self, verdict: Verdict, present: Mapping[str, BackendInfo]) -> bool:
        if verdict.budget_that_ran_out and self._limits.budget > verdict.budget_that_ran_out:
            return False
        return all(
            standing(select([name], self._options, self._cache), name) == then
            for name, then in verdict.standings.items()
        ) and all(
            _unloaded_identity(present[name], self._options) == then
            for name, then in verdict.strangers.items()
        )

    def _race(
        self, shapes: Shapes, arrays: Sequence[Array] | None, present: Mapping[str, BackendInfo]
    ) -> Verdict:
        from hotshoe.comparing.race import finishers, race

        source = self.source
        given = arrays
        if given is None:
            given = [*map(made_up, (spec.dtype for spec in source.inputs), shapes)]
        task = Task.of(source, given, self._threads, self._options, self._cache)
        task = task._replace(are_real=arrays is not None)
        entrants = race(task, [*present], self._limits)
        ran_out = self._limits.budget if any(each.was_late for each in entrants) else None
        if not (ranking := finishers(entrants)):
            reason = f'nothing was measured, so "auto" chose: portable {entrants[0].fault}'
            return Verdict([], [(FASTEST, reason)], {}, {}, ran_out)
        best = ranking[0]
        losers = [
            (
                each.name,
                each.fault
                or f"took {duration(each.seconds)}, and {best.name} {duration(best.seconds)}",
            )
            for each in entrants
            if each is not best and each.name not in best.backends
        ]
        alone = [each for each in entrants if each.name in present]
        return Verdict(
            best.backends,
            losers,
            {each.name: each.probe.standing for each in alone if each.probe},
            {
                each.name: _unloaded_identity(present[each.name], self._options)
                for each in alone
                if not each.probe
            },
            ran_out,
        )

    def _selection(self, verdict: Verdict) -> Selection:
        if not verdict.winners:
            import logging

            logging.getLogger("hotshoe").warning("%s", verdict.losers[0][1])
        chosen = select(verdict.winners or AUTO, self._options, self._cache)
        skipped = (*map(Skipped._make, verdict.losers), *chosen.skipped)
        # Every installed backend had its options applied, in the race.
        ignored = self.selection.ignored_options.items()
        present = installed(self._cache)
        return chosen._replace(
            choice=AUTO,
            skipped=skipped,
            ignored_options={name: keys for name, keys in ignored if name not in present},
        )


class _RacingBundlePlanner(RacingPlanner, BundlePlanner):
    """Settles in the same way, and then takes its plans from the bundle."""


def racing_type(source: MethodSource) -> type[RacingPlanner]:
    return _RacingBundlePlanner if isinstance(source.model, BundleSource) else RacingPlanner
