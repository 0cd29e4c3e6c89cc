"""Turns sources and options into commands, and runs them.

What is slow to import is imported where it is used: a warm start loads this module too.
"""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from typing import NamedTuple

from hotshoe.errors import OptionError
from hotshoe.toolchain.commands import BuildError, Command, run
from hotshoe.toolchain.compilers import Compiler, find_compiler
from hotshoe.toolchain.dialects import Gnu, Msvc, dialect
from hotshoe.toolchain.options import BuildOptions, Path
from hotshoe.toolchain.sources import (
    Source,
    Sources,
    checked_name,
    checked_sources,
    contents,
    file_name,
    language_of,
)

_PATIENCE_SECONDS = 600


class _Recipe(NamedTuple):
    """Its commands run in a folder of their own, which holds the generated sources."""

    compiles: dict[str | Source, Command]
    link: Command
    library: str


class Product(NamedTuple):
    file_name: str
    code: bytes


class Builder:
    """Builds with `compiler`, or else with those that `find_compiler` gives."""

    def __init__(self, options: BuildOptions, compiler: Compiler | None = None) -> None:
        self._options, self._compiler = checked_options(options), compiler

    def _dialect(self, language: str) -> Gnu | Msvc:
        return dialect(self._compiler or find_compiler(language), self._options)

    def _recipe(self, name: str, sources: Sequence[str | Source]) -> _Recipe:
        languages = {source: found for source in sources if (found := language_of(source))}
        compiles, objects = {}, []
        for number, (source, language) in enumerate(languages.items()):
            speaker = self._dialect(language)
            # Numbered, since two folders may hold files of one name.
            objects.append(f"{number}{speaker.object_suffix}")
            compiles[source] = speaker.compile(file_name(source), language, objects[-1])
        linker = self._dialect("c++" if "c++" in languages.values() else "c")
        library = linker.library_name(checked_name(name))
        return _Recipe(compiles, linker.link(objects, library), library)

    def commands(self, name: str, sources: Sources) -> list[Command]:
        """What `build` would run: one command for each file, and then the link."""
        recipe = self._recipe(name, checked_sources(sources))
        return [*recipe.compiles.values(), recipe.link]

    def build(self, name: str, sources: Sources, folder: Path) -> str:
        """Puts the library in `folder`, and gives its absolute path. It uses no cache."""
        product = make(self, name, checked_sources(sources))
        path = os.path.join(os.path.abspath(folder), product.file_name)
        try:
            publish(path, product.code)
        except OSError as error:
            raise BuildError(f"cannot write {path!r}: {error.strerror}") from None
        return path


def checked_options(options: object) -> BuildOptions:
    if not isinstance(options, BuildOptions):
        raise OptionError(f"options must be BuildOptions or one of its layers, not {options!r}")
    return options


def publish(path: str, code: bytes) -> None:
    """By a rename, so that a process which has an earlier file loaded keeps it."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    partial = f"{path}.{os.urandom(8).hex()}.tmp"
    descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o755)
    try:
        with open(descriptor, "wb") as file:
            file.write(code)
        os.replace(partial, path)
    except BaseException:
        os.unlink(partial)
        raise


def make(
    builder: Builder, name: str, sources: Sequence[str | Source], *, is_quiet: bool = False
) -> Product:
    import logging
    import tempfile
    from concurrent.futures import ThreadPoolExecutor, as_completed

    log = logging.getLogger("hotshoe.toolchain")
    level = logging.DEBUG if is_quiet else logging.INFO
    recipe, started = builder._recipe(name, sources), time.monotonic()
    # The largest first, so that it does not end up running alone.
    order = sorted(recipe.compiles, key=lambda source: -len(contents(source)))

    def step(command: Command, folder: str) -> None:
        log.debug("%s", command)
        status, said = run(command, folder, _PATIENCE_SECONDS)
        if status:
            raise BuildError(f"building {name} failed with status {status}:\n{command}\n{said}")
        if said:
            log.debug("%s", said)

    def report(done: int) -> None:
        log.log(
            level, "compiling %s (%d/%d)", name, done, len(order), extra={"is_unfinished": True}
        )

    report(0)
    try:
        with tempfile.TemporaryDirectory(prefix="hotshoe-build-") as folder:
            for source in sources:
                if isinstance(source, Source):
                    with open(os.path.join(folder, source.name), "wb") as generated:
                        generated.write(contents(source))
            pool = ThreadPoolExecutor(_cpu_count())
            try:
                jobs = [pool.submit(step, recipe.compiles[source], folder) for source in order]
                for count, job in enumerate(as_completed(jobs), 1):
                    job.result()
                    report(count)
            finally:
                pool.shutdown(cancel_futures=True)
            step(recipe.link, folder)
            with open(os.path.join(folder, recipe.library), "rb") as library:
                code = library.read()
    except OSError as error:
        raise BuildError(f"building {name} in a temporary folder failed: {error}") from None
    log.log(level, "compiled %s in %.1f s", name, time.monotonic() - started)
    return Product(recipe.library, code)


def _cpu_count() -> int:
    has_affinity = hasattr(os, "sched_getaffinity")
    return len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
