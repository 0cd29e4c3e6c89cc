"""The layers of options for Hotshoe's own kernels and plugins."""

from __future__ import annotations

import os
from typing import Unpack

from hotshoe import native
from hotshoe.toolchain.isa import AUTO, checked_isa, choose_isa
from hotshoe.toolchain.options import Categories, SharedLibraryOptions

_HEADERS = os.path.join(os.path.dirname(os.path.dirname(native.LIBRARY)), "include")


class HotshoeOptions(SharedLibraryOptions):
    """Adds Hotshoe's headers, hidden symbols, an instruction set and, if asked for, OpenMP.

    "auto" is the best set that is usable here. A named one is taken on trust, so that a library
    can be built for another machine.
    """

    def __init__(
        self, *, isa: str = AUTO, openmp: bool = False, **categories: Unpack[Categories]
    ) -> None:
        self.isa = choose_isa() if isa == AUTO else checked_isa(isa)
        super().__init__(
            cflags=["fvisibility=hidden"],
            definitions=[f"HOTSHOE_ISA_{self.isa.upper()}"],
            include_dirs=[_HEADERS],
        )
        if openmp:
            self.add(cflags=["fopenmp"], ldflags=["fopenmp"])
        self.add(**categories)


class VulkanOptions(HotshoeOptions):
    """A device layer: adds Vulkan's headers and loader, from VULKAN_SDK if that is set."""

    def __init__(
        self, *, isa: str = AUTO, openmp: bool = False, **categories: Unpack[Categories]
    ) -> None:
        super().__init__(isa=isa, openmp=openmp, definitions=["HOTSHOE_DEVICE_VULKAN"])
        if sdk := os.environ.get("VULKAN_SDK"):
            self.add(include_dirs=[f"{sdk}/include"], library_dirs=[f"{sdk}/lib"])
        self.add(**categories)
        # This comes last, since the caller's libraries may need it.
        self.add(libraries=["vulkan"])
