"""The weight store: what libhotshoe calls back while backends initialize a plan."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hotshoe.cache import Cache, Key
from hotshoe.cache.builds import core_build
from hotshoe.digest import digest
from hotshoe.native import ffi, interruptions, lib
from hotshoe.native.memory import Block
from hotshoe.planning.plan import Plan
from hotshoe.plugins.plugin import Backend
from hotshoe.runtime.source import MethodSource


class WeightsLostError(Exception):
    """A plan from the cache needs a weight that has left the cache, so it must be compiled."""


class WeightStore:
    """A module's weights, each held once and only for as long as some plan uses it."""

    def __init__(self, source: MethodSource, cache: Cache, backends: Sequence[Backend]) -> None:
        self.source, self.backends, self._cache = source, backends, cache
        self._blocks = source.weights

    def _key(self, name: object) -> Key:
        return Key(self.source.group, "weights", digest(core_build(), name))

    def find(self, name: object) -> Block | None:
        block = self._blocks.get(name)
        if block is None and (block := self._cache.read(self._key(name))):
            block = self._blocks.setdefault(name, block)
        return block

    def put(self, name: object, data: memoryview) -> Block:
        return self._blocks.setdefault(name, self._cache.share(self._key(name), data))


class WeightRequests:
    """Serves one plan while it is initialized, and afterwards keeps alive what it gave out."""

    def __init__(self, store: WeightStore, plan: Plan) -> None:
        self._store, self._plan = store, plan
        self.blocks: list[Block] = []
        self.has_stored = False

    def serve(self, create: Callable[[Any], int]) -> int:
        """Calls `create` with an HsWeightSource."""
        _serving.requests = self
        try:
            return create(_SOURCE[0])
        finally:
            _serving.requests = None

    def _give(self, block: Block, data: Any) -> int:
        self.blocks.append(block)
        data[0] = block.pointer
        return int(lib.HS_OK)

    def _original(self, index: int) -> Any:
        if self._plan.constants is None:
            raise WeightsLostError
        return self._plan.constants[index].array()

    def _packed_name(self, backend: int, key: Any) -> object:
        sources = tuple(map(self._plan.weight_key, ffi.unpack(key.sources, key.source_count)))
        recipe = ffi.buffer(key.recipe, key.recipe_size)[:] if key.recipe_size else b""
        return self._store.backends[backend].identity, sources, recipe

    def map(self, index: int, data: Any) -> int:
        name = self._plan.weight_key(index)
        block = self._store.find(name)
        if block is None:
            with self._store.source.reading():
                dense = np.array(self._original(index), order="C")
            block = self._store.put(name, dense.reshape(-1).view(np.uint8).data)
        return self._give(block, data)

    def read(self, index: int, destination: Any) -> int:
        with self._store.source.reading():
            array = self._original(index)
            target = np.frombuffer(ffi.buffer(destination, array.nbytes), array.dtype)
            np.copyto(target.reshape(array.shape), array)
        return int(lib.HS_OK)

    def find(self, backend: int, key: Any, data: Any, size: Any) -> int:
        block = self._store.find(self._packed_name(backend, key))
        if block is None:
            return int(lib.HS_NOT_FOUND)
        size[0] = len(block.view)
        return self._give(block, data)

    def store(self, backend: int, key: Any, data: Any, size: int, stored: Any) -> int:
        self.has_stored = True
        packed = memoryview(ffi.buffer(data, size))
        return self._give(self._store.put(self._packed_name(backend, key), packed), stored)


_serving = threading.local()


def _callback(name: str, signature: Any) -> Any:
    method = getattr(WeightRequests, name)
    return ffi.callback(
        signature,
        lambda _, *arguments: method(_serving.requests, *arguments),
        error=lib.HS_INTERNAL,
        onerror=interruptions.keep,
    )


_CALLBACKS = {
    name: _callback(name, field.type)
    for name, field in ffi.typeof("HsWeightSource").fields
    if name != "context"
}
_SOURCE = ffi.new("HsWeightSource *", _CALLBACKS)
