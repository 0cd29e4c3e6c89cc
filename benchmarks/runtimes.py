"""Hotshoe and its peers behind one interface: fp32, with the same number of threads."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from models import Feed, Model

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

Runner = Callable[[Feed], Any]
"""Gives the first output."""

ORACLE = "onnxruntime"


def onnxruntime_session(
    model: Path | bytes, threads: int, *, enable_mem_pattern: bool = True
) -> Any:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.enable_mem_pattern = enable_mem_pattern
    return onnxruntime.InferenceSession(model, settings, providers=["CPUExecutionProvider"])


def _onnxruntime(model: Model, threads: int) -> Runner:
    session = onnxruntime_session(model.onnx(), threads)
    return lambda feed: session.run(None, feed)[0]


def _openvino(model: Model, threads: int) -> Runner:
    import openvino

    # Left to itself it computes in bfloat16 where the CPU has that.
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.Core().compile_model(model.onnx(), "CPU", settings).create_infer_request()
    return lambda feed: request.infer(feed, share_inputs=True)[0]


def _executorch(model: Model, threads: int) -> Runner:
    import torch
    from executorch.extension.pybindings import portable_lib

    portable_lib._unsafe_reset_threadpool(threads)
    program = portable_lib._load_for_executorch(str(model.pte()))
    return lambda feed: program.forward([torch.from_numpy(x) for x in feed.values()])[0].numpy()


def hotshoe_runner(backend: str, model: Model, threads: int) -> Runner:
    import hotshoe

    module = hotshoe.load(model.onnx(), backend, threads=threads)
    return lambda feed: module(*feed.values())[0]


PEERS = (ORACLE, "openvino", "executorch")
BACKENDS = ("jit", "xnnpack", "portable")

RUNTIMES: dict[str, Callable[[Model, int], Runner]] = {
    ORACLE: _onnxruntime,
    "openvino": _openvino,
    "executorch": _executorch,
    **{backend: partial(hotshoe_runner, backend) for backend in BACKENDS},
}
