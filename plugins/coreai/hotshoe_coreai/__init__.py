"""The Core AI backend's hooks. Apple's package is imported only once a partition is loaded."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hotshoe.plugins import BackendSpec, Partition, Program, hookimpl
from hotshoe_coreai.runtime import CACHE_DIR, Runtime
from hotshoe_coreai.support import reason_to_decline

if TYPE_CHECKING:
    from hotshoe.graph import Node


@hookimpl
def hotshoe_backend() -> BackendSpec:
    return BackendSpec(Runtime(), cache_dir_option=CACHE_DIR)


@hookimpl
def hotshoe_decline(node: Node) -> str | None:
    return reason_to_decline(node)


@hookimpl
def hotshoe_lower(partition: Partition) -> Program:
    from hotshoe_coreai.blob import encode

    return encode(partition)
