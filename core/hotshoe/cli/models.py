"""`hotshoe run` and `hotshoe explain`."""

from __future__ import annotations

import zipfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from hotshoe.cli import feeds
from hotshoe.errors import HotshoeError, OptionError
from hotshoe.module import Module
from hotshoe.options import OptionValue
from hotshoe.outputs import Outputs
from hotshoe.plugins.discovery import backends
from hotshoe.plugins.plugin import load_plugin
from hotshoe.plugins.selection import parse_choice
from hotshoe.report import table

Model = Annotated[Path, typer.Argument(help="An ONNX file.")]
Inputs = Annotated[
    list[str] | None,
    typer.Argument(
        help="FILE.npy in order, NAME=FILE.npy, or FILE.npz. Without any, made-up ones."
    ),
]
Backend = Annotated[
    str | None, typer.Option("--backend", "-b", help="A name, names with commas, or auto.")
]
Shapes = Annotated[
    list[str] | None, typer.Option("--shape", help="NAME=1,128 for a made-up input.")
]
Options = Annotated[list[str] | None, typer.Option("--option", help="BACKEND.KEY=VALUE.")]
Threads = Annotated[int | None, typer.Option(help="By default, the CPUs that the process has.")]
Strict = Annotated[bool, typer.Option("--strict", help="Fail rather than fall back to portable.")]

_VALUES_SHOWN = 6
_BOOLS = {"true": True, "false": False}


def _typed(backend: str, key: str, text: str) -> OptionValue:
    """The text as the type that the backend declares. If it is none, `load` will say so."""
    info = next((info for info in backends() if info.name == backend), None)
    spec = load_plugin(info).option_specs.get(key) if info else None
    if spec and spec.type is bool:
        return _BOOLS.get(text.lower(), text)
    return int(text) if spec and spec.type is int and text.removeprefix("-").isdecimal() else text


def _load(
    model: Path, backend: str | None, settings: Sequence[str], threads: int | None, strict: bool
) -> Module:
    options: dict[str, dict[str, OptionValue]] = defaultdict(dict)
    for setting in settings:
        target, equals, text = setting.partition("=")
        name, _, key = target.partition(".")
        if not (name and key and equals):
            raise OptionError(f"--option {setting!r} is not like BACKEND.KEY=VALUE")
        options[name][key] = _typed(name, key, text)
    choice = None if backend is None else parse_choice(backend)
    return Module.load(model, choice, options=options, threads=threads, strict=strict)


def _save(outputs: Outputs, path: Path) -> None:
    # Not numpy.savez, which takes an output named "file" for its own argument.
    try:
        with zipfile.ZipFile(path, "w") as archive:
            for name, array in dict(outputs.items()).items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)
    except OSError as error:
        raise HotshoeError(f"cannot write {str(path)!r}: {error.strerror}") from None


def run(
    model: Model,
    inputs: Inputs = None,
    backend: Backend = None,
    shape: Shapes = None,
    option: Options = None,
    threads: Threads = None,
    strict: Strict = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Save the outputs as .npz.")
    ] = None,
) -> None:
    """Run a model once, and show its outputs."""
    with _load(model, backend, option or (), threads, strict) as module:
        given, named = feeds.gather(module.inputs, inputs or (), shape or ())
        outputs = module(*given, **named)
        used = module.explain(*given, **named).flops
    rows = []
    for name, array in outputs.items():
        values = [
            f"{v:.5g}" if isinstance(v, float) else str(v)
            for v in array.flat[:_VALUES_SHOWN].tolist()
        ]
        more = ["..."] if array.size > _VALUES_SHOWN else []
        rows.append((name, f"{array.dtype}{list(array.shape)}", " ".join(values + more)))
    print(table(("Output", "Type", "Values"), rows))
    if used:
        print(f"\nRan on {' and '.join(sorted(used, key=lambda name: -used[name]))}.")
    if output:
        _save(outputs, output)


def explain(
    model: Model,
    inputs: Inputs = None,
    backend: Backend = None,
    shape: Shapes = None,
    option: Options = None,
    threads: Threads = None,
    strict: Strict = False,
) -> None:
    """Show what would run where, and why."""
    with _load(model, backend, option or (), threads, strict) as module:
        given, named = feeds.gather(module.inputs, inputs or (), shape or ())
        print(module.explain(*given, **named))
