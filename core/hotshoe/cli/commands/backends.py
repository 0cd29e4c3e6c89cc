"""`hotshoe backends`."""

from __future__ import annotations

import json
from typing import Annotated, Any

import typer

from hotshoe.cli.arguments import AsJson
from hotshoe.errors import HotshoeError
from hotshoe.plugins.discovery import Claim, claims
from hotshoe.plugins.plugin import load_plugin
from hotshoe.report import table

app = typer.Typer()


def _described(claim: Claim) -> dict[str, Any]:
    name, version, _ = claim.info
    unusable: dict[str, Any] = {"name": name, "version": version, "device": None, "rank": None}
    unusable["options"] = []
    if claim.refusal:
        return {**unusable, "state": str(claim.refusal)}
    try:
        backend = load_plugin(claim.info).configure({})
    except HotshoeError as error:
        return {**unusable, "state": str(error)}
    state = (
        'emulated, so "auto" skips it' if backend.is_emulated else f"usable, rank {backend.rank}"
    )
    options = [
        {"key": key, "default": backend.options[key], "help": spec.help}
        for key, spec in backend.plugin.option_specs.items()
    ]
    usable = {"device": backend.device, "rank": backend.rank, "options": options}
    return {**unusable, **usable, "state": state}


@app.command("backends")
def show(
    options: Annotated[bool, typer.Option("--options", help="List their options too.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the installed backends, and whether each can run here."""
    found = [_described(claim) for claim in claims()]
    if as_json:
        print(json.dumps(found, indent=2))
        return
    rows = [(each["name"], each["version"], each["device"] or "-", each["state"]) for each in found]
    print(table(("Backend", "Version", "Device", "State"), rows))
    if options:
        option_rows = [
            (f"{each['name']}.{option['key']}", repr(option["default"]), option["help"])
            for each in found
            for option in each["options"]
        ]
        print("\n" + table(("Option", "Default", "Meaning"), option_rows))
