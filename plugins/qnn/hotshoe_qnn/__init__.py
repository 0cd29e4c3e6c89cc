"""The QNN backend's hooks. "auto" imports this at each load, so the rest is imported on use."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hotshoe.plugins import (
    BackendSpec,
    Device,
    Executable,
    Options,
    Partition,
    Program,
    Step,
    hookimpl,
)
from hotshoe_qnn import device
from hotshoe_qnn.options import OPTIONS
from hotshoe_qnn.support import reason_to_decline

if TYPE_CHECKING:
    from hotshoe.graph import Node


class _Runtime:
    options = OPTIONS
    blob_versions = range(1, 3)

    def probe(self, options: Options) -> Device:
        return device.probe(options)

    def init(self, step: Step) -> Executable:
        from hotshoe_qnn.executable import HtpExecutable

        return HtpExecutable(step)


@hookimpl
def hotshoe_backend() -> BackendSpec:
    return BackendSpec(_Runtime())


@hookimpl
def hotshoe_decline(node: Node) -> str | None:
    return reason_to_decline(node)


@hookimpl
def hotshoe_lower(partition: Partition, options: Options) -> Program:
    from hotshoe_qnn.lowering import lower

    return lower(partition, options)
