"""The QNN backend's hooks. "auto" imports this at each load, so the rest is imported on use."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from hotshoe.plugins import BackendSpec, Options, Partition, Program, hookimpl

if TYPE_CHECKING:
    from hotshoe.graph import Node

HOTSHOE_HOOKS = (1, 1)


@hookimpl
def hotshoe_missing_hardware() -> str | None:
    return "HTP simulator" if os.uname().machine == "x86_64" else None


@hookimpl
def hotshoe_backend() -> BackendSpec:
    from hotshoe_qnn.runtime import Runtime

    return BackendSpec(Runtime())


@hookimpl
def hotshoe_decline(node: Node) -> str | None:
    from hotshoe_qnn.support import reason_to_decline

    return reason_to_decline(node)


@hookimpl
def hotshoe_lower(partition: Partition, options: Options) -> Program:
    from hotshoe_qnn.lowering import lower

    return lower(partition, options)
