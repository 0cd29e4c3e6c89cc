"""Writes a new plugin: the template under another name, and Hotshoe's headers."""

from __future__ import annotations

import re
import shutil
from pathlib import Path

from hotshoe import native
from hotshoe.errors import OptionError
from hotshoe.plugins.discovery import RESERVED_NAMES, claims

_TEMPLATE = Path(__file__).with_name("template")
_PLACEHOLDER = "yourname"
# A real .gitignore in the template would apply to Hotshoe's own repository and wheel.
_RENAMED = {"gitignore": ".gitignore"}
_HEADERS = Path(native.LIBRARY).parents[1] / "include/hotshoe"
_PLUGIN_HEADERS = ("backend.h", "error.h", "options.h", "plugin.h", "stored_blobs.h")
_VALID_NAME = re.compile(r"[a-z](_?[a-z0-9]){0,30}")


def _check_name(name: str) -> None:
    if not _VALID_NAME.fullmatch(name):
        raise OptionError(
            f"{name!r} cannot name a backend: use up to 31 lower-case letters and digits, from a "
            "letter on, with single underscores between words"
        )
    owners = {claim.info.name: claim.distribution for claim in claims() if not claim.refusal}
    if owner := ("hotshoe" if name in RESERVED_NAMES else owners.get(name)):
        raise OptionError(f"the name {name!r} is taken by {owner}; choose another")


def _contents(name: str) -> dict[str, str]:
    files = {
        f"native/include/hotshoe/{h}": (_HEADERS / h).read_text("utf-8") for h in _PLUGIN_HEADERS
    }
    for path in _TEMPLATE.rglob("*"):
        place = path.relative_to(_TEMPLATE).as_posix()
        if path.is_file() and "__pycache__" not in place:
            place = _RENAMED.get(place, place).replace(_PLACEHOLDER, name)
            files[place] = path.read_text("utf-8").replace(_PLACEHOLDER, name)
    return dict(sorted(files.items()))


def write_plugin(name: str, folder: Path) -> list[str]:
    """Writes the plugin without overwriting a file, and lists its files relative to `folder`."""
    _check_name(name)
    files, is_new = _contents(name), not folder.exists()
    try:
        if taken := [place for place in files if (folder / place).exists()]:
            raise OptionError(f"{folder / taken[0]} exists already; choose another --output")
        for place, content in files.items():
            (folder / place).parent.mkdir(parents=True, exist_ok=True)
            with open(folder / place, "x", encoding="utf-8") as file:
                file.write(content)
    except OSError as error:
        if is_new:
            shutil.rmtree(folder, ignore_errors=True)
        raise OptionError(f"cannot write the plugin to {folder}: {error.strerror}") from None
    return list(files)
