"""The Vulkan backend's hooks. What only compiling needs is imported then, not at a warm start."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hotshoe.plugins import BackendSpec, Options, Partition, Program, find_library, hookimpl
from hotshoe_vulkan.support import reason_to_decline

if TYPE_CHECKING:
    from hotshoe.graph import Node


@hookimpl
def hotshoe_backend() -> BackendSpec:
    return BackendSpec(find_library(__path__, "libhotshoe_vulkan.so"))


@hookimpl
def hotshoe_decline(node: Node, options: Options) -> str | None:
    return reason_to_decline(node, int(options["largest_tensor"]))


@hookimpl
def hotshoe_lower(partition: Partition, options: Options) -> Program:
    from hotshoe_vulkan.lowering import lower

    return lower(partition, options)
