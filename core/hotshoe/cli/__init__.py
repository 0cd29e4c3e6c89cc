"""The `hotshoe` command."""

from __future__ import annotations

import importlib
import pkgutil
import sys

import typer

from hotshoe.cli import commands, progress
from hotshoe.errors import HotshoeError
from hotshoe.report import printable
from hotshoe.toolchain import BuildError

app = typer.Typer(
    help="One model file, any backend, chosen at run time.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for found in pkgutil.iter_modules(commands.__path__, f"{commands.__name__}."):
    app.add_typer(importlib.import_module(found.name).app)


def main() -> None:
    try:
        with progress.shown():
            app(prog_name="hotshoe")
    except HotshoeError as error:
        # A compiler's message keeps its lines. Any other may hold a name with line breaks.
        lines = str(error).split("\n") if isinstance(error, BuildError) else [str(error)]
        sys.exit("error: " + "\n  ".join(map(printable, lines)))
