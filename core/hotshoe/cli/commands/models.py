"""`hotshoe run` and `hotshoe explain`."""

from __future__ import annotations

import zipfile
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from hotshoe.cli import feeds
from hotshoe.cli.arguments import Backend, Inputs, Model, Options, Shapes, Strict, Threads, load
from hotshoe.errors import HotshoeError
from hotshoe.outputs import Outputs
from hotshoe.report import table

app = typer.Typer()

_VALUES_SHOWN = 6


def _save(outputs: Outputs, path: Path) -> None:
    # Not numpy.savez, which takes an output named "file" for its own argument.
    try:
        with zipfile.ZipFile(path, "w") as archive:
            for name, array in dict(outputs.items()).items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)
    except OSError as error:
        raise HotshoeError(f"cannot write {str(path)!r}: {error.strerror}") from None


@app.command()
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
    with load(model, backend, option or (), threads, strict) as module:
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


@app.command()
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
    with load(model, backend, option or (), threads, strict) as module:
        given, named = feeds.gather(module.inputs, inputs or (), shape or ())
        print(module.explain(*given, **named))
