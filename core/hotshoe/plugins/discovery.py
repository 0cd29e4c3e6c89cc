"""Lists the installed backends from their metadata. No plugin is imported here."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from hotshoe.cache import Cache, Key
from hotshoe.cache.files import NO_GROUP
from hotshoe.digest import digest
from hotshoe.version import __version__

PORTABLE = "portable"

_GROUP = "hotshoe.backends"


class BackendInfo(NamedTuple):
    name: str
    version: str
    entry_point: str
    """The module, or `module:object`, that has its hooks."""


def backends() -> list[BackendInfo]:
    """The installed backends. Whether each can run here shows only when it is used."""
    import importlib_metadata

    found = {PORTABLE: BackendInfo(PORTABLE, __version__, "hotshoe.portable")}
    for point in importlib_metadata.entry_points(group=_GROUP):
        version = point.dist.version if point.dist else ""
        found.setdefault(point.name, BackendInfo(point.name, version, point.value))
    return sorted(found.values())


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
