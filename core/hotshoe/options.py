"""A set of options for one backend."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any, TypeVar

import numpy as np

from hotshoe.errors import MissingOptionError, OptionError, OptionTypeError

OptionValue = bool | int | str
_Value = TypeVar("_Value", bool, int, str)

# The limits of HsOptions in hotshoe/backend.h.
_CAPACITY = 32
_KEY_BYTES = 63
_VALUE_BYTES = 1023

_TYPE_NAMES = {bool: "a bool", int: "an int", str: "a string"}


def _checked_text(text: str, limit: int, what: str) -> str:
    try:
        size = len(os_bytes(text))
    except UnicodeEncodeError:
        raise OptionError(f"{what} is not valid Unicode") from None
    if size > limit:
        raise OptionError(f"{what} has {size} bytes; the limit is {limit}")
    if "\0" in text:
        raise OptionError(f"{what} holds a NUL character")
    return str.__str__(text)


def os_bytes(text: str) -> bytes:
    """Encodes as UTF-8, keeping the original bytes of a path that is not valid UTF-8."""
    return text.encode("utf-8", "surrogateescape")


def checked_key(key: object) -> str:
    if not isinstance(key, str) or not key:
        raise OptionError(f"an option's key must be a string that is not empty, not {key!r}")
    return _checked_text(key, _KEY_BYTES, f"option key {key[:100]!r}")


def checked_value(key: str, value: object) -> OptionValue:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, str):
        return _checked_text(value, _VALUE_BYTES, f"the value of option {key!r}")
    if not isinstance(value, int | np.integer):
        raise OptionTypeError(f"option {key!r} must be a bool, an int or a string, not {value!r}")
    if not -(2**63) <= operator.index(value) < 2**63:
        raise OptionError(f"option {key!r} is {value}, which does not fit in 64 bits")
    return int(value)


class BackendOptions(MutableMapping[str, OptionValue]):
    """Up to 32 options. A value is a bool, a 64-bit int or a string, and `True` is not `1`.

    It knows no backend: keys and values are checked against one when they are given to it.
    """

    def __init__(
        self, values: Mapping[str, OptionValue] | None = None, /, **more: OptionValue
    ) -> None:
        self._values: dict[str, OptionValue] = {}
        self.update(values or {}, **more)

    def __setitem__(self, key: str, value: OptionValue) -> None:
        key = checked_key(key)
        if key not in self._values and len(self._values) == _CAPACITY:
            raise OptionError(f"no room for option {key!r}: a set holds {_CAPACITY} options")
        self._values[key] = checked_value(key, value)

    def __getitem__(self, key: str) -> OptionValue:
        if key not in self._values:
            raise MissingOptionError(f"option {key!r} is not set; those set are {list(self)}")
        return self._values[key]

    def __delitem__(self, key: str) -> None:
        self[key]
        del self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __eq__(self, other: Any) -> bool:
        return super().__eq__(other) is True and all(type(self[k]) is type(other[k]) for k in self)

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"BackendOptions({self._values!r})"

    def get_bool(self, key: str) -> bool:
        return self._typed(key, bool)

    def get_int(self, key: str) -> int:
        return self._typed(key, int)

    def get_string(self, key: str) -> str:
        return self._typed(key, str)

    def _typed(self, key: str, kind: type[_Value]) -> _Value:
        value = self[key]
        if type(value) is not kind:
            actual = _TYPE_NAMES[type(value)]
            raise OptionTypeError(f"option {key!r} is {actual}, not {_TYPE_NAMES[kind]}")
        return value
