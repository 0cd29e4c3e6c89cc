"""Tells one build of a package from another, for cache keys."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cache

from hotshoe import native
from hotshoe.digest import digest


def _stamps(path: str) -> Iterator[tuple[str, int, int]]:
    if not os.path.isdir(path):
        status = os.stat(path)
        yield os.path.basename(path), status.st_size, status.st_mtime_ns
        return
    for item in sorted(os.scandir(path), key=lambda item: item.name):
        if item.name.endswith((".py", ".so")) or (
            item.name != "__pycache__" and item.is_dir(follow_symlinks=False)
        ):
            yield from _stamps(item.path)


def build_of(*paths: str) -> bytes:
    """Changes when code at or under these paths does, which a version number would miss."""
    return digest([stamp for path in paths if os.path.exists(path) for stamp in _stamps(path)])


@cache
def core_build() -> bytes:
    return build_of(os.path.dirname(os.path.dirname(__file__)), native.LIBRARY)
