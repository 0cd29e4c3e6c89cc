"""Hotshoe: one model file, any backend, chosen at run time."""

from hotshoe.cache.upkeep import clear_cache
from hotshoe.errors import (
    BackendError,
    BackendUnavailableError,
    HotshoeError,
    InputError,
    MissingOptionError,
    ModelError,
    OptionError,
    OptionTypeError,
    UnsupportedError,
)
from hotshoe.module import Module
from hotshoe.options import BackendOptions
from hotshoe.outputs import Outputs
from hotshoe.plugins.defaults import get_option, set_option
from hotshoe.plugins.discovery import backends
from hotshoe.report import Report
from hotshoe.signature import TensorSpec
from hotshoe.version import __version__

load = Module.load

__all__ = [
    "BackendError",
    "BackendOptions",
    "BackendUnavailableError",
    "HotshoeError",
    "InputError",
    "MissingOptionError",
    "ModelError",
    "Module",
    "OptionError",
    "OptionTypeError",
    "Outputs",
    "Report",
    "TensorSpec",
    "UnsupportedError",
    "__version__",
    "backends",
    "clear_cache",
    "get_option",
    "load",
    "set_option",
]
