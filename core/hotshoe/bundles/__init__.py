"""Bundles: a model's plans and weights in one file. What reads one is imported only for one."""

from __future__ import annotations

import os
from contextlib import suppress

from hotshoe.cache import Cache
from hotshoe.plugins.selection import OptionsByBackend, Selection
from hotshoe.runtime.planner import Planner
from hotshoe.runtime.source import ModelSource, Source

MAGIC = b"\x89HSB\r\n\x1a\n"


def is_bundle(source: Source) -> bool:
    """False too for what cannot be read, about which `ModelSource` says more."""
    with suppress(OSError, TypeError, ValueError):
        if isinstance(source, bytes | bytearray | memoryview):
            return memoryview(source)[: len(MAGIC)].tobytes().startswith(MAGIC)
        if os.path.isfile(path := os.fspath(source)):
            with open(path, "rb", buffering=0) as file:
                return file.read(len(MAGIC)) == MAGIC
    return False


def open_source(source: Source, cache: Cache) -> ModelSource:
    if not is_bundle(source):
        return ModelSource(source, cache)
    from hotshoe.bundles.source import BundleSource

    return BundleSource(source, cache)


def planner_type(source: ModelSource) -> type[Planner]:
    if type(source) is ModelSource:
        return Planner
    from hotshoe.bundles.planner import BundlePlanner

    return BundlePlanner


def narrow(selection: Selection, source: ModelSource, given: OptionsByBackend | None) -> Selection:
    """For a bundle, just the backends that can run its plans, with the options that it fixes."""
    if type(source) is ModelSource:
        return selection
    from hotshoe.bundles.choice import narrowed

    return narrowed(selection, source, given or {})
