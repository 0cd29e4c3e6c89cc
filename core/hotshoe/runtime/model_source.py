"""An ONNX or ExecuTorch model as a source of plans."""

from __future__ import annotations

import weakref
from collections.abc import Collection, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from hotshoe.cache import Cache, Key
from hotshoe.cache.builds import core_build
from hotshoe.cache.files import MappedFile
from hotshoe.digest import digest
from hotshoe.errors import InputError, ModelError
from hotshoe.planning.plan import Plan
from hotshoe.plugins.plugin import Backend
from hotshoe.runtime.external import ModelFolder, check_content
from hotshoe.runtime.model_file import ModelFile, Source
from hotshoe.runtime.plan_source import MethodSource, PlanSource, Shapes
from hotshoe.signature import Array, Signature, State, TensorSpec, static_shape

if TYPE_CHECKING:
    from hotshoe.graph import Graph
    from hotshoe.graph.bindings import Bindings
    from hotshoe.planning.compiler import Compiler
    from hotshoe.readers import ParsedModel


class ModelSource(PlanSource):
    """With a warm cache it neither hashes nor parses the model, and imports no compiler."""

    compiles = True

    def __init__(self, file: ModelFile | Source, cache: Cache) -> None:
        super().__init__(file, cache)
        self._parsed: ParsedModel | None = None
        self._compilers: dict[object, Compiler] = {}
        self._external: dict[str, MappedFile] = {}
        self._learn(cache)

    def _learn(self, cache: Cache) -> None:
        """Sets `signatures`, opens the external weights, and adds them to `digest`."""
        record = self._record(cache)
        self.signatures = {name: _signature(*parts) for name, parts in record["methods"].items()}
        names = {name: name for name in record["external"]}
        if names or record["needs_data_files"]:
            folder = ModelFolder(self.origin, ", ".join(map(repr, [*names][:1])) or "a .ptd file")
            names |= folder.data_files() if record["needs_data_files"] else {}
            for role, name in names.items():
                file = self._external[role] = self.file.open(folder.locate(name))
                file.identify(cache)
                with file.reading():
                    check_content(file.path, file.data)
        self.digest = digest(self.group, [(role, f.digest) for role, f in self._external.items()])

    def _record(self, cache: Cache) -> Any:
        key = Key(self.group, "model", digest(core_build(), self.group))
        record = cache.read_json(key)
        if record is None:
            with self.reading():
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

            try:
                self._parsed = parse(self.file.data)
            except ModelError as error:
                raise self.file.unreadable(str(error)) from None
        return self._parsed

    def _external_data(self) -> dict[str, memoryview]:
        return {name: file.data for name, file in self._external.items()}

    def build(self, method: str, bindings: Bindings) -> Graph:
        """Reads a method into a graph. Call it inside `reading`."""
        return self._parse().build(method, bindings, self._external_data(), self.digest)

    def compiler(self, method: MethodSource, backends: Sequence[Backend]) -> Compiler:
        """Gives one compiler for each method and list of backends, since it keeps its graphs."""
        from hotshoe.planning.compiler import Compiler

        key = method.name, *(backend.identity for backend in backends)
        if key not in self._compilers:
            # A proxy avoids a cycle, which would keep the files mapped after `close`.
            build = partial(ModelSource.build, weakref.proxy(self), method.name)
            self._compilers.setdefault(key, Compiler(method.inputs, build, backends))
        return self._compilers[key]

    def plan(
        self,
        method: MethodSource,
        backends: Sequence[Backend],
        shapes: Shapes,
        arrays: Sequence[Array] | None,
    ) -> tuple[Plan, Collection[int]]:
        from hotshoe.graph.ops import ShapeError

        try:
            with self.reading():
                return self.compiler(method, backends).compile(shapes, arrays)
        except ShapeError as error:
            if arrays is None and None not in map(static_shape, method.inputs):
                raise
            inputs = zip(method.signature.inputs, shapes, strict=False)
            given = ", ".join(f"{spec.name!r} {shape}" for spec, shape in inputs)
            raise InputError(f"the inputs ({given}) do not fit the model at {error}") from None

    def initial_value(self, state: State) -> Array:
        with self.reading():
            return self._parse().initial_value(state.name, self._external_data()).copy()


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
