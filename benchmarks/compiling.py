"""What jit's compiler costs: a first load, a warm start and new lengths, in new processes."""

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

from measuring import print_table
from models import MODELS, Model
from runtimes import ORACLE


def _child(task: str, runtime: str, model: Model, threads: int, **variables: str) -> Any:
    feed = json.dumps({name: (x.dtype.name, x.shape) for name, x in model.feed().items()})
    script = Path(__file__).with_name("child.py")
    command = [sys.executable, str(script), task, runtime, str(model.onnx()), str(threads), feed]
    return json.loads(subprocess.check_output(command, env={**os.environ, **variables}))


def run(models: Sequence[Model], threads: int, rounds: int) -> None:
    rows = []
    for model in models:
        with tempfile.TemporaryDirectory() as cache:
            times: dict[str, list[float]] = {"jit": [], ORACLE: []}
            for name in ["jit", *list(times) * rounds]:
                figures = _child("first_result", name, model, threads, HOTSHOE_CACHE_DIR=cache)
                times[name].append(figures["seconds"])
        first = times["jit"].pop(0)
        warm, peer = map(statistics.median, times.values())
        rows.append([model.name, *(f"{seconds * 1e3:.0f}" for seconds in (peer, first, warm))])
    headings = ["Model", ORACLE, "jit, empty cache", "jit, warm"]
    print_table("ms from the first import to the first result", headings, rows)

    with tempfile.TemporaryDirectory() as cache:
        _child("first_result", "jit", MODELS["mobilenet-v2"], threads, HOTSHOE_CACHE_DIR=cache)
        rows = []
        for name in (ORACLE, "jit"):
            f = _child(
                "lengths", name, MODELS["minilm"], threads, HOTSHOE_CACHE_DIR=cache, CC="none"
            )
            rows.append([name, f"{f['seconds']:.2f}", f"{f['new_length'] * 1e3:.1f}"])
    title = "500 MiniLM requests of 5 to 128 tokens, with only the kernels cached, and no compiler"
    print_table(title, ["Runtime", "Seconds", "Extra ms for a new length"], rows)
