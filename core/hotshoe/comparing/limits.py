"""The time budget and the tolerance for comparing backends."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import NamedTuple

from hotshoe.errors import OptionError

_LARGEST = 1e6


class Limits(NamedTuple):
    budget: float = 60
    """Seconds for the whole race."""
    tolerance: float | None = None
    """With None, the tolerance follows from the model's and the device's precision."""
    timing: float = 0.4
    """Seconds of timed runs for each backend."""
    stops_early: bool = True
    """Whether to stop timing a backend that is far behind."""


def positive(setting: str, value: str | float) -> float:
    with suppress(ValueError):
        if 0 < float(value) <= _LARGEST:
            return float(value)
    raise OptionError(f"{setting} is {value!r}, but must be a number above 0, up to {_LARGEST:.0f}")


def limits_in_force() -> Limits:
    given = {
        field: positive(variable, text)
        for field, variable in (
            ("budget", "HOTSHOE_FASTEST_SECONDS"),
            ("tolerance", "HOTSHOE_FASTEST_TOLERANCE"),
        )
        if (text := os.environ.get(variable))
    }
    return Limits(given.get("budget", Limits().budget), given.get("tolerance"))
