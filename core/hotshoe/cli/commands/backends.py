"""`hotshoe backends`."""

from __future__ import annotations

from typing import Annotated

import typer

from hotshoe.errors import HotshoeError
from hotshoe.plugins.discovery import backends
from hotshoe.plugins.plugin import load_plugin
from hotshoe.report import table

app = typer.Typer()


@app.command("backends")
def show(
    options: Annotated[bool, typer.Option("--options", help="List their options too.")] = False,
) -> None:
    """List the installed backends, and whether each can run here."""
    rows, option_rows = [], []
    for info in backends():
        try:
            backend = load_plugin(info).configure({})
        except HotshoeError as error:
            rows.append((info.name, info.version, "-", str(error)))
            continue
        state = (
            'emulated, so "auto" skips it'
            if backend.is_emulated
            else f"usable, rank {backend.rank}"
        )
        rows.append((info.name, info.version, backend.device, state))
        option_rows += [
            (f"{info.name}.{key}", repr(backend.options[key]), spec.help)
            for key, spec in backend.plugin.option_specs.items()
        ]
    print(table(("Backend", "Version", "Device", "State"), rows))
    if options:
        print("\n" + table(("Option", "Default", "Meaning"), option_rows))
