"""What a model takes and gives."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]
DType = np.dtype[Any]

MAX_RANK = 8


class ValuesNeededError(Exception):
    """A shape depends on an input's values, and no call's inputs are at hand."""


class TensorSpec(NamedTuple):
    """An input or output. A dynamic dimension is its name or None; an unknown shape is None."""

    name: str
    dtype: DType
    shape: tuple[int | str | None, ...] | None

    def __str__(self) -> str:
        sizes = ["..."] if self.shape is None else ["?" if s is None else s for s in self.shape]
        return f"{self.name!r}: {self.dtype}[{', '.join(map(str, sizes))}]"


def static_shape(spec: TensorSpec) -> tuple[int, ...] | None:
    sizes = tuple(size for size in spec.shape or () if isinstance(size, int))
    return sizes if sizes == spec.shape else None
