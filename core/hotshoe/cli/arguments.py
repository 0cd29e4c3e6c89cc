"""Arguments and helpers shared by the commands that take a model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from hotshoe.cache import Cache
from hotshoe.errors import ModelError, OptionError
from hotshoe.module import Module, planner_of
from hotshoe.options import OptionValue
from hotshoe.plugins.discovery import backends
from hotshoe.plugins.plugin import load_plugin
from hotshoe.plugins.selection import parse_choice
from hotshoe.runtime import hub
from hotshoe.runtime.cpus import usable_cpus
from hotshoe.runtime.model_file import hub_address
from hotshoe.signature import FORWARD

Model = Annotated[
    Path, typer.Argument(help="An ONNX or ExecuTorch file, a bundle, or hf://OWNER/REPO/FILE.")
]
Inputs = Annotated[
    list[str] | None,
    typer.Argument(
        help=".npy, .npz or JSON, as FILE in order or NAME=FILE. The default is sample inputs."
    ),
]
Backend = Annotated[
    str | None, typer.Option("--backend", "-b", help="A name, names with commas, auto or fastest.")
]
Shapes = Annotated[list[str] | None, typer.Option("--shape", help="NAME=1,128 for a sample input.")]
Options = Annotated[list[str] | None, typer.Option("--option", help="BACKEND.KEY=VALUE.")]
Threads = Annotated[int | None, typer.Option(help="By default, the CPUs that the process has.")]
Strict = Annotated[bool, typer.Option("--strict", help="Fail rather than fall back to portable.")]
Method = Annotated[str | None, typer.Option(help="The method to run, if there are several.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON in place of a table.")]

_MAX_THREADS = 1024


def _typed(backend: str, key: str, text: str) -> OptionValue:
    info = next((info for info in backends() if info.name == backend), None)
    return load_plugin(info).parsed(key, text) if info else text


def parse_options(settings: Sequence[str]) -> dict[str, dict[str, OptionValue]]:
    options: dict[str, dict[str, OptionValue]] = defaultdict(dict)
    for setting in settings:
        target, equals, text = setting.partition("=")
        name, _, key = target.partition(".")
        if not (name and key and equals):
            raise OptionError(f"--option {setting!r} is not like BACKEND.KEY=VALUE")
        options[name][key] = _typed(name, key, text)
    return options


def thread_count(threads: int | None) -> int:
    if threads is not None and not 1 <= threads <= _MAX_THREADS:
        raise OptionError(f"--threads must be from 1 to {_MAX_THREADS}, not {threads}")
    return threads or usable_cpus()


def local_path(model: Path, cache: Cache) -> Path:
    """Gives the model's path on this machine, after downloading it if it is on the Hub."""
    if address := hub_address(model):
        return Path(hub.fetch(address, cache).path)
    return model


def chosen_method(name: str | None, present: Collection[str]) -> str:
    name = name or (next(iter(present)) if len(present) == 1 else FORWARD)
    if name not in present:
        listed = ", ".join(map(repr, present)) or "none"
        raise ModelError(f"the model has no method {name!r} to run; for --method it has {listed}")
    return name


def load(
    model: Path,
    backend: str | None,
    settings: Sequence[str],
    threads: int | None,
    strict: bool,
    method: str | None,
) -> Module:
    options = parse_options(settings)
    choice = None if backend is None else parse_choice(backend)
    threads = thread_count(threads)
    module = Module.load(model, choice, options=options, threads=threads, strict=strict)
    if method is None:
        with suppress(ModelError):  # It has no main method.
            method = planner_of(module).source.name
    return module.method(chosen_method(method, module.methods))
