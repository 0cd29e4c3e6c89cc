"""Carries options across the C ABI, where they are checked against a backend's declarations."""

from __future__ import annotations

from collections.abc import Callable
from types import MappingProxyType
from typing import Any, NamedTuple

from hotshoe.errors import MissingOptionError, OptionError, OptionTypeError
from hotshoe.native import ffi, lib, new_sized, text
from hotshoe.options import OptionValue, checked_key, checked_value, os_bytes
from hotshoe.plugins.hooks import Options

_TYPES = {bool: lib.HS_OPTION_BOOL, int: lib.HS_OPTION_INT, str: lib.HS_OPTION_STRING}
_ERRORS = {lib.HS_NOT_FOUND: MissingOptionError, lib.HS_WRONG_TYPE: OptionTypeError}


class OptionSpec(NamedTuple):
    key: str
    type: type
    help: str
    is_in_cache_key: bool


def declared(table: Any) -> dict[str, OptionSpec]:
    kinds = {code: kind for kind, code in _TYPES.items()}
    specs = (lib.hs_option_spec(table, index) for index in range(table.option_count))
    return {
        text(spec.key): OptionSpec(
            text(spec.key),
            kinds[spec.type],
            text(spec.help),
            not spec.flags & lib.HS_OPTION_RUN_TIME_ONLY,
        )
        for spec in specs
    }


def to_native(key: object, value: object) -> Any:
    option, key = new_sized("HsOption"), checked_key(key)
    option.key = os_bytes(key)
    try:
        value = checked_value(key, value)
    except OptionTypeError:
        # It goes on without a type, so that the error can list what the backend does take.
        option.text = ascii(value)[:200].encode()
        return option
    option.type = _TYPES[type(value)]
    if isinstance(value, str):
        option.text = os_bytes(value)
    else:
        option.number = value
    return option


def from_native(option: Any) -> OptionValue:
    if option.type == lib.HS_OPTION_STRING:
        return str(ffi.string(option.text), "utf-8", "surrogateescape")
    return bool(option.number) if option.type == lib.HS_OPTION_BOOL else int(option.number)


def to_mapping(options: Any) -> Options:
    items = options.items[0 : options.count]
    return MappingProxyType({text(item.key): from_native(item) for item in items})


def call(function: Callable[..., int], *arguments: object) -> None:
    error = new_sized("HsError")
    if status := function(*arguments, error):
        raise _ERRORS.get(status, OptionError)(text(error.message) or f"it gave status {status}")
