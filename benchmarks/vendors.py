"""The full-size models on Vulkan, QNN and Core AI: accuracy, share of the work, and time."""

from __future__ import annotations

import subprocess
import time
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

import hotshoe
from measuring import checked_error, print_table, take_turns
from models import Feed, Model
from runtimes import ORACLE, RUNTIMES, Runner, hotshoe_runner
from synthetic import one_operator

_TOLERANCE = 1e-3
_LOWEST_COSINE = 0.999
# These compute in float16, and are judged by the cosine.
_HALF_PRECISION = ("qnn",)


def accuracy(models: Sequence[Model], backends: Sequence[str], threads: int) -> None:
    """Of each ONNX file, and of the first model's .pte file that was lowered to XNNPACK."""
    rows = []
    for model, path in [*((m, m.onnx()) for m in models), (models[0], models[0].pte())]:
        feed = model.feed()
        expected = RUNTIMES[ORACLE](model, threads)(feed)
        for backend in backends:
            start = time.perf_counter()
            try:
                module = hotshoe.load(path, backend, threads=threads)
            except hotshoe.BackendUnavailableError as error:
                print(f"Skipped: {error}")
                continue
            with module:
                flops, loaded = module.explain(*feed.values()).flops, time.perf_counter()
                result = module(*feed.values())[0]
            seconds = (loaded - start, time.perf_counter() - loaded)
            cosine = np.vdot(result, expected) / np.linalg.norm(result) / np.linalg.norm(expected)
            if not cosine >= _LOWEST_COSINE:
                raise SystemExit(f"{model.name} on {backend} is wrong: its cosine is {cosine}")
            limit = np.inf if backend in _HALF_PRECISION else _TOLERANCE
            difference = checked_error(f"{model.name} on {backend}", result, expected, limit)
            share = flops[backend] / sum(flops.values())
            rows.append(
                [
                    path.name,
                    backend,
                    f"{share:.2%}",
                    f"{difference:.1e}",
                    f"{cosine:.6f}",
                    *(f"{s:.1f}" for s in seconds),
                ]
            )
    headings = [
        "Model",
        "Backend",
        "FLOPs there",
        "Error",
        "Cosine",
        "Load, s",
        "First call, s",
    ]
    print_table("Against ONNX Runtime on the CPU", headings, rows)


def _ncnn(model: Model) -> Runner:
    """ncnn's Vulkan path in fp32, on the model as its own converter writes it."""
    import ncnn

    source = model.onnx().resolve()
    graph, weights = (source.with_suffix(f".ncnn.{suffix}") for suffix in ("param", "bin"))
    if not weights.exists():
        package = find_spec("pnnx")
        assert package
        assert package.origin
        command = [str(Path(package.origin).with_name("pnnx")), source.name, "fp16=0"]
        command += [f"ncnnparam={graph.name}", f"ncnnbin={weights.name}"]
        subprocess.run(command, cwd=source.parent, check=True, capture_output=True)
    net = ncnn.Net()
    net.opt.use_vulkan_compute = True
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    net.load_param(str(graph))
    net.load_model(str(weights))

    def run(feed: Feed) -> Any:
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(feed["pixel_values"][0]))
            return np.array(extractor.extract("out0")[1])[None]

    return run


def vulkan_speed(models: Sequence[Model], threads: int, rounds: int) -> None:
    rows = []
    for model in models:
        feed = model.feed()
        expected = RUNTIMES[ORACLE](model, threads)(feed)
        runners = {name: hotshoe_runner(name, model, threads) for name in ("vulkan", "portable")}
        if "pixel_values" in feed:
            runners["ncnn"] = _ncnn(model)
        for name, runner in runners.items():
            checked_error(f"{model.name} on {name}", runner(feed), expected, _TOLERANCE)
        medians = take_turns({name: partial(r, feed) for name, r in runners.items()}, rounds, 0.5)
        times = [
            f"{medians[name] * 1e3:.1f}" if name in medians else "-"
            for name in ("vulkan", "ncnn", "portable")
        ]
        rows.append(
            [
                model.name,
                *times,
                f"{medians['ncnn'] / medians['vulkan']:.2f}" if "ncnn" in medians else "-",
            ]
        )
    device = hotshoe.load(one_operator(), "vulkan").explain().devices["vulkan"]
    print_table(
        f"Median ms of a call on {device}",
        ["Model", "vulkan", "ncnn", "portable", "ncnn / vulkan"],
        rows,
    )
