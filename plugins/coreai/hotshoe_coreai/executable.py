"""One partition, loaded into Core AI's runtime."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from coreai.authoring import AIModelAsset
from coreai.runtime import NDArray
from numpy.typing import NDArray as Array

from hotshoe import BackendError, InputError
from hotshoe.plugins import Step
from hotshoe_coreai import archive, authoring, lifetime
from hotshoe_coreai.blocking import wait_for
from hotshoe_coreai.compute_units import COMPUTE_UNIT, specialization
from hotshoe_coreai.quiet import without_load_line

_PREFIX = "hotshoe-coreai-"
_ASSET = "partition.aimodel"
_BAD_INDEX = re.compile(r"Index (-?\d+) is out of range \[-\d+, (\d+)\)")


def _describe_index(index: int, size: int) -> str:
    beyond = " (or one beyond it)" if index in (-(2**31), 2**31 - 1) else ""
    return f"index {index}{beyond} is out of range for an axis of size {size}"


def _packed_asset(step: Step) -> bytes:
    # save_asset deletes whatever is at its path, so that path is inside a new, private folder.
    with tempfile.TemporaryDirectory(prefix=_PREFIX) as folder:
        authoring.program(step).save_asset(Path(folder, _ASSET))
        return archive.pack(Path(folder, _ASSET))


def _remove(folder: str, owner: int) -> None:
    if owner == os.getpid():
        shutil.rmtree(folder, ignore_errors=True)


async def _load(asset: Path, options: Any) -> tuple[Any, Any]:
    # Leaving the block deletes the SDK's compiled files. The function has mapped them by then.
    async with AIModelAsset.load(asset).executable(options) as model:
        with without_load_line():
            return model, model.load_function(authoring.FUNCTION)


class Function:
    def __init__(self, step: Step) -> None:
        packed = step.packed(lambda: _packed_asset(step))
        options = specialization(str(step.options[COMPUTE_UNIT]))
        folder = tempfile.mkdtemp(prefix=_PREFIX)
        self._remove_asset = weakref.finalize(self, _remove, folder, os.getpid())
        try:
            archive.unpack(packed, Path(folder, _ASSET))
            loading = _load(Path(folder, _ASSET), options)
            self._model, self._function = wait_for(loading, "load a partition")
        except BaseException:
            self._remove_asset()
            raise
        # The wheel's runtime runs a compiled copy. The system's may go back to the asset itself.
        if options is None:
            self._remove_asset()

    def run(self, inputs: Sequence[Array[Any]], outputs: Sequence[Array[Any]]) -> None:
        with lifetime.inside_sdk():
            self._run(inputs, outputs)

    def _run(self, inputs: Sequence[Array[Any]], outputs: Sequence[Array[Any]]) -> None:
        feed = {authoring.input_name(i): NDArray(np.atleast_1d(x)) for i, x in enumerate(inputs)}
        try:
            results = wait_for(self._function(feed), "run a partition")
        except BackendError as error:
            if bad := _BAD_INDEX.search(str(error)):
                raise InputError(_describe_index(int(bad[1]), int(bad[2]))) from None
            raise
        for index, output in enumerate(outputs):
            result = results[authoring.output_name(index)].numpy()
            np.copyto(output, result.reshape(output.shape), casting="no")

    def close(self) -> None:
        self._model = self._function = None
        self._remove_asset()
