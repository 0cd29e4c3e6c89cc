"""Tries each backend in a process of its own, checks its results, and times it."""

from __future__ import annotations

import logging
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import numpy as np

from hotshoe.comparing.agreement import difference, usual_tolerance
from hotshoe.comparing.limits import Limits
from hotshoe.comparing.messages import Job, Probe, Task, Trial
from hotshoe.comparing.process import Child, ChildLateError, ChildLostError
from hotshoe.errors import HotshoeError, InputError, OptionError
from hotshoe.plugins.discovery import PORTABLE
from hotshoe.report import duration
from hotshoe.signature import ValuesNeededError

_log = logging.getLogger("hotshoe.comparing")
_PROGRESS = {"is_unfinished": True}

_SHARE_FOR_PREPARING = 0.85
_ROUNDS = 5
_HOPELESS_RATIO = 3


@dataclass
class Entrant:
    backends: tuple[str, ...]
    """In order of preference. `portable` takes what they decline."""
    probe: Probe | None = None
    """None also once it has crashed or hung."""
    flops: Mapping[str, int] = field(default_factory=dict)
    difference: float | None = None
    first_run: float = 0
    times: list[float] = field(default_factory=list)
    fault: str = ""
    """Why it is out of the race."""
    was_late: bool = False

    @property
    def name(self) -> str:
        return ",".join(self.backends)

    @property
    def seconds(self) -> float:
        return statistics.median(self.times or [self.first_run])


def finishers(entrants: Sequence[Entrant]) -> list[Entrant]:
    """The fastest first. There are none if `portable`, which is their judge, did not run."""
    return sorted((each for each in entrants if not each.fault), key=lambda each: each.seconds)


def race(
    task: Task, names: Sequence[str], limits: Limits, *, takes_emulated: bool = False
) -> list[Entrant]:
    """`portable` comes first in the result.

    Raises ValuesNeededError if the inputs are samples, and do not suit the model.
    """
    started = time.monotonic()
    with ExitStack() as children:
        running = _Race(task, limits, takes_emulated, children)
        running.prepare([name for name in names if name != PORTABLE])
        running.take_turns()
    _log.info("compared the backends in %s", duration(time.monotonic() - started))
    return running.entrants


class _Race:
    def __init__(
        self, task: Task, limits: Limits, takes_emulated: bool, children: ExitStack
    ) -> None:
        self._task, self._limits, self._takes_emulated = task, limits, takes_emulated
        self._closing = children
        self._children: dict[str, Child] = {}
        start = time.monotonic()
        self._prepared_by = start + _SHARE_FOR_PREPARING * limits.budget
        self._end = start + limits.budget
        self.entrants: list[Entrant] = []

    def prepare(self, names: Sequence[str]) -> None:
        """One after another, so that none is slowed by another's compiling."""
        reference = self._enter((PORTABLE,), None, is_last=not names)
        if reference is None:
            return
        is_finite = all(np.isfinite(array).all() for array in reference.outputs)
        if not (self._task.are_real or is_finite):
            raise ValuesNeededError
        for name in names:
            self._enter((name,), reference, is_last=name == names[-1])
        # What the best backend declines may run better on the next than on portable, as in "auto".
        sound = [each for each in self.entrants[1:] if not each.fault]
        sound.sort(key=lambda each: -each.probe.rank if each.probe else 0)
        if len(sound) > 1 and sound[0].flops.get(PORTABLE):
            self._enter(tuple(each.name for each in sound), reference, is_last=True)
            chain = self.entrants[-1]
            if chain.flops and len(chain.flops.keys() - {PORTABLE}) < 2:
                self._children[self.entrants.pop().name].close()

    def _enter(
        self, backends: tuple[str, ...], reference: Trial | None, *, is_last: bool
    ) -> Trial | None:
        entrant, trial = Entrant(backends), None
        self.entrants.append(entrant)
        _log.info("preparing %s", entrant.name, extra=_PROGRESS)
        # Half, not an equal share: most take far less, and one that compiles may need far more.
        allowed = max(self._prepared_by - time.monotonic(), 0) / (1 if is_last else 2)
        deadline = time.monotonic() + allowed
        with self._judging(entrant, f"was not ready within {duration(allowed)}"):
            child = self._children[entrant.name] = Child(self._end)
            self._closing.callback(child.close)
            child.send(Job(self._task, backends, self._takes_emulated), deadline)
            entrant.probe = probe = child.receive(deadline)
            entrant.fault = probe.objection
            if not entrant.fault:
                trial = child.receive(deadline)
                entrant.first_run, entrant.flops = trial.seconds, trial.flops
                entrant.fault = self._check(entrant, trial, reference) if reference else ""
        return trial

    @contextmanager
    def _judging(self, entrant: Entrant, lateness: str) -> Iterator[None]:
        """Turns a child's failure into the entrant's fault, unless the caller is to blame."""
        is_reference = entrant is self.entrants[0]
        try:
            yield
        except ChildLostError as error:
            entrant.was_late, entrant.probe = isinstance(error, ChildLateError), None
            entrant.fault = (
                f"{lateness}, its share of the budget" if entrant.was_late else str(error)
            )
        except (HotshoeError, ValuesNeededError) as error:
            if is_reference and isinstance(error, InputError | ValuesNeededError):
                raise (error if self._task.are_real else ValuesNeededError()) from None
            if isinstance(error, OptionError) and entrant.probe is None:
                raise
            entrant.fault = f"failed: {error or 'it needs real inputs'}"
        if entrant.fault and entrant.name in self._children:
            self._children[entrant.name].close()

    def _check(self, entrant: Entrant, trial: Trial, reference: Trial) -> str:
        if not trial.flops.keys() - {PORTABLE}:
            return "takes no part of the model"
        is_quantized = reference.is_quantized
        differences = [
            (difference(result, expected, is_quantized=is_quantized), name)
            for result, expected, name in zip(
                trial.outputs, reference.outputs, reference.names, strict=True
            )
        ]
        entrant.difference, name = max(differences, default=(0, ""))
        allowed = self._limits.tolerance or usual_tolerance(reference, trial)
        if entrant.difference <= allowed:
            return ""
        return (
            f"disagrees with portable: output {name!r} differs by {entrant.difference:.3g}, "
            f"and the tolerance is {allowed:.3g}"
        )

    def take_turns(self) -> None:
        """In several short rounds, so that a change in the machine's load meets all alike."""
        turn = self._limits.timing / _ROUNDS
        for number in range(1, _ROUNDS + 1):
            field = finishers(self.entrants)
            if self._limits.drops_hopeless and number > 1:
                field = [e for e in field if e.seconds < _HOPELESS_RATIO * field[0].seconds]
            if self._limits.drops_hopeless and len(field) < 2 and number > 1:
                return
            for entrant in field:
                allowed = (self._end - time.monotonic()) / 2
                if allowed < 2 * (turn + entrant.seconds):
                    continue
                _log.info("timing %s (%d/%d)", entrant.name, number, _ROUNDS, extra=_PROGRESS)
                with self._judging(entrant, f"hung for {duration(allowed)}"):
                    child, deadline = self._children[entrant.name], time.monotonic() + allowed
                    child.send(turn, deadline)
                    entrant.times += child.receive(deadline)
