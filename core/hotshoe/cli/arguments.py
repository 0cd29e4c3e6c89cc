"""What the commands that take a model have in common."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from hotshoe.errors import OptionError
from hotshoe.module import Module
from hotshoe.options import OptionValue
from hotshoe.plugins.discovery import backends
from hotshoe.plugins.plugin import load_plugin
from hotshoe.plugins.selection import parse_choice

Model = Annotated[Path, typer.Argument(help="An ONNX or ExecuTorch file, or a bundle.")]
Inputs = Annotated[
    list[str] | None,
    typer.Argument(
        help="FILE.npy in order, NAME=FILE.npy, or FILE.npz. Without any, made-up ones."
    ),
]
Backend = Annotated[
    str | None, typer.Option("--backend", "-b", help="A name, names with commas, auto or fastest.")
]
Shapes = Annotated[
    list[str] | None, typer.Option("--shape", help="NAME=1,128 for a made-up input.")
]
Options = Annotated[list[str] | None, typer.Option("--option", help="BACKEND.KEY=VALUE.")]
Threads = Annotated[int | None, typer.Option(help="By default, the CPUs that the process has.")]
Strict = Annotated[bool, typer.Option("--strict", help="Fail rather than fall back to portable.")]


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


def load(
    model: Path, backend: str | None, settings: Sequence[str], threads: int | None, strict: bool
) -> Module:
    options = parse_options(settings)
    choice = None if backend is None else parse_choice(backend)
    return Module.load(model, choice, options=options, threads=threads, strict=strict)
