"""`hotshoe doctor`."""

from __future__ import annotations

import json
import platform
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hotshoe.cli.arguments import AsJson
from hotshoe.native import lib
from hotshoe.plugins.versions import HOOKS_VERSION, dotted
from hotshoe.report import printable, table
from hotshoe.version import __version__

if TYPE_CHECKING:
    from hotshoe.diagnostics.doctor import Dependency, Diagnosis

app = typer.Typer()

_HEADINGS = ("Backend", "Version", "ABI", "Hooks", "State", "Device", "Dependencies")


def _shown(dependency: Dependency) -> str:
    name, is_met, version = dependency
    return name if is_met else f"{name} ({f'{version} is installed' if version else 'MISSING'})"


def _row(found: Diagnosis) -> list[str]:
    dependencies = ", ".join(map(_shown, found.dependencies))
    cells = (found.name, found.version, found.abi, found.hooks, found.state, found.device)
    return [cell or "-" for cell in (*cells, dependencies)]


def _advice(found: Diagnosis) -> str:
    lines = [f"{found.name}: {found.problem}", f"What to do: {found.hint}"]
    lines += [f"| {line}" for line in found.output.splitlines()[:12]]
    return "\n  ".join(map(printable, lines))


def _as_json(found: Diagnosis) -> dict[str, Any]:
    fields = {"cure" if key == "hint" else key: value for key, value in found._asdict().items()}
    return fields | {"dependencies": [each._asdict() for each in found.dependencies]}


@app.command()
def doctor(
    timeout: Annotated[float, typer.Option(help="Seconds before a plugin counts as hung.")] = 30,
    as_json: AsJson = False,
) -> None:
    """Probe each plugin in a process of its own, and say what is wrong and what to do."""
    from hotshoe.diagnostics.doctor import diagnose

    core = {
        "version": __version__,
        "abi": dotted((lib.HS_ABI_MAJOR, lib.HS_ABI_MINOR)),
        "hooks": dotted(HOOKS_VERSION),
        "python": platform.python_version(),
        "machine": f"{platform.system()} {platform.machine()}",
    }
    diagnoses = diagnose(timeout)
    if as_json:
        print(json.dumps({**core, "backends": [*map(_as_json, diagnoses)]}, indent=2))
    else:
        title = "Hotshoe {version}, ABI {abi}, hooks {hooks}, on Python {python}, {machine}"
        advice = [_advice(found) for found in diagnoses if found.problem]
        rows = table(_HEADINGS, [*map(_row, diagnoses)])
        print(title.format(**core), rows, *advice, sep="\n\n")
    raise typer.Exit(0 if all(found.is_healthy for found in diagnoses) else 1)
