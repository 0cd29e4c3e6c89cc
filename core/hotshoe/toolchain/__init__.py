"""Builds C and C++ into shared libraries, with GCC, Clang or MSVC. See docs/toolchain.md."""

from hotshoe.toolchain.background import build_in_background
from hotshoe.toolchain.builder import Builder
from hotshoe.toolchain.code_cache import cached_library
from hotshoe.toolchain.commands import BuildError, Command
from hotshoe.toolchain.compilers import Compiler, find_compiler, has_compiler
from hotshoe.toolchain.isa import choose_isa, supported_isas
from hotshoe.toolchain.layers import HotshoeOptions, VulkanOptions
from hotshoe.toolchain.options import BuildOptions, SharedLibraryOptions
from hotshoe.toolchain.sources import Source

__all__ = [
    "BuildError",
    "BuildOptions",
    "Builder",
    "Command",
    "Compiler",
    "HotshoeOptions",
    "SharedLibraryOptions",
    "Source",
    "VulkanOptions",
    "build_in_background",
    "cached_library",
    "choose_isa",
    "find_compiler",
    "has_compiler",
    "supported_isas",
]
