"""The jit backend's hooks. What only compiling needs is imported then, not at a warm start."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hotshoe.plugins import BackendSpec, Options, Partition, Program, find_library, hookimpl
from hotshoe_jit import code
from hotshoe_jit.support import reason_to_decline

if TYPE_CHECKING:
    from hotshoe.graph import Node


def _group(run: Partition, options: Options) -> Sequence[Sequence[Node]]:
    from hotshoe_jit.fusion import Fusion

    fusion = Fusion(run, winograd=bool(options["winograd"]))
    groups = fusion.groups()
    code.prepare(str(options["isa"]), tuple([node.name for node in run.nodes]), fusion.chains)
    return groups


@hookimpl
def hotshoe_backend() -> BackendSpec:
    library = find_library(__path__, "libhotshoe_jit.so")
    code.supply(library)
    return BackendSpec(library, group=_group)


@hookimpl
def hotshoe_decline(node: Node) -> str | None:
    return reason_to_decline(node)


@hookimpl
def hotshoe_lower(partition: Partition) -> Program:
    from hotshoe_jit.blob import lower

    return lower(partition)
