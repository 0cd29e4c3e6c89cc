"""The `hotshoe` command."""

from __future__ import annotations

import sys

import typer

from hotshoe.cli import backends, cache, models
from hotshoe.errors import HotshoeError
from hotshoe.report import printable

app = typer.Typer(
    help="One model file, any backend, chosen at run time.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command("backends")(backends.show)
app.command()(models.run)
app.command()(models.explain)
app.add_typer(cache.app, name="cache")


def main() -> None:
    try:
        app(prog_name="hotshoe")
    except HotshoeError as error:
        sys.exit(f"error: {printable(str(error))}")
