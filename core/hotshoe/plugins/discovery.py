"""Lists the installed backends from their metadata. No plugin is imported here."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from hotshoe.cache import Cache, Key
from hotshoe.cache.files import NO_GROUP
from hotshoe.digest import digest
from hotshoe.version import __version__

PORTABLE = "portable"
RESERVED_NAMES = (PORTABLE, "auto", "fastest")

_GROUP = "hotshoe.backends"


class BackendInfo(NamedTuple):
    name: str
    version: str
    entry_point: str
    """The module, or `module:object`, that has its hooks."""


class Claim(NamedTuple):
    """A distribution's entry point."""

    info: BackendInfo
    distribution: str
    conflict: str = ""
    """If it does not get its name: the cause, a semicolon and the cure."""


def _precedence(claim: Claim) -> tuple[str, bool, str]:
    """`hotshoe-NAME` comes first, so that no later install takes a backend's place."""
    name, distribution = claim.info.name, claim.distribution.lower()
    usual = re.sub(r"[-_.]+", "-", f"hotshoe-{name}".lower())
    return name, re.sub(r"[-_.]+", "-", distribution) != usual, distribution


def claims() -> list[Claim]:
    """Every entry point. Of those with one name, the one that gets it is first."""
    import importlib_metadata

    found = [
        Claim(BackendInfo(p.name, p.dist.version or "", p.value), p.dist.name or "")
        for p in importlib_metadata.entry_points(group=_GROUP)
        if p.dist
    ]
    settled = [Claim(BackendInfo(PORTABLE, __version__, "hotshoe.portable"), "hotshoe")]
    owners = dict.fromkeys(RESERVED_NAMES, f"hotshoe {__version__}")
    for info, distribution, _ in sorted(found, key=_precedence):
        release, conflict = f"{distribution} {info.version}", ""
        if info.name in owners:
            conflict = (
                f"{release} asks for the name {info.name!r}, which {owners[info.name]} has taken; "
                f"have its author rename the backend, or run: pip uninstall {distribution}"
            )
        owners.setdefault(info.name, release)
        settled.append(Claim(info, distribution, conflict))
    return sorted(settled, key=lambda claim: claim.info.name)


def backends() -> list[BackendInfo]:
    """The installed backends. Whether each can run here shows only when it is used."""
    return [claim.info for claim in claims() if not claim.conflict]


def _environment() -> bytes:
    """Changes whenever the entry points may have."""
    stamps: list[object] = [__version__]
    for root in sys.path:
        try:
            names = [n for n in os.listdir(root or ".") if n.lower().endswith(("-info", "_info"))]
            paths = [os.path.join(root, name, "entry_points.txt") for name in sorted(names)]
        except OSError:
            paths = [root]  # Perhaps an archive.
        for path in paths:
            with suppress(OSError):
                status = os.stat(path)
                stamps.append((path, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return digest(stamps)


def installed(cache: Cache, wanted: Collection[str] = ()) -> dict[str, BackendInfo]:
    """`backends()` through the cache: importing importlib-metadata is a fifth of a warm start."""
    key = Key(NO_GROUP, "backends", _environment())
    listed = cache.read_json(key)
    # An import hook can supply a distribution that is on no path, so look again for one missing.
    if listed is None or not {info[0] for info in listed}.issuperset(wanted):
        listed = backends()
        cache.write_json(key, listed)
    return {info[0]: BackendInfo(*info) for info in listed}
