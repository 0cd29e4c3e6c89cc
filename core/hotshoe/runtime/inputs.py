"""Takes inputs as people pass them, and refuses those that would change their meaning."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hotshoe.errors import InputError
from hotshoe.signature import MAX_RANK, Array, TensorSpec

_MOST_LISTED = 8
_USER_DEFINED = 2  # This is `dtype.isbuiltin` for a type that a library has added to NumPy.
_EXACT_IN_FLOAT64 = 2.0**53


def some(items: Sequence[str]) -> str:
    """Joins the first few items for a message, since a decoder can have a hundred inputs."""
    hidden = len(items) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + (f" and {hidden} more" if hidden > 0 else "")


def _expected(specs: Sequence[TensorSpec]) -> str:
    return f"the model takes {some([*map(str, specs)]) or 'no inputs'}"


def in_order(
    specs: Sequence[TensorSpec], given: Sequence[Any], named: Mapping[str, Any]
) -> list[Any]:
    """Puts values that come by position, by keyword or in one mapping in the inputs' order."""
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


def _from_dlpack(value: Any) -> Array:
    if hasattr(value, "resolve_neg"):
        # PyTorch exports neither a tensor with a gradient nor a lazy negation.
        value = value.detach().resolve_neg()
        # NumPy has no bfloat16 or float8. Each of their values is exact in float32.
        if str(value.dtype).startswith(("torch.bfloat16", "torch.float8")):
            value = value.float()
        return np.from_dlpack(value)
    try:
        return np.from_dlpack(value)
    except (BufferError, RuntimeError):
        # JAX, for one, gives NumPy its bfloat16 and float8 as the types of ml_dtypes.
        if not hasattr(value, "__array__"):
            raise
        return np.asarray(value)


def _from_list(values: Sequence[Any], dtype: Any = None) -> Array:
    # NumPy is quick for numbers, but by itself it reads only some tensors, and drops masks.
    first: Any = values
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if isinstance(first, int | float):
        with contextlib.suppress(TypeError, RuntimeError):
            return np.asarray(values, dtype)
    parts = [_as_array(value, dtype) for value in values]
    return np.asarray(parts)


def _as_array(value: Any, dtype: Any = None) -> Array:
    if isinstance(value, list | tuple):
        array = _from_list(value, dtype)
    elif isinstance(value, np.ndarray | np.generic):
        if hasattr(value, "mask") and np.any(value.mask):
            raise ValueError("it has masked elements")
        array = np.asarray(value)
    else:
        array = _from_dlpack(value) if hasattr(value, "__dlpack__") else np.asarray(value)
    if array.dtype.isbuiltin == _USER_DEFINED:
        # These are the small integers and floats of ml_dtypes.
        wider = [each for each in (np.int8, np.float32) if np.can_cast(array.dtype, each)]
        array = array.astype(wider[0]) if wider else array
    return array if dtype is None else array.astype(dtype, copy=False)


def _cannot_hold(spec: TensorSpec, source: object, number: object) -> InputError:
    return InputError(
        f"expected input {spec}, but got {source} with the value {number}, "
        f"which {spec.dtype} cannot hold"
    )


def _with_exact_integers(spec: TensorSpec, values: Sequence[Any]) -> Array:
    """Converts a list one number at a time, since NumPy rounds its integers to float64."""
    numbers = _as_array(values, object)
    result = np.empty(numbers.shape, spec.dtype)
    for place, each in np.ndenumerate(numbers):
        number = each.item() if hasattr(each, "item") else each
        try:
            result[place] = number
        except (OverflowError, ValueError):
            raise _cannot_hold(spec, "a list", number) from None
        if result[place].item() != number and not np.isnan(result[place]):
            raise _cannot_hold(spec, "a list", number)
    return result


def conform(spec: TensorSpec, value: Any) -> Array:
    """Gives a dense array of the input's type, or raises `InputError`."""
    try:
        array = _as_array(value)
    except (ValueError, TypeError, RuntimeError, BufferError) as error:
        raise InputError(f"cannot read {type(value).__name__} as input {spec}: {error}") from None
    if isinstance(value, list | tuple) and array.dtype == np.float64 and spec.dtype.itemsize == 8:
        sizes = np.abs(array)
        if ((sizes >= _EXACT_IN_FLOAT64) & (sizes <= 2.0**64)).any():
            return _with_exact_integers(spec, value)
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
            floats, integers = (array, result) if array.dtype.kind == "f" else (result, array)
            if floats.dtype.kind == "f" and integers.dtype.kind in "iu":
                # Arm's casts saturate, so 2**63 would pass both tests as 2**63 - 1.
                changed |= floats >= np.iinfo(integers.dtype).max + 1.0
    if changed.any():
        raise _cannot_hold(spec, array.dtype, array[changed].flat[0])
    return result


def _shape_mismatch(spec: TensorSpec, shape: tuple[int, ...]) -> str:
    if spec.shape is None:
        return f"the rank is over {MAX_RANK}" if len(shape) > MAX_RANK else ""
    if len(shape) != len(spec.shape):
        return f"the rank is {len(shape)}, and must be {len(spec.shape)}"
    for axis, (declared, size) in enumerate(zip(spec.shape, shape, strict=True)):
        if isinstance(declared, int) and size != declared:
            return f"axis {axis} must be {declared}"
    return ""


def check_shapes(specs: Sequence[TensorSpec], shapes: Sequence[tuple[int, ...]]) -> None:
    for spec, shape in zip(specs, shapes, strict=True):
        if problem := _shape_mismatch(spec, shape):
            raise InputError(f"expected input {spec}, but got shape {shape}: {problem}")
