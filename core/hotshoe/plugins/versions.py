"""The version of the hooks, and of everything else that a plugin's Python half uses.

A half says which it was written for with a literal beside its hooks, `HOTSHOE_HOOKS = (1, 0)`. It
loads if the major is the core's and the minor is no later. Without the line it is for 1.0.
"""

from __future__ import annotations

import importlib
from contextlib import suppress
from functools import reduce
from types import ModuleType

from hotshoe.errors import BackendError

HOOKS_VERSION = (1, 1)

_DECLARATION = "HOTSHOE_HOOKS"
_FIRST_VERSION = (1, 0)


def dotted(version: tuple[int, int]) -> str:
    return f"{version[0]}.{version[1]}"


def _checked(version: object) -> tuple[int, int]:
    if not (isinstance(version, tuple) and [type(part) for part in version] == [int, int]):
        raise BackendError(
            f"its {_DECLARATION} is {version!r}, not a pair like {HOOKS_VERSION}",
            hint="tell its author",
        )
    if version[0] == HOOKS_VERSION[0] and version <= HOOKS_VERSION:
        return version
    raise BackendError(
        f"its Python half is written for hooks {dotted(version)}, and Hotshoe has hooks "
        f"{dotted(HOOKS_VERSION)}",
        hint="upgrade Hotshoe" if version > HOOKS_VERSION else "upgrade the plugin",
    )


def _version_in_source(module_name: str) -> object:
    """Reads the version from the module's source, or gives None if it is not stated there."""
    import ast
    import importlib.util

    with suppress(Exception, SystemExit):  # Finding a module imports its parents.
        spec = importlib.util.find_spec(module_name)
        with open((spec and spec.origin) or "", "rb") as source:
            for statement in ast.parse(source.read()).body:
                match statement:
                    case ast.Assign([ast.Name(name)], value) if name == _DECLARATION:
                        return ast.literal_eval(value)
    return None


def import_half(entry_point: str) -> tuple[ModuleType, object, tuple[int, int]]:
    """Imports a Python half. Gives the module, the object with the hooks, and their version."""
    module_name, _, attribute = (part.strip() for part in entry_point.partition(":"))
    try:
        module = importlib.import_module(module_name)
    except Exception:
        # A half for other hooks is likely to fail at its imports, before it says its version.
        _checked(_version_in_source(module_name) or HOOKS_VERSION)
        raise
    version = _checked(getattr(module, _DECLARATION, _FIRST_VERSION))
    return module, reduce(getattr, filter(None, attribute.split(".")), module), version
