"""Lists and clears what the cache holds."""

from __future__ import annotations

import os
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from hotshoe.cache import folder
from hotshoe.cache.files import NO_GROUP, MappedFile, memo_key
from hotshoe.cache.store import Cache, Key
from hotshoe.digest import digest
from hotshoe.errors import ModelError, OptionError


class CachedModel(NamedTuple):
    name: str
    plans: int
    size: int
    last_used: float


def note_other_cache(cache: Cache, other: Cache) -> None:
    """Lets listing and clearing find a cache that a backend's option has put elsewhere."""
    if other.folder and other.folder != cache.folder:
        key = Key(NO_GROUP, "elsewhere", digest(other.folder))
        if cache.read(key) is None:
            cache.write_json(key, os.path.dirname(other.folder))


def known_caches(cache_dir: str | os.PathLike[str] | None) -> list[Cache]:
    cache = Cache(cache_dir)
    notes = (file for file in folder.own_files(cache.folder) if file.kind == "elsewhere")
    places = (cache.read_json(Key(file.group, file.kind, file.name)) for file in notes)
    others = [Cache(place) for place in places if place and os.path.isdir(place)]
    return [cache, *others] if cache.folder else []


def list_models(cache: Cache) -> list[CachedModel]:
    groups = defaultdict(list)
    for file in folder.own_files(cache.folder):
        if file.group != NO_GROUP:
            groups[file.group].append(file)
    models = []
    for group, files in groups.items():
        keys = (Key(group, file.kind, file.name) for file in files if file.kind == "model")
        records = filter(None, (cache.read_json(key, counts_as_use=False) for key in keys))
        name = next((record["name"] for record in records), group.hex())
        plans = sum(file.kind == "plan" and not file.is_partial for file in files)
        size, last_used = sum(f.size for f in files), max(f.last_used for f in files)
        models.append(CachedModel(name, plans, size, last_used))
    return models


def list_code(cache: Cache) -> list[CachedModel]:
    """Lists the libraries that backends have compiled as one item, since models share them."""
    files = [file for file in folder.own_files(cache.folder) if file.kind == "code"]
    if not files:
        return []
    size, last_used = sum(f.size for f in files), max(f.last_used for f in files)
    return [CachedModel("(compiled code)", 0, size, last_used)]


def clear_cache(
    path: str | os.PathLike[str] | None = None, *, cache_dir: str | os.PathLike[str] | None = None
) -> int:
    """Removes all that is cached for the model at `path`, or for all models. Gives the bytes freed.

    Modules that are loaded go on working.
    """
    if not isinstance(path, str | os.PathLike | None):
        raise OptionError(f"clear_cache takes the path of a model, not {type(path).__name__}")
    try:
        path = None if path is None else os.path.realpath(path)
    except FileNotFoundError:
        raise ModelError(f"cannot find {path!r}: the working directory has been deleted") from None
    return sum(_clear(cache, path) for cache in known_caches(cache_dir))


def _clear(cache: Cache, path: str | os.PathLike[str] | None) -> int:
    if path is None:
        # The pointers to other caches stay, since loaded modules may go on writing there.
        unwanted = [file for file in folder.own_files(cache.folder) if file.kind != "elsewhere"]
    else:
        memo = memo_key(os.fspath(path))
        groups = {bytes.fromhex(text) for text in (cache.read_json(memo) or {}).get("digests", ())}
        with suppress(ModelError):  # The file may be gone already.
            groups.add(MappedFile(os.fspath(path)).identify(cache))
        files = folder.own_files(cache.folder)
        unwanted = [file for file in files if file.group in groups or file.name == memo.name]
    return sum(file.size for file in unwanted if folder.remove(file.path))
