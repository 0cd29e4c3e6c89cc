"""One partition, compiled once and run on HTP."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

import numpy as np

from hotshoe import InputError
from hotshoe.plugins import Step
from hotshoe_qnn import device
from hotshoe_qnn.description import Description
from hotshoe_qnn.limits import LARGEST
from hotshoe_qnn.onnx_writer import write_model
from hotshoe_qnn.preparation import RANGE_HINT, Array, prepare


class HtpExecutable:
    def __init__(self, step: Step) -> None:
        device.claim_for_this_process()
        from hotshoe_qnn import sessions

        self._description = description = Description.decode(step.blob)

        def pack() -> bytes:
            weights = (
                (source.name, prepare(source, step.read_weight(source.position)))
                for source in description.weights
            )
            return sessions.compile_context(write_model(description, weights), step.options)

        self._session = sessions.open_session(bytes(step.packed(pack)), step.options)
        # Only `close` may end the session. The interpreter would also do so at exit: in a forked
        # child, where that waits for the parent's threads, or under a daemon thread's feet.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._session))

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        description = self._description
        feed = {each.name: prepare(each, inputs[each.position]) for each in description.inputs}
        computed = self._session.run(None, feed)
        for check, (value,) in zip(description.checks, computed[len(outputs) :], strict=True):
            if not check.low <= float(value) <= check.high:
                raise InputError(
                    f"with these inputs {check.label} reaches {value:g}, and HTP's float16 is "
                    f"right only from {check.low:g} to {check.high:g}",
                    hint=RANGE_HINT,
                )
        for output, result in zip(outputs, computed, strict=False):
            np.copyto(output, result.reshape(output.shape))
            if not np.abs(output).max() < LARGEST:
                raise InputError(
                    "with these inputs a result overflows HTP's float16", hint=RANGE_HINT
                )

    def close(self) -> None:
        ctypes.pythonapi.Py_DecRef(ctypes.py_object(self._session))
        del self._session
