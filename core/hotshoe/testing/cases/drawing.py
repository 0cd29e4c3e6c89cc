"""Seeded choices of types, shapes and values."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, TypeVar

import numpy as np

from hotshoe.signature import Array
from hotshoe.testing.graphs import Operand, Weight

T = TypeVar("T")
Shape = tuple[int, ...]
Drawn = tuple[Sequence[Operand], dict[str, Any]]
CaseMaker = Callable[["Case"], Drawn]

F32 = ["float32"]
# float32 comes up most, as it is what models use and what every backend takes.
FLOATS = [*F32 * 6, "float64", "float16"]
INTEGERS = ["int64", "int32", "int8", "uint8"]
NUMBERS = FLOATS + INTEGERS
EVERY_TYPE = [*NUMBERS, "bool", "int16", "uint16", "uint32", "uint64"]

SIZES = (1, 2, 3, 4, 5, 7, 1, 2, 3, 16, 33, 70, 0)
CHANNELS = (1, 2, 3, 8, 17, 40, 70)
BOUNDS = ((-np.inf, np.inf), (0.0, np.inf), (-0.5, 0.75))
_MOST_ELEMENTS = 60_000


class UnfitError(Exception):
    """The choices so far make no valid case."""


def assume(condition: object) -> None:
    """Starts the case again, with other choices, unless the condition holds."""
    if not condition:
        raise UnfitError


class Case:
    def __init__(self, seed: str, operand_type: str = "float32") -> None:
        self._choices, self._operand_type = random.Random(seed), operand_type
        self.random = np.random.default_rng(self._choices.getrandbits(32))

    def pick(self, *choices: T) -> T:
        return self._choices.choice(choices)

    def between(self, low: int, high: int) -> int:
        """Both ends are included."""
        return self._choices.randint(low, high)

    def shuffled(self, items: Sequence[T]) -> tuple[T, ...]:
        return tuple(self._choices.sample(items, len(items)))

    def shape(self, fewest: int = 0, most: int = 5, sizes: Sequence[int] = SIZES) -> Shape:
        shape = tuple(self.pick(*sizes) for _ in range(self.between(fewest, most)))
        assume(prod(shape) <= _MOST_ELEMENTS)
        return shape

    def array(
        self, shape: Sequence[int], dtype: str = "float32", low: Any = -4, high: Any = 4
    ) -> Array:
        if dtype == "bool":
            return np.asarray(self.random.random(shape) < 0.5)
        if np.dtype(dtype).kind == "f":
            values = np.asarray(self.random.uniform(low, high, shape))
            return values.astype(self._operand_type if dtype == "float32" else dtype).astype(dtype)
        return np.asarray(
            self.random.integers(max(low, 0) if dtype[0] == "u" else low, high, shape), dtype
        )

    def layer_weights(self, shape: Sequence[int], terms: int) -> Array:
        """Draws weights as small as a trained layer's, so that many sums fall within its bounds."""
        limit = max(terms, 1) ** -0.5
        return self.array(shape, low=-limit, high=limit)

    def any_array(self, types: Sequence[str], fewest: int = 0) -> Array:
        return self.array(self.shape(fewest), self.pick(*types))

    def maybe_weight(self, array: Array) -> Operand:
        return Weight(array) if self.pick(True, False) else array

    def broadcast_to(self, shape: Shape, fewest: int = 0) -> Shape:
        """Draws a shape that broadcasts to this one, and is often the same."""
        kept = shape[self.pick(0, self.between(0, len(shape) - fewest)) :]
        return self.pick(kept, tuple(self.pick(size, 1) for size in kept))

    def axis(self, x: Array) -> int:
        return self.between(0, x.ndim - 1)

    def indices(self, shape: Sequence[int], size: int) -> Array:
        assume(size)
        return self.array(shape, self.pick("int64", "int32"), -size, size)
