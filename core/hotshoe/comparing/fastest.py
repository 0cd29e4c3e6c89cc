"""`backend="fastest"`: chooses backends by measuring them, and remembers the choice."""

from __future__ import annotations

import importlib.util
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from hotshoe.cache import Cache, Key
from hotshoe.cache.builds import build_of, core_build
from hotshoe.comparing.limits import limits_in_force
from hotshoe.comparing.messages import Task, fingerprint
from hotshoe.digest import digest
from hotshoe.native import cpu_signature
from hotshoe.options import BackendOptions
from hotshoe.plugins.discovery import BackendInfo, installed
from hotshoe.plugins.plugin import changed_defaults
from hotshoe.plugins.selection import AUTO, FASTEST, OptionsByBackend, Selection, Skipped, select
from hotshoe.report import duration
from hotshoe.runtime.cpus import usable_cpus
from hotshoe.runtime.plan_source import MethodSource, Shapes
from hotshoe.signature import Array, DType

# Programs with different options or devices share a key, and must not displace each other.
_MOST_DECISIONS = 8


class Decision(NamedTuple):
    """The outcome of a race. The cache stores it as JSON."""

    winners: Sequence[str]
    """It is empty if nothing could be measured, and then "auto" chooses."""
    losers: Sequence[tuple[str, str]]
    probed: Mapping[str, str]
    """The fingerprint of each backend that neither crashed nor hung, and so is safe to probe."""
    unprobed: Mapping[str, str]
    """For each other backend, a digest of what can be known without loading it."""
    budget_that_ran_out: float | None


def settled_options(options: OptionsByBackend, cache: Cache) -> dict[str, dict[str, Any]]:
    """Adds the defaults that `set_option` has changed, which a child process would not know."""
    settled = {name: dict(own) for name, own in options.items()}
    for name, info in installed(cache).items():
        if own := {**changed_defaults(info), **BackendOptions(options.get(name, {}))}:
            settled[name] = own
    return settled


def sample_input(dtype: DType, shape: Sequence[int]) -> Array:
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


class Fastest:
    def __init__(self, options: OptionsByBackend, cache: Cache, threads: int | None) -> None:
        self._options, self._cache = settled_options(options, cache), cache
        self._threads, self._limits = threads or usable_cpus(), limits_in_force()

    def choose(
        self, source: MethodSource, shapes: Shapes, arrays: Sequence[Array] | None
    ) -> Selection:
        present = installed(self._cache)
        machine = (core_build(), cpu_signature(), self._threads, [*present.values()])
        name = digest(source.digest, machine, self._limits.tolerance)
        key = Key(source.model.group, "fastest", name)
        decision, was_measured = self._remembered(key, present), False
        if not decision:
            # Of many workers that start together, one measures while the others keep still.
            with self._cache.lock(key):
                if not (decision := self._remembered(key, present)):
                    decision, was_measured = self._race(source, shapes, arrays, present), True
                    if decision.winners or decision.budget_that_ran_out:
                        past = self._cache.read_json(key) or ()
                        self._cache.write_json(key, [decision, *past][:_MOST_DECISIONS])
        selection = self._selection(decision, present)._replace(was_measured=was_measured)
        return source.model.restrict(selection, {})

    def _remembered(self, key: Key, present: Mapping[str, BackendInfo]) -> Decision | None:
        past = (Decision(*record) for record in self._cache.read_json(key) or ())
        return next((decision for decision in past if self._still_holds(decision, present)), None)

    def _still_holds(self, decision: Decision, present: Mapping[str, BackendInfo]) -> bool:
        if decision.budget_that_ran_out and self._limits.budget > decision.budget_that_ran_out:
            return False
        return all(
            fingerprint(select([name], self._options, self._cache), name) == then
            for name, then in decision.probed.items()
        ) and all(
            _unloaded_identity(present[name], self._options) == then
            for name, then in decision.unprobed.items()
        )

    def _race(
        self,
        source: MethodSource,
        shapes: Shapes,
        arrays: Sequence[Array] | None,
        present: Mapping[str, BackendInfo],
    ) -> Decision:
        from hotshoe.comparing.race import race, ranked

        given = arrays
        if given is None:
            given = [*map(sample_input, (spec.dtype for spec in source.inputs), shapes)]
        task = Task.of(source, given, self._threads, self._options, self._cache)
        task = task._replace(has_real_inputs=arrays is not None)
        candidates = race(task, [*present], self._limits)
        ran_out = self._limits.budget if any(each.timed_out for each in candidates) else None
        if not (ranking := ranked(candidates)):
            reason = f'nothing was measured, so "auto" chose: portable {candidates[0].fault}'
            return Decision([], [(FASTEST, reason)], {}, {}, ran_out)
        best = ranking[0]
        losers = [
            (
                each.name,
                each.fault
                or f"took {duration(each.seconds)}, and {best.name} {duration(best.seconds)}",
            )
            for each in candidates
            if each is not best and each.name not in best.backends
        ]
        alone = [each for each in candidates if each.name in present]
        return Decision(
            best.backends,
            losers,
            {each.name: each.probe.fingerprint for each in alone if each.probe},
            {
                each.name: _unloaded_identity(present[each.name], self._options)
                for each in alone
                if not each.probe
            },
            ran_out,
        )

    def _selection(self, decision: Decision, present: Collection[str]) -> Selection:
        if not decision.winners:
            import logging

            logging.getLogger("hotshoe").warning("%s", decision.losers[0][1])
        chosen = select(decision.winners or AUTO, self._options, self._cache)
        skipped = (*map(Skipped._make, decision.losers), *chosen.skipped)
        # Every installed backend had its options applied, in the race.
        ignored = {
            name: keys for name, keys in chosen.ignored_options.items() if name not in present
        }
        return chosen._replace(choice=AUTO, skipped=skipped, ignored_options=ignored)
