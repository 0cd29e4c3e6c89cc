"""The Core AI backend's hooks. "auto" imports this at each load, so the rest waits for use."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from hotshoe.plugins import BackendSpec, Partition, Program, hookimpl

if TYPE_CHECKING:
    from hotshoe.graph import Node

HOTSHOE_HOOKS = (1, 1)


@hookimpl
def hotshoe_missing_hardware() -> str | None:
    return None if sys.platform == "darwin" else "Core AI's CPU runtime"


@hookimpl
def hotshoe_backend() -> BackendSpec:
    from hotshoe_coreai.runtime import CACHE_DIR, Runtime

    return BackendSpec(Runtime(), cache_dir_option=CACHE_DIR)


@hookimpl
def hotshoe_decline(node: Node) -> str | None:
    from hotshoe_coreai.support import reason_to_decline

    return reason_to_decline(node)


@hookimpl
def hotshoe_lower(partition: Partition) -> Program:
    from hotshoe_coreai.blob import encode

    return encode(partition)
