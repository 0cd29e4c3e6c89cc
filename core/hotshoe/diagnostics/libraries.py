"""Reads what a shared library exports and needs."""

from __future__ import annotations

import ctypes
import os
from typing import Any, NamedTuple

from hotshoe.native import ffi

# Some linkers export these from every library.
_LINKER_SYMBOLS = frozenset(("_init", "_fini", "_edata", "_end", "__bss_start"))


class Library(NamedTuple):
    exports: list[str]
    imports: list[str]
    needed: list[str]
    search_path: list[str]


def plugin_entry(path: str) -> Any:
    """Loads a plugin's library, and gives its entry function without calling it."""
    address = ctypes.cast(ctypes.CDLL(path).hotshoe_plugin_entry, ctypes.c_void_p).value
    return ffi.cast("HsPluginEntry", address)


def read_library(path: str | os.PathLike[str]) -> Library | None:
    """Reads the file without loading it. Gives None if it is missing, damaged or not ELF."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    try:
        with open(path, "rb") as file:
            elf: Any = ELFFile(file)
            tags = [t for s in elf.iter_sections("SHT_DYNAMIC") for t in s.iter_tags()]
            symbols = [
                (symbol.name, symbol["st_shndx"])
                for section in elf.iter_sections("SHT_DYNSYM")
                for symbol in section.iter_symbols()
                if symbol["st_info"]["bind"] != "STB_LOCAL" and symbol.name not in _LINKER_SYMBOLS
            ]
    except (OSError, ELFError):
        return None
    paths = [getattr(tag, key) for tag in tags for key in ("rpath", "runpath") if hasattr(tag, key)]
    return Library(
        # The names of a version script's nodes are absolute symbols.
        sorted(name for name, place in symbols if place not in ("SHN_UNDEF", "SHN_ABS")),
        sorted(name for name, place in symbols if place == "SHN_UNDEF"),
        [tag.needed for tag in tags if hasattr(tag, "needed")],
        [folder for listed in paths if listed for folder in listed.split(":")],
    )
