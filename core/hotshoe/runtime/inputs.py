"""Takes inputs as people pass them, and refuses those that would change their meaning."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hotshoe.errors import InputError
from hotshoe.signature import MAX_RANK, Array, TensorSpec

_MOST_LISTED = 8


def some(items: Sequence[str]) -> str:
    """For a message: a decoder can have a hundred inputs."""
    hidden = len(items) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + (f" and {hidden} more" if hidden > 0 else "")


def _expected(specs: Sequence[TensorSpec]) -> str:
    return f"the model takes {some([*map(str, specs)]) or 'no inputs'}"


def in_order(
    specs: Sequence[TensorSpec], given: Sequence[Any], named: Mapping[str, Any]
) -> list[Any]:
    """From values by position, by keyword, or in one mapping."""
    if len(given) == 1 and isinstance(mapping := given[0], Mapping):
        if repeated := mapping.keys() & named.keys():
            raise InputError(f"input {min(repeated)!r} is given twice")
        given, named = (), {**mapping, **named}
    if len(given) > len(specs):
        raise InputError(f"{len(given)} inputs are given, but {_expected(specs)}")
    names = [spec.name for spec in specs]
    for name in named:
        if name not in names:
            raise InputError(f"there is no input {name!r}; {_expected(specs)}")
        if name in names[: len(given)]:
            raise InputError(f"input {name!r} is given twice, by position and by name")
    if missing := [name for name in names[len(given) :] if name not in named]:
        raise InputError(f"missing {some([*map(repr, missing)])}; {_expected(specs)}")
    return [*given, *(named[name] for name in names[len(given) :])]


def _as_array(value: Any) -> Array:
    if isinstance(value, np.ndarray | np.generic):
        if hasattr(value, "mask") and np.any(value.mask):
            raise ValueError("it has masked elements")
    elif hasattr(value, "__dlpack__"):
        # PyTorch exports neither a tensor with a gradient nor a negation that it has put off.
        if hasattr(value, "resolve_neg"):
            value = value.detach().resolve_neg()
        return np.from_dlpack(value)
    return np.asarray(value)


def conform(spec: TensorSpec, value: Any) -> Array:
    """A dense array of the input's type."""
    try:
        array = _as_array(value)
    except (ValueError, TypeError, RuntimeError, BufferError) as error:
        raise InputError(f"cannot read {type(value).__name__} as input {spec}: {error}") from None
    if array.dtype.kind not in "biuf":
        what = (
            array.dtype
            if isinstance(value, np.ndarray)
            else f"a {type(value).__name__} of {array.dtype}"
        )
        raise InputError(f"expected input {spec}, but got {what}, not real numbers")
    with np.errstate(all="ignore"):
        result = array.astype(spec.dtype, order="C", copy=False)
        if array.dtype.newbyteorder("=") == spec.dtype:
            return result
        if array.dtype.kind == spec.dtype.kind == "f":
            changed = np.isinf(result) != np.isinf(array)  # Rounding is no change of meaning.
        else:
            changed = (result.astype(array.dtype) != array) | (result != array)
    if changed.any():
        raise InputError(
            f"expected input {spec}, but got {array.dtype} with the value "
            f"{array[changed].flat[0]}, which {spec.dtype} cannot hold"
        )
    return result


def _misfit(spec: TensorSpec, shape: tuple[int, ...], named: dict[str, tuple[int, str]]) -> str:
    if spec.shape is None:
        return f"the rank is over {MAX_RANK}" if len(shape) > MAX_RANK else ""
    if len(shape) != len(spec.shape):
        return f"the rank is {len(shape)}, and must be {len(spec.shape)}"
    for axis, (declared, size) in enumerate(zip(spec.shape, shape, strict=True)):
        if isinstance(declared, int) and size != declared:
            return f"axis {axis} must be {declared}"
        if isinstance(declared, str):
            agreed, other = named.setdefault(declared, (size, spec.name))
            if size != agreed:
                return f"{declared!r} is {agreed} in {other!r}"
    return ""


def check_shapes(specs: Sequence[TensorSpec], shapes: Sequence[tuple[int, ...]]) -> None:
    named: dict[str, tuple[int, str]] = {}
    for spec, shape in zip(specs, shapes, strict=True):
        if problem := _misfit(spec, shape, named):
            raise InputError(f"expected input {spec}, but got shape {shape}: {problem}")
