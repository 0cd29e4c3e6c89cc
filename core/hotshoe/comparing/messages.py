"""What a race and its child processes tell each other.

The parent sends a `Job`, and gets a `Probe` and then a `Trial`. From then on it sends a number of
seconds, and gets the times of the runs that filled them. An exception can come in place of any.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hotshoe.cache import Cache
from hotshoe.digest import digest
from hotshoe.plugins.selection import OptionsByBackend, Selection
from hotshoe.runtime.source import MethodSource
from hotshoe.signature import Array


class Task(NamedTuple):
    """What every backend is to run."""

    origin: str | bytes
    digest: bytes
    method: str
    arrays: Sequence[Array]
    threads: int
    options: OptionsByBackend
    cache_dir: str
    are_real: bool = True
    """False if the arrays are made up."""

    @classmethod
    def of(
        cls,
        source: MethodSource,
        arrays: Sequence[Array],
        threads: int,
        options: OptionsByBackend,
        cache: Cache,
    ) -> Task:
        place = os.path.dirname(cache.folder)
        return cls(source.model.origin, source.digest, source.name, arrays, threads, options, place)


class Job(NamedTuple):
    task: Task
    backends: tuple[str, ...]
    takes_emulated: bool


class Probe(NamedTuple):
    """Of the job's first backend."""

    standing: str
    device: str
    rank: int
    objection: str
    """If there is one, no trial follows."""


class Trial(NamedTuple):
    """The first run."""

    outputs: Sequence[Array]
    names: Sequence[str]
    seconds: float
    flops: Mapping[str, int]
    is_quantized: bool
    is_float16: bool
    """Whether a device in use computes in float16."""


def standing(selection: Selection, name: str) -> str:
    """Changes with the backend's build, device or options, and when it becomes usable."""
    found = [(b.identity, sorted(b.options.items())) for b in selection.backends if b.name == name]
    return digest(found).hex()
