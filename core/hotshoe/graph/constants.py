"""Weights and other constants."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
import xxhash

from hotshoe.digest import digest
from hotshoe.errors import ModelError
from hotshoe.graph.ops import OPERATORS
from hotshoe.signature import Array, DType

SMALL = 4096
"""A constant with at most this many elements is held in memory and named by its content."""


def run_reference(op: str, arrays: Sequence[Array], attrs: Mapping[str, Any], dtype: Any) -> Array:
    try:
        with np.errstate(all="ignore"):
            return np.asarray(OPERATORS[op].reference(*arrays, **attrs), dtype)
    except (IndexError, ZeroDivisionError) as error:
        raise ModelError(f"{op} fails on the model's own constants: {error}") from None


class Constant:
    """A tensor whose `key` is the same in every process and for every input shape.

    A large one is a view of the model's file, or a recipe over such views that is carried out only
    when a backend needs the data. So once a backend's packed copy is cached, nothing is computed.
    """

    __slots__ = ("_array", "_attrs", "_op", "_sources", "dtype", "key", "shape")

    def __init__(self, key: bytes, dtype: DType, shape: tuple[int, ...]) -> None:
        self.key, self.dtype, self.shape = key, dtype, shape
        self._array: Array | None = None
        self._op = ""
        self._sources: Sequence[Constant] = ()
        self._attrs: Mapping[str, Any] = {}

    @classmethod
    def of(cls, array: Array, origin: object = None) -> Constant:
        """`origin` tells a large array from all others, which saves hashing it."""
        if origin is None or array.size <= SMALL:
            array = np.array(array, order="C")
            origin = xxhash.xxh3_128_digest(array.data)
        result = cls(digest(origin, array.dtype.str, array.shape), array.dtype, array.shape)
        result._array = array
        return result

    @classmethod
    def computed(
        cls,
        op: str,
        sources: Sequence[Constant],
        attrs: Mapping[str, Any],
        dtype: DType,
        shape: tuple[int, ...],
    ) -> Constant:
        if all(prod(sizes) <= SMALL for sizes in (shape, *(source.shape for source in sources))):
            return cls.of(run_reference(op, [source.array() for source in sources], attrs, dtype))
        result = cls(digest(op, [source.key for source in sources], attrs), dtype, shape)
        result._op, result._sources, result._attrs = op, sources, attrs
        return result

    def array(self) -> Array:
        """The data. It may be strided or unaligned, and must not be written."""
        if self._array is not None:
            return self._array
        steps = self._recipe()
        uses = Counter(source for step in steps for source in step._sources)
        made: dict[Constant, Array] = {}
        for step in steps:
            arrays = [made[s] if s._array is None else s._array for s in step._sources]
            made[step] = run_reference(step._op, arrays, step._attrs, step.dtype)
            uses.subtract(step._sources)
            for source in step._sources:
                if not uses[source]:
                    made.pop(source, None)
        return made[self]

    def _recipe(self) -> list[Constant]:
        """The computed constants that this one needs, itself last."""
        done: dict[Constant, None] = {}
        stack = [self]
        while stack:
            pending = [s for s in stack[-1]._sources if s._array is None and s not in done]
            if pending:
                stack += pending
            else:
                done[stack.pop()] = None
        return list(done)
