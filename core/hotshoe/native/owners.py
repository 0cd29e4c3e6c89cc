"""Keeps Python objects alive for as long as C points into them."""

from __future__ import annotations

import itertools
from typing import Any

from hotshoe.native import ffi

_objects: dict[int, Any] = {}
_handles = itertools.count(1)

# A built-in method runs no bytecode, so a KeyboardInterrupt cannot be raised and lost in it.
_callback = ffi.callback("void(uintptr_t)", _objects.__delitem__)
_release = ffi.cast("void (*)(void *)", _callback)


def new_owner(value: object) -> tuple[Any, Any]:
    """Gives the fields of an HsOwner, which C must release."""
    handle = next(_handles)
    _objects[handle] = value
    return ffi.cast("void *", handle), _release


def owned(handle: Any) -> Any:
    """Gives the object for an HsOwner's `object`."""
    return _objects[int(ffi.cast("uintptr_t", handle))]
