"""`hotshoe cache`."""

from __future__ import annotations

import json
import time
from pathlib import Path
from typing import Annotated

import typer

from hotshoe.cache.upkeep import clear_cache, known_caches, list_code, list_models
from hotshoe.cli.arguments import AsJson
from hotshoe.report import printable, table
from hotshoe.runtime import hub
from hotshoe.runtime.model_file import hub_address

app = typer.Typer(
    name="cache", help="Look at the compile cache, or clear it.", no_args_is_help=True
)

CacheDir = Annotated[Path | None, typer.Option(help="In place of HOTSHOE_CACHE_DIR.")]


def _mebibytes(size: int) -> str:
    return f"{size / 2**20:.1f} MiB"


@app.command("list")
def show(cache_dir: CacheDir = None, as_json: AsJson = False) -> None:
    """List the cached models, the most recently used first."""
    caches = known_caches(cache_dir)
    models = sorted((m for cache in caches for m in list_models(cache)), key=lambda m: -m.last_used)
    models += (code for cache in caches for code in list_code(cache))
    sizes = {
        cache.folder: sum(item.size for item in (*list_models(cache), *list_code(cache)))
        for cache in caches
    }
    if as_json:
        folders = [{"path": folder, "size": size} for folder, size in sizes.items()]
        print(json.dumps({"models": [m._asdict() for m in models], "folders": folders}, indent=2))
        return
    rows = [
        (
            m.name,
            str(m.plans),
            _mebibytes(m.size),
            time.strftime("%F %R", time.localtime(m.last_used)),
        )
        for m in models
    ]
    if rows:
        print(table(("Model", "Plans", "Size", "Last used"), rows) + "\n")
    for folder, size in sizes.items():
        print(f"{_mebibytes(size)} in {printable(folder)}")


@app.command()
def clear(
    model: Annotated[Path | None, typer.Argument(help="Only this model's entries.")] = None,
    cache_dir: CacheDir = None,
    as_json: AsJson = False,
) -> None:
    """Remove what is cached. Running programs are not disturbed."""
    if model and (address := hub_address(model)):
        model = Path(hub.downloaded(hub.Address.parse(address)) or model)
    size = clear_cache(model, cache_dir=cache_dir)
    print(json.dumps({"removed": size}) if as_json else f"Removed {_mebibytes(size)}")
