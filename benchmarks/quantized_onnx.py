"""The published quantized MiniLM beside its float file, on each backend and on ONNX Runtime."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from measuring import print_table, take_turns
from models import MODELS
from runtimes import ORACLE, RUNTIMES

_LOWEST_COSINE = 0.98
_TURN_SECONDS = 0.15

_FLOAT = MODELS["minilm"]
_QUANTIZED = replace(
    _FLOAT,
    name="minilm-quantized",
    published=("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
)


def _cosine(a: Any, b: Any) -> float:
    return float(np.vdot(a, b) / (np.linalg.norm(a) * np.linalg.norm(b)))


def run(threads: int, rounds: int, names: tuple[str, ...] = ("xnnpack", "jit", "portable")) -> None:
    feed, rows = _FLOAT.feed(), []
    expected = RUNTIMES[ORACLE](_QUANTIZED, threads)(feed)
    for name in (ORACLE, *names):
        calls = {m.name: partial(RUNTIMES[name](m, threads), feed) for m in (_FLOAT, _QUANTIZED)}
        cosine = _cosine(calls[_QUANTIZED.name](), expected)
        if not cosine >= _LOWEST_COSINE:
            raise SystemExit(f"{name} is wrong: its cosine with {ORACLE} is {cosine:.4f}")
        floats, integers = take_turns(calls, rounds, _TURN_SECONDS).values()
        times = f"{floats * 1e3:.2f}", f"{integers * 1e3:.2f}", f"{floats / integers:.2f}"
        rows.append([name, *times, f"{cosine:.4f}"])
    headings = ["Runtime", "fp32", "Quantized", "Speed-up", "Cosine"]
    print_table(f"Quantized MiniLM: milliseconds on {threads} threads", headings, rows)
