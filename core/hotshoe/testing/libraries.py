"""What a shared library offers and needs, read from its file without loading it."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

# Some linkers export these from every library.
_LINKERS_OWN = frozenset(("_init", "_fini", "_edata", "_end", "__bss_start"))


class Library(NamedTuple):
    exports: list[str]
    imports: list[str]
    needed: list[str]
    search_path: list[str]


def read_library(path: str | os.PathLike[str]) -> Library | None:
    """None if it is missing, damaged or not ELF."""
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
                if symbol["st_info"]["bind"] != "STB_LOCAL" and symbol.name not in _LINKERS_OWN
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
