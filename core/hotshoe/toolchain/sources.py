"""A library's sources, and the fingerprint of their contents."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import xxhash

from hotshoe.digest import digest
from hotshoe.errors import OptionError
from hotshoe.toolchain.commands import BuildError
from hotshoe.toolchain.options import BuildOptions, Path, absolute

_LANGUAGES = {".c": "c", ".cc": "c++", ".cpp": "c++", ".cxx": "c++"}
_HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".inc", ".inl")
# The name is empty where a macro gives it.
_INCLUDE = rb'#[ \t]*include[ \t]*(?:["<]([^">\n\0]+)|[ \t]\w+(?:\(|[ \t]*(?:/|\r?\n|$)))'


class Source(NamedTuple):
    """Generated text. With a header's suffix it is not compiled, and any file can include it."""

    name: str
    text: str


Sources = Iterable[Path | Source]


def checked_name(name: object) -> str:
    if isinstance(name, str) and name[:1] not in "-." and _is_plain(name):
        return name
    raise OptionError(f"{name!r} cannot name a file: use letters, digits, '_', '-' and '.'")


def _is_plain(name: str) -> bool:
    return name.isascii() and all(each.isalnum() or each in "_-." for each in name)


def file_name(source: str | Source) -> str:
    return source.name if isinstance(source, Source) else source


def language_of(source: str | Source) -> str | None:
    """Gives None for a header."""
    return _LANGUAGES.get(os.path.splitext(file_name(source))[1])


def checked_sources(given: Sources) -> list[str | Source]:
    """Checks the sources, and makes their paths absolute."""
    if isinstance(given, str | Source) or not isinstance(given, Iterable):
        raise OptionError(f"sources must be a list of paths and Source objects, not {given!r:.80}")
    sources: list[str | Source] = []
    for source in given:
        if isinstance(source, Source) and isinstance(source.text, str):
            sources.append(Source(checked_name(source.name), source.text))
        elif isinstance(source, str | os.PathLike) and "\0" not in os.fspath(source):
            sources.append(absolute(source))
        else:
            raise OptionError(f"a source is a path or a Source(name, text), not {source!r:.80}")
    names = [*map(file_name, sources)]
    for name in names:
        if not name.endswith((*_LANGUAGES, *_HEADER_SUFFIXES)):
            suffixes = ", ".join((*_LANGUAGES, *_HEADER_SUFFIXES))
            raise OptionError(f"the source {name!r} must end in one of {suffixes}")
        if names.count(name) > 1:
            raise OptionError(f"the source {name!r} is given twice")
    if not any(map(language_of, sources)):
        raise OptionError("there is no C or C++ file among the sources")
    return sources


def contents(source: str | Source) -> bytes:
    if isinstance(source, Source):
        return source.text.encode(errors="replace")
    try:
        with open(source, "rb") as file:
            return file.read()
    except OSError as error:
        raise BuildError(f"cannot read {source!r}: {error.strerror}") from None


def _included(text: bytes, folders: Sequence[str]) -> Iterator[str]:
    """Yields every file that it may include, whatever conditions stand around the line."""
    for name in set(re.findall(_INCLUDE, text)):
        if name:
            yield from (os.path.join(folder, os.fsdecode(name)) for folder in folders)
            continue
        for parent, _, names in (found for folder in folders for found in os.walk(folder)):
            yield from (os.path.join(parent, n) for n in names if n.endswith(_HEADER_SUFFIXES))


def _linked(options: BuildOptions) -> Iterator[str]:
    """Yields the files whose code may be copied into the library."""
    yield from filter(os.path.isabs, options.passthrough)
    for folder in options.library_dirs:
        for name in options.libraries:
            yield from (f"{folder}/lib{name}.a", f"{folder}/{name}.lib")


def fingerprint(sources: Sequence[str | Source], options: BuildOptions) -> bytes:
    """Hashes the options, the sources, and the headers that they reach outside the system's."""
    digests: dict[str, bytes] = {}
    waiting = [*sources, *filter(os.path.isfile, _linked(options))]
    seen: set[str] = set()
    while waiting:
        source = waiting.pop()
        text = contents(source)
        digests[file_name(source)] = xxhash.xxh3_128_digest(text)
        beside = [] if isinstance(source, Source) else [os.path.dirname(source)]
        found = set(_included(text, [*beside, *options.include_dirs])) - seen
        seen |= found
        # Paths are resolved, so that headers which include each other through ".." come to an end.
        reached = {_resolved(path) for path in found if os.path.isfile(path)}
        waiting += reached - digests.keys()
    return digest(repr(options), [*map(file_name, sources)], sorted(digests.items()))


def _resolved(path: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name) if "./" in path else path
