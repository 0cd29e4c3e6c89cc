"""Gives each plugin an extra of the distribution `hotshoe`.

The plugins are on no package index, so an extra points at the plugin's folder in this checkout.
Built from anything else, such as a source distribution, an extra names a version range instead.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

_PLUGINS = Path(__file__).resolve().parents[2] / "plugins"


def _requirement(plugin: str, marker: str, version: str) -> str:
    folder = _PLUGINS / plugin
    source = f" @ {folder.as_uri()}" if folder.is_dir() else f"~={version}"
    return f"hotshoe-{plugin}{source} ; {marker}" if marker else f"hotshoe-{plugin}{source}"


def dynamic_metadata(settings: Mapping[str, Any], project: Mapping[str, Any]) -> dict[str, Any]:
    """`all` leaves out what the platform does not support; a plugin's own extra fails there."""
    plugins, version = settings["plugins"], project["version"]
    extras = {name: [_requirement(name, "", version)] for name in plugins}
    extras["all"] = [_requirement(name, marker, version) for name, marker in plugins.items()]
    for name, requirements in settings["libraries"].items():
        extras[name] = requirements
        extras["all"] += requirements
    return {"optional-dependencies": extras}
