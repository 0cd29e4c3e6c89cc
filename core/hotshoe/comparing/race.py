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
from hotshoe.comparing.process import Child, ChildLostError, ChildTimeoutError
from hotshoe.errors import HotshoeError, InputError, OptionError
from hotshoe.plugins.discovery import PORTABLE
from hotshoe.report import duration
from hotshoe.signature import ValuesNeededError

_log = logging.getLogger("hotshoe.comparing")
_PROGRESS = {"is_unfinished": True}

_SHARE_FOR_PREPARING = 0.85
_ROUNDS = 5
_EARLY_STOP_RATIO = 3


@dataclass
class Candidate:
    """A choice of backends that is measured, and what was found."""

    backends: tuple[str, ...]
    """They are in order of preference, and `portable` takes what they decline."""
    probe: Probe | None = None
    """It is None before the probe, and again after a crash or a timeout."""
    flops: Mapping[str, int] = field(default_factory=dict)
    difference: float | None = None
    first_run: float = 0
    times: list[float] = field(default_factory=list)
    fault: str = ""
    """The reason why the candidate was ruled out, if it was."""
    timed_out: bool = False

    @property
    def name(self) -> str:
        return ",".join(self.backends)

    @property
    def seconds(self) -> float:
        return statistics.median(self.times or [self.first_run])


def ranked(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Gives the candidates without a fault, fastest first. All need `portable` as a reference."""
    return sorted((each for each in candidates if not each.fault), key=lambda each: each.seconds)


def race(
    task: Task, names: Sequence[str], limits: Limits, *, takes_emulated: bool = False
) -> list[Candidate]:
    """Benchmarks the named backends. Gives every candidate, with `portable` first.

    Raises ValuesNeededError if the inputs are samples, and do not suit the model.
    """
    started = time.monotonic()
    with ExitStack() as children:
        running = _Race(task, limits, takes_emulated, children)
        running.prepare([name for name in names if name != PORTABLE])
        running.time_round_robin()
    _log.info("compared the backends in %s", duration(time.monotonic() - started))
    return running.candidates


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
        self.candidates: list[Candidate] = []

    def prepare(self, names: Sequence[str]) -> None:
        """Prepares the candidates one at a time, so that none is slowed by another's compiling."""
        reference = self._try((PORTABLE,), None, is_last=not names)
        if reference is None:
            return
        is_finite = all(np.isfinite(array).all() for array in reference.outputs)
        if not (self._task.has_real_inputs or is_finite):
            raise ValuesNeededError
        for name in names:
            self._try((name,), reference, is_last=name == names[-1])
        # What the best backend declines may run better on the next than on portable, as in "auto".
        sound = [each for each in self.candidates[1:] if not each.fault]
        sound.sort(key=lambda each: -each.probe.rank if each.probe else 0)
        if len(sound) > 1 and sound[0].flops.get(PORTABLE):
            self._try(tuple(each.name for each in sound), reference, is_last=True)
            chain = self.candidates[-1]
            if chain.flops and len(chain.flops.keys() - {PORTABLE}) < 2:
                self._children[self.candidates.pop().name].close()

    def _try(
        self, backends: tuple[str, ...], reference: Trial | None, *, is_last: bool
    ) -> Trial | None:
        candidate, trial = Candidate(backends), None
        self.candidates.append(candidate)
        _log.info("preparing %s", candidate.name, extra=_PROGRESS)
        # Each gets half of the time left: most take far less, but a compiler may need that much.
        allowed = max(self._prepared_by - time.monotonic(), 0) / (1 if is_last else 2)
        deadline = time.monotonic() + allowed
        with self._recording_faults(candidate, f"was not ready within {duration(allowed)}"):
            child = self._children[candidate.name] = Child(self._end)
            self._closing.callback(child.close)
            child.send(Job(self._task, backends, self._takes_emulated), deadline)
            candidate.probe = probe = child.receive(deadline)
            candidate.fault = probe.skip_reason
            if not candidate.fault:
                trial = child.receive(deadline)
                candidate.first_run, candidate.flops = trial.seconds, trial.flops
                candidate.fault = self._check(candidate, trial, reference) if reference else ""
        return trial

    @contextmanager
    def _recording_faults(self, candidate: Candidate, on_timeout: str) -> Iterator[None]:
        """Turns a child's failure into the candidate's fault, unless the caller is to blame."""
        is_reference = candidate is self.candidates[0]
        try:
            yield
        except ChildLostError as error:
            candidate.timed_out, candidate.probe = isinstance(error, ChildTimeoutError), None
            candidate.fault = (
                f"{on_timeout}, its share of the budget" if candidate.timed_out else str(error)
            )
        except (HotshoeError, ValuesNeededError) as error:
            if is_reference and isinstance(error, InputError | ValuesNeededError):
                raise (error if self._task.has_real_inputs else ValuesNeededError()) from None
            if isinstance(error, OptionError) and candidate.probe is None:
                raise
            candidate.fault = f"failed: {error or 'it needs real inputs'}"
        if candidate.fault and candidate.name in self._children:
            self._children[candidate.name].close()

    def _check(self, candidate: Candidate, trial: Trial, reference: Trial) -> str:
        if not trial.flops.keys() - {PORTABLE}:
            return "takes no part of the model"
        is_quantized = reference.is_quantized
        differences = [
            (difference(result, expected, is_quantized=is_quantized), name)
            for result, expected, name in zip(
                trial.outputs, reference.outputs, reference.names, strict=True
            )
        ]
        candidate.difference, name = max(differences, default=(0, ""))
        allowed = self._limits.tolerance or usual_tolerance(reference, trial)
        if candidate.difference <= allowed:
            return ""
        return (
            f"disagrees with portable: output {name!r} differs by {candidate.difference:.3g}, "
            f"and the tolerance is {allowed:.3g}"
        )

    def time_round_robin(self) -> None:
        """Times in short rounds, so that a change in the machine's load affects all alike."""
        turn = self._limits.timing / _ROUNDS
        for number in range(1, _ROUNDS + 1):
            active = ranked(self.candidates)
            if self._limits.stops_early and number > 1:
                active = [e for e in active if e.seconds < _EARLY_STOP_RATIO * active[0].seconds]
            if self._limits.stops_early and len(active) < 2 and number > 1:
                return
            for candidate in active:
                allowed = (self._end - time.monotonic()) / 2
                if allowed < 2 * (turn + candidate.seconds):
                    continue
                _log.info("timing %s (%d/%d)", candidate.name, number, _ROUNDS, extra=_PROGRESS)
                with self._recording_faults(candidate, f"hung for {duration(allowed)}"):
                    child, deadline = self._children[candidate.name], time.monotonic() + allowed
                    child.send(turn, deadline)
                    candidate.times += child.receive(deadline)
