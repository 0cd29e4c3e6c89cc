"""What a plugin's Python half uses. docs/architecture.md says how the parts fit."""

from hotshoe.plugins.hooks import BackendSpec, Options, Partition, Program, hookimpl, pack_words
from hotshoe.plugins.python_runtime import Device, Executable, Option, PythonRuntime, Step

__all__ = [
    "BackendSpec",
    "Device",
    "Executable",
    "Option",
    "Options",
    "Partition",
    "Program",
    "PythonRuntime",
    "Step",
    "hookimpl",
    "pack_words",
]
