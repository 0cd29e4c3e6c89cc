"""What a plugin's Python half uses. docs/architecture.md says how the parts fit."""

from hotshoe.plugins.arena import Arena
from hotshoe.plugins.extensions import fill_extension
from hotshoe.plugins.hooks import (
    BackendSpec,
    Options,
    Partition,
    Program,
    find_library,
    hookimpl,
    pack_words,
)
from hotshoe.plugins.python_runtime import Device, Executable, Option, PythonRuntime, Step

__all__ = [
    "Arena",
    "BackendSpec",
    "Device",
    "Executable",
    "Option",
    "Options",
    "Partition",
    "Program",
    "PythonRuntime",
    "Step",
    "fill_extension",
    "find_library",
    "hookimpl",
    "pack_words",
]
