"""Lets a plugin's native half call its Python half."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

from hotshoe.errors import BackendError
from hotshoe.native import ffi, interruptions, lib, new_sized, text

# C keeps their addresses for the life of the process.
_callbacks: list[Any] = []


def fill_extension(
    library: str,
    backend: str,
    name: str,
    version: int,
    functions: Sequence[tuple[str, Callable[..., int]]],
) -> None:
    """Fills in an extension of the backend's whose table is writable function pointers.

    Each function comes with its C type, and returns an HsStatus. If it raises during a probe or
    an `init` that then fails, the caller of Hotshoe gets that exception.
    """
    table, error = ffi.new("HsBackend **"), new_sized("HsError")
    if lib.hs_open_plugin(os.fsencode(library), backend.encode(), table, error):
        raise BackendError(text(error.message))
    slots = ffi.cast("void **", lib.hs_backend_extension(table[0], name.encode(), version))
    if not slots:
        raise BackendError(f"its library lacks version {version} of the extension {name}")
    for index, (signature, function) in enumerate(functions):
        _callbacks.append(ffi.callback(signature, function, lib.HS_INTERNAL, interruptions.keep))
        slots[index] = _callbacks[-1]
