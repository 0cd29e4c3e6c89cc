"""`hotshoe cache`."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Annotated

import typer

from hotshoe.cache.upkeep import clear_cache, known_caches, list_code, list_models
from hotshoe.report import table

app = typer.Typer(
    name="cache", help="Look at the compile cache, or clear it.", no_args_is_help=True
)

CacheDir = Annotated[Path | None, typer.Option(help="In place of HOTSHOE_CACHE_DIR.")]


def _mebibytes(size: int) -> str:
    return f"{size / 2**20:.1f} MiB"


@app.command("list")
def show(cache_dir: CacheDir = None) -> None:
    """List the cached models, the most recently used first."""
    caches = known_caches(cache_dir)
    models = sorted((m for cache in caches for m in list_models(cache)), key=lambda m: -m.last_used)
    models += (code for cache in caches for code in list_code(cache))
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
    for cache in caches:
        size = sum(item.size for item in (*list_models(cache), *list_code(cache)))
        print(f"{_mebibytes(size)} in {cache.folder}")


@app.command()
def clear(
    model: Annotated[Path | None, typer.Argument(help="Only this model's entries.")] = None,
    cache_dir: CacheDir = None,
) -> None:
    """Remove what is cached. Running programs are not disturbed."""
    print(f"Removed {_mebibytes(clear_cache(model, cache_dir=cache_dir))}")
