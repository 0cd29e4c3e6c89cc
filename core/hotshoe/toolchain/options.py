"""Build options by category. They name no compiler: `dialects` spells them for each."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TypedDict, Unpack

from hotshoe.errors import OptionError

Path = str | os.PathLike[str]


class Categories(TypedDict, total=False):
    cflags: Iterable[str]
    ldflags: Iterable[str]
    definitions: Iterable[str]
    include_dirs: Iterable[Path]
    library_dirs: Iterable[Path]
    libraries: Iterable[str]
    passthrough: Iterable[str]


def absolute(path: Path) -> str:
    try:
        return os.path.abspath(path)
    except FileNotFoundError:
        raise OptionError(
            f"{os.fspath(path)!r} is a relative path, and the working directory has been deleted",
            hint="give an absolute path",
        ) from None


def _checked(category: str, given: object) -> list[str]:
    if category not in Categories.__annotations__:
        known = ", ".join(Categories.__annotations__)
        raise OptionError(f"there is no build option {category!r}; the categories are {known}")
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise OptionError(f"{category} must be a list of strings, not {given!r}")
    values = [os.fspath(value) if isinstance(value, os.PathLike) else value for value in given]
    for value in values:
        if not isinstance(value, str) or not value or "\0" in value:
            raise OptionError(f"{category} must hold strings, none empty or with a NUL: {value!r}")
    if category.endswith("_dirs"):
        return [absolute(value) for value in values]
    if category != "passthrough" and (bad := [v for v in values if v.startswith(("-", "/"))]):
        raise OptionError(
            f"{category} are written without a prefix, unlike {bad[0]!r}",
            hint="put an argument in passthrough to hand it over as it is",
        )
    return values


class BuildOptions:
    """The base layer, which is empty. A layer is a subclass that adds to its parent's options."""

    isa: str | None = None
    """The instruction set whose flags the builder adds."""

    def __init__(self, **categories: Unpack[Categories]) -> None:
        self.cflags: list[str] = []
        self.ldflags: list[str] = []
        self.definitions: list[str] = []
        self.include_dirs: list[str] = []
        self.library_dirs: list[str] = []
        self.libraries: list[str] = []
        self.passthrough: list[str] = []
        self.add(**categories)

    def add(self, **categories: Unpack[Categories]) -> None:
        """Appends to each category. Of two flags that disagree, compilers take the later."""
        for category, given in categories.items():
            values = _checked(category, given)
            getattr(self, category).extend(values)

    def __repr__(self) -> str:
        """It shows every field, since the code cache's key holds it."""
        fields = ((name, getattr(self, name)) for name in ("isa", *Categories.__annotations__))
        listed = ", ".join(f"{name}={value!r}" for name, value in fields if value)
        return f"{type(self).__name__}({listed})"


class SharedLibraryOptions(BuildOptions):
    """An optimized shared library, in C11 or C++17, with warnings on."""

    def __init__(self, **categories: Unpack[Categories]) -> None:
        super().__init__(
            cflags=["O3", "std=c11", "std=c++17", "Wall", "Wextra", "fPIC"], ldflags=["shared"]
        )
        self.add(**categories)
