"""The backend's `PythonRuntime`: its options, its probe and the way to an executable."""

from __future__ import annotations

from hotshoe.plugins import Device, Executable, Options, Step
from hotshoe_qnn import device
from hotshoe_qnn.options import OPTIONS


class Runtime:
    options = OPTIONS
    blob_versions = range(1, 3)

    def probe(self, options: Options) -> Device:
        return device.probe(options)

    def init(self, step: Step) -> Executable:
        from hotshoe_qnn.executable import HtpExecutable

        return HtpExecutable(step)
