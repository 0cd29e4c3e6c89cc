"""A model as it was given: its bytes, the files beside it, and what it takes and gives."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import numpy as np
import xxhash

from hotshoe.cache import Cache, Key
from hotshoe.cache.builds import core_build
from hotshoe.cache.files import MappedFile
from hotshoe.digest import digest
from hotshoe.errors import ModelError
from hotshoe.runtime.external import ModelFolder, check_content
from hotshoe.signature import Array, Signature, State, TensorSpec

if TYPE_CHECKING:
    from hotshoe.graph import Graph
    from hotshoe.graph.bindings import Bindings
    from hotshoe.native.memory import Block
    from hotshoe.readers import ParsedModel

Source = str | os.PathLike[str] | bytes | bytearray | memoryview


def hub_address(source: Source) -> str | None:
    text = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    return text if isinstance(text, str) and text.startswith("hf:/") else None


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
            if path.startswith(("http:/", "https:/")):
                raise ModelError(
                    f"{path!r} is a web address; download the file, or give hf://OWNER/REPO/FILE"
                )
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
        self.weights: WeakValueDictionary[object, Block] = WeakValueDictionary()
        """Those that a plan of any method is using."""
        self._learn(cache)

    def _learn(self, cache: Cache) -> None:
        """Sets `signatures` and `digest`."""
        record = self._record(cache)
        self.signatures = {name: _signature(*parts) for name, parts in record["methods"].items()}
        self._external: dict[str, MappedFile] = {}
        names = {name: name for name in record["external"]}
        if names or record["needs_data_files"]:
            folder = ModelFolder(self.origin, ", ".join(map(repr, [*names][:1])) or "a .ptd file")
            names |= folder.data_files() if record["needs_data_files"] else {}
            for role, name in names.items():
                file = self._external[role] = MappedFile(folder.locate(name), cache)
                check_content(file.path, file.data)
        self._files += self._external.values()
        self.digest = digest(self.group, [(role, f.digest) for role, f in self._external.items()])

    def _record(self, cache: Cache) -> Any:
        key = Key(self.group, "model", digest(core_build(), self.group))
        record = cache.read_json(key)
        if record is None:
            record = self._describe()
            cache.write_json(key, record)
        return record

    def _describe(self) -> dict[str, Any]:
        parsed = self._parse()
        return {
            "name": self.name,
            "methods": {
                name: [_records(s.inputs), _records(s.outputs), _records(s.states), *s[3:]]
                for name, s in parsed.signatures.items()
            },
            "external": parsed.external_files,
            "needs_data_files": parsed.needs_data_files,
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

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Around every read of the files: what came from a changed one must not be kept."""
        for file in self._files:
            file.check_unchanged()
        yield
        for file in self._files:
            file.check_unchanged()
            file.release_memory()

    def _external_data(self) -> dict[str, memoryview]:
        return {name: file.data for name, file in self._external.items()}

    def build(self, method: str, bindings: Bindings) -> Graph:
        return self._parse().build(method, bindings, self._external_data(), self.digest)

    def initial_value(self, state: State) -> Array:
        with self.reading():
            return self._parse().initial_value(state.name, self._external_data()).copy()


class MethodSource:
    """One method of a model, as its plans see it: its states are further inputs and outputs."""

    def __init__(self, model: ModelSource, name: str) -> None:
        self.model, self.name, self.signature = model, name, model.signatures[name]
        self.group, self.reading, self.weights = model.group, model.reading, model.weights
        self.digest = digest(model.digest, name)
        self.build = partial(model.build, name)
        inputs, outputs, states, *_ = self.signature
        self.inputs = (*inputs, *(TensorSpec(*state[:3]) for state in states))
        self.outputs = (*outputs, *(TensorSpec(*state[:3]) for state in states if state.is_written))


def _records(specs: Sequence[TensorSpec | State]) -> list[Any]:
    return [(spec.name, spec.dtype.str, *spec[2:]) for spec in specs]


def _specs(kind: Any, records: list[Any]) -> tuple[Any, ...]:
    return tuple(
        kind(name, np.dtype(dtype), None if shape is None else tuple(shape), *rest)
        for name, dtype, shape, *rest in records
    )


def _signature(inputs: Any, outputs: Any, states: Any, *rest: Any) -> Signature:
    return Signature(
        _specs(TensorSpec, inputs), _specs(TensorSpec, outputs), _specs(State, states), *rest
    )
