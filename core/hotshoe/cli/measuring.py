"""What `hotshoe bench` and `hotshoe profile` have in common."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from hotshoe.bundles import open_source
from hotshoe.cache import Cache
from hotshoe.cli import feeds
from hotshoe.errors import ModelError, OptionError
from hotshoe.runtime import inputs
from hotshoe.runtime.cpus import usable_cpus
from hotshoe.runtime.source import MethodSource
from hotshoe.runtime.state import States
from hotshoe.signature import FORWARD, Array

Method = Annotated[str | None, typer.Option(help="Of a model that has several.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON in place of a table.")]

_MOST_THREADS = 1024
_BAR_WIDTH = 24
_EIGHTHS = " ▏▎▍▌▋▊▉█"


def thread_count(threads: int | None) -> int:
    if threads is not None and not 1 <= threads <= _MOST_THREADS:
        raise OptionError(f"--threads must be from 1 to {_MOST_THREADS}, not {threads}")
    return threads or usable_cpus()


def open_method(model: Path, name: str | None, cache: Cache) -> MethodSource:
    source = open_source(model, cache)
    running = [name for name, signature in source.signatures.items() if signature.values is None]
    name = name or (running[0] if len(running) == 1 else FORWARD)
    if name not in running:
        listed = ", ".join(map(repr, running)) or "none"
        raise ModelError(f"the model has no method {name!r} to run; for --method it has {listed}")
    return MethodSource(source, name)


def gather_arrays(source: MethodSource, files: Sequence[str], shapes: Sequence[str]) -> list[Array]:
    """The method's inputs, and its states as they are at the start."""
    specs = source.signature.inputs
    given = inputs.in_order(specs, *feeds.gather(specs, files, shapes))
    arrays = [*map(inputs.conform, specs, given)]
    inputs.check_shapes(specs, [array.shape for array in arrays])
    return [*arrays, *map(States(source.model.initial_value).current, source.signature.states)]


def bar(share: float) -> str:
    whole, part = divmod(max(round(share * _BAR_WIDTH * 8), 1), 8)
    try:
        _EIGHTHS.encode(sys.stdout.encoding or "ascii")
    except UnicodeEncodeError:
        return "#" * max(whole, 1)
    return (_EIGHTHS[-1] * whole + _EIGHTHS[part]).rstrip()
