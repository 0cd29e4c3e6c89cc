"""The XNNPACK backend's hooks. Each imports its code when called, to keep a warm start fast."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hotshoe.plugins import BackendSpec, Options, Partition, Program, find_library, hookimpl

if TYPE_CHECKING:
    from hotshoe.graph import Node

HOTSHOE_HOOKS = (1, 1)

# XNNPACK's optimizer and memory planner take time that grows with the square of a subgraph's size.
_MAX_NODES = 400


def _group(partition: Partition, options: Options) -> Sequence[Sequence[Node]]:
    from hotshoe_xnnpack.lowering import group

    return group(partition)


@hookimpl
def hotshoe_backend() -> BackendSpec:
    return BackendSpec(
        find_library(__path__, "libhotshoe_xnnpack.so"),
        _MAX_NODES,
        group=_group,
        takes_symbols=True,
    )


@hookimpl
def hotshoe_decline(node: Node) -> str | None:
    from hotshoe_xnnpack.support import reason_to_decline

    return reason_to_decline(node)


@hookimpl
def hotshoe_lower(partition: Partition, options: Options) -> Program:
    from hotshoe_xnnpack.lowering import lower

    return lower(partition, options)
