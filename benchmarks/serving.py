"""Start-up, scaling and leaks, each measured in new processes."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from measuring import checked_error, print_table
from models import MODELS, Feed, Model, tokens
from runtimes import ORACLE
from stream_models import voice_detector
from synthetic import WIDTH, residual_chain

_BACKEND = "auto"
_USUAL_NODE_COUNT = 600
_USUAL_BATCH = 8

Figures = dict[str, Any]


def in_child(task: str, runtime: str, path: Path, threads: int, feed: Feed, cache: str) -> Figures:
    description = json.dumps({name: (x.dtype.name, x.shape) for name, x in feed.items()})
    script = Path(__file__).with_name("child.py")
    command = [sys.executable, str(script), task, runtime, str(path), str(threads), description]
    # Users' machines need not have a compiler, so the child finds none.
    environment = {**os.environ, "HOTSHOE_CACHE_DIR": cache, "PATH": "", "CC": ""}
    printed = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    figures: Figures = json.loads(printed)
    return figures


def _side_by_side(
    task: str, path: Path, threads: int, feed: Feed, rounds: int, *runs: str
) -> list[Figures]:
    """The medians of ONNX Runtime, then of each run. In a round the runs share one new cache."""
    samples: list[list[Figures]] = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as cache:
            runtimes = (ORACLE, *[_BACKEND] * len(runs))
            samples.append([in_child(task, name, path, threads, feed, cache) for name in runtimes])
        expected, *results = (np.array(figures.pop("sample", [1])) for figures in samples[-1])
        for name, result in zip(runs, results, strict=True):
            checked_error(f"{path.name}, {name}", result, expected)
    return [
        {key: statistics.median(figures[key] for figures in column) for key in column[0]}
        for column in zip(*samples, strict=True)
    ]


def _small_model() -> tuple[str, Path, Feed]:
    state = np.zeros((1, 1, 128), np.float32)
    feed = {"input": np.zeros((1, 576), np.float32), "h": state, "c": state}
    return "voice-detector", voice_detector(), feed


def startup(models: Sequence[Model], threads: int, rounds: int) -> None:
    times, peaks, ratios = [], [], []
    for name, path, feed in [*((m.name, m.onnx(), m.feed()) for m in models), _small_model()]:
        every = _side_by_side("first_result", path, threads, feed, rounds, "cold", "warm")
        peer, cold, warm = (figures["seconds"] for figures in every)
        milliseconds = [
            f"{seconds * 1e3:.0f}" for seconds in (peer, cold, warm, warm - every[2]["after_numpy"])
        ]
        ratios.append((cold / peer, peer / warm))
        times.append([name, *milliseconds, *(f"{ratio:.2f}" for ratio in ratios[-1])])
        peaks.append([name, *(f"{figures['peak']:.0f}" for figures in every)])
    means = [f"{statistics.geometric_mean(x):.2f}" for x in zip(*ratios[:-1], strict=True)]
    times.insert(-1, ["Geometric mean", "", "", "", "", *means])
    headings = ["Model", ORACLE, "Cold", "Warm"]
    more = ["NumPy's import", "Cold / onnxruntime", "onnxruntime / warm"]
    print_table("Median ms from the first import to the first result", [*headings, *more], times)
    print_table("Peak MiB of that process", headings, peaks)


def _chain(folder: str, node_count: int) -> tuple[Path, Feed]:
    path = Path(folder, f"chain-{node_count}.onnx")
    path.write_bytes(residual_chain(node_count))
    return path, {"x": np.zeros((1, WIDTH), np.float32)}


def scaling(threads: int, rounds: int) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        cases = {
            f"{n * _USUAL_NODE_COUNT} nodes": _chain(folder, n * _USUAL_NODE_COUNT)
            for n in (1, 3, 10)
        }
        for batch in (n * _USUAL_BATCH for n in (1, 3, 10)):
            cases[f"MiniLM, batch {batch}"] = (MODELS["minilm"].onnx(), tokens(batch))
        for name, (path, feed) in cases.items():
            every = _side_by_side("first_result", path, threads, feed, rounds, "cold", "warm")
            rows.append(
                [name, *(f"{f['after_numpy'] * 1e3:.0f} ms, {f['peak']:.0f} MiB" for f in every)]
            )
    title = "Time to the first result after NumPy's import, and peak memory"
    print_table(title, ["Case", ORACLE, "Cold", "Warm"], rows)


def leaks(threads: int) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        path, feed = _chain(folder, 50)
        for task, name in (("calls", "100,000 calls"), ("loads", "1,000 loads and closes")):
            every = _side_by_side(task, path, threads, feed, 1, "cold")
            rows.append([name, *(f"{figures['growth']:.2f}" for figures in every)])
    print_table("MiB grown, on a model of 50 nodes", ["Over", ORACLE, _BACKEND], rows)
