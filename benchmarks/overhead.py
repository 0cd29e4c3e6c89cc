"""The cost of a call itself: one operator on a few numbers."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

import hotshoe
from measuring import checked_error, print_table, take_turns
from runtimes import BACKENDS, ORACLE, onnxruntime_session
from synthetic import one_operator

_REPEATS = 200


def _repeat(call: Callable[..., object], *arguments: object) -> None:
    for _ in range(_REPEATS):
        call(*arguments)


def run(threads: int, rounds: int) -> None:
    model, x = one_operator(), np.linspace(-1, 1, 16, dtype=np.float32)[None]
    session = onnxruntime_session(model, threads)
    calls = {ORACLE: partial(_repeat, session.run, None, {"x": x})}
    for backend in BACKENDS:
        module = hotshoe.load(model, backend, threads=threads)
        checked_error(backend, module(x)[0], session.run(None, {"x": x})[0])
        calls[backend] = partial(_repeat, module, x)
        calls[f"{backend}, by name"] = partial(_repeat, module, {"x": x})
    medians = take_turns(calls, rounds, 0.2)
    rows = [
        [name, f"{t / _REPEATS * 1e6:.2f}", f"{medians[ORACLE] / t:.2f}"]
        for name, t in medians.items()
    ]
    print_table("A call of a one-operator model", ["Runtime", "µs", "onnxruntime / this"], rows)
