"""A model as it was given: its bytes, the files beside it, and what it takes and gives."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

from hotshoe.cache import Cache, Key
from hotshoe.cache.builds import core_build
from hotshoe.cache.files import MappedFile
from hotshoe.digest import digest
from hotshoe.errors import ModelError
from hotshoe.signature import TensorSpec

if TYPE_CHECKING:
    from hotshoe.graph import Graph
    from hotshoe.graph.bindings import Bindings
    from hotshoe.readers import ParsedModel

Source = str | os.PathLike[str] | bytes | bytearray | memoryview


class ModelSource:
    """With a warm cache it neither hashes nor parses the model."""

    def __init__(self, source: Source, cache: Cache) -> None:
        self._files: list[MappedFile] = []
        self._parsed: ParsedModel | None = None
        self.origin: str | bytes
        if isinstance(source, bytes | bytearray | memoryview):
            self.origin, self.name = bytes(source), "the model given as bytes"
            self._data, self.group = memoryview(self.origin), xxhash.xxh3_128_digest(self.origin)
        elif isinstance(source, str | os.PathLike) and "\0" not in (path := os.fsdecode(source)):
            # Not abspath, which would take "link/.." for no step at all.
            self.origin = self.name = (
                path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
            )
            self._files.append(MappedFile(self.origin, cache))
            self._data, self.group = self._files[0].data, self._files[0].digest
        else:
            raise ModelError(
                f"a model is a path or bytes, not {type(source).__name__} {source!r:.60}"
            )

        key = Key(self.group, "model", digest(core_build(), self.group))
        record = cache.read_json(key)
        if record is None:
            record = self._describe()
            cache.write_json(key, record)
        self.inputs, self.outputs = _specs(record["inputs"]), _specs(record["outputs"])
        self._external = {
            name: MappedFile(self._locate(name), cache) for name in record["external"]
        }
        self._files += self._external.values()
        self.digest = digest(self.group, [file.digest for file in self._external.values()])

    def _describe(self) -> dict[str, Any]:
        parsed = self._parse()
        return {
            "name": self.name,
            "inputs": [(spec.name, spec.dtype.name, spec.shape) for spec in parsed.inputs],
            "outputs": [(spec.name, spec.dtype.name, spec.shape) for spec in parsed.outputs],
            "external": parsed.external_files,
        }

    def _parse(self) -> ParsedModel:
        if self._parsed is None:
            from hotshoe.readers import parse

            with self.reading():
                try:
                    self._parsed = parse(self._data)
                except ModelError as error:
                    name = repr(self.name) if self._files else self.name
                    raise ModelError(f"cannot read {name}: {error}") from None
        return self._parsed

    def _locate(self, name: str) -> str:
        """External weights must be in the model's folder, or in that of the file it links to."""
        if not isinstance(self.origin, str):
            raise ModelError(
                f"the model keeps weights in {name!r}; load it by its path, not as bytes"
            )
        folders = [os.path.dirname(self.origin), os.path.dirname(os.path.realpath(self.origin))]
        paths = [] if "\0" in name else [os.path.join(folder, name) for folder in folders]
        path = next(filter(os.path.exists, paths), None)
        if path is None:
            raise ModelError(f"the model keeps weights in {name!r}, which is not in {folders[0]!r}")
        inside = tuple(os.path.join(os.path.realpath(folder), "") for folder in folders)
        if not os.path.realpath(path).startswith(inside):
            raise ModelError(
                f"the model's weights {name!r} are outside its folder, so they are not read"
            )
        return path

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Around every read of the files: what came from a changed one must not be kept."""
        for file in self._files:
            file.check_unchanged()
        yield
        for file in self._files:
            file.check_unchanged()
            file.release_memory()

    def build(self, bindings: Bindings) -> Graph:
        external = {name: file.data for name, file in self._external.items()}
        return self._parse().build(bindings, external, self.digest)


def _specs(records: list[Any]) -> tuple[TensorSpec, ...]:
    return tuple(
        TensorSpec(name, np.dtype(dtype), None if shape is None else tuple(shape))
        for name, dtype, shape in records
    )
