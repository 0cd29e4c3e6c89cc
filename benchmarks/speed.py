"""The time of one call of each model, on every runtime, after its result has been checked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import hotshoe
from chart import draw
from measuring import checked_error, print_table, take_turns
from models import Model, tokens
from peak import peak_flops
from runtimes import BACKENDS, ORACLE, PEERS, RUNTIMES

_PLUGINS = ("jit", "xnnpack")
_TURN_SECONDS = 0.15
_OTHER_TEXT_SHAPES = ((1, 1), (1, 5), (3, 17), (8, 64), (2, 512))


def _check_other_shapes(model: Model, threads: int) -> None:
    """One module for all of them, with padded batches."""
    runners = {name: RUNTIMES[name](model, threads) for name in (ORACLE, *BACKENDS)}
    for batch, length in _OTHER_TEXT_SHAPES:
        feed = tokens(batch, length)
        feed["attention_mask"] *= np.arange(length) < length / np.arange(1, batch + 1)[:, None]
        expected = runners[ORACLE](feed)
        for backend in BACKENDS:
            checked_error(f"{backend} at {batch}x{length}", runners[backend](feed), expected)


def _flops(model: Model, backend: str) -> dict[str, int]:
    with hotshoe.load(model.onnx(), backend) as module:
        return dict(module.explain(model.feed()).flops)


def _measure(
    model: Model, names: Sequence[str], threads: int, turns: int
) -> tuple[dict[str, float], dict[str, float]]:
    """Each runtime's median seconds, and its error."""
    feed = model.feed()
    runners = {name: RUNTIMES[name](model, threads) for name in names}
    expected = runners[ORACLE](feed)
    errors = {name: checked_error(name, run(feed), expected) for name, run in runners.items()}
    calls = {name: partial(runner, feed) for name, runner in runners.items()}
    return take_turns(calls, turns, _TURN_SECONDS), errors


def _print_times(title: str, times: Mapping[str, Mapping[str, float]]) -> None:
    names = list(next(iter(times.values())))
    leads = [min(row[peer] for peer in PEERS) / row["jit"] for row in times.values()]
    rows = [
        [model, *(f"{seconds * 1e3:.2f}" for seconds in row.values()), f"{lead:.2f}"]
        for (model, row), lead in zip(times.items(), leads, strict=True)
    ]
    rows.append(["Geometric mean", *[""] * len(names), f"{geometric_mean(leads):.2f}"])
    print_table(title, ["Model", *names, "Fastest peer / jit"], rows)


def run(models: Sequence[Model], threads: int, rounds: int, chart: Path | None = None) -> None:
    times, accuracy, rates = {}, [], []
    for model in models:
        if "input_ids" in model.feed():
            _check_other_shapes(model, threads)
        times[model.name], errors = _measure(model, list(RUNTIMES), threads, 3 * rounds)
        flops = {backend: _flops(model, backend) for backend in _PLUGINS}
        shares = (f"{flops[b][b] / sum(flops[b].values()):.3%}" for b in _PLUGINS)
        accuracy.append([model.name, *(f"{errors[b]:.1e}" for b in BACKENDS), *shares])
        total, peak = sum(flops["jit"].values()), peak_flops(threads)
        rate = total / times[model.name]["jit"]
        figures = (f"{total / 1e9:.2f}", f"{rate / 1e9:.0f}", f"{peak / 1e9:.0f}")
        rates.append([model.name, *figures, f"{rate / peak:.0%}"])
    headings = [*(f"Error on {b}" for b in BACKENDS), *(f"FLOPs on {b}" for b in _PLUGINS)]
    title = "Error against ONNX Runtime, as a share of the largest output"
    print_table(title, ["Model", *headings], accuracy)
    _print_times(f"Median ms of a call, batch 1, {threads} threads", times)
    headings = ["Model", "GFLOP", "GFLOP/s on jit", "FMA peak", "Share of the peak"]
    print_table("Convolutions count in full, even where Winograd's method saves", headings, rates)
    if chart:
        title = f"Speed against the fastest peer: batch 1, fp32, {threads} threads"
        shown = {m: {n: row[n] for n in (*PEERS, *_PLUGINS[::-1])} for m, row in times.items()}
        draw(chart, title, shown, set(PEERS))


def generality(models: Sequence[Model], threads: int, rounds: int) -> None:
    times = {m.name: _measure(m, (*PEERS, *_PLUGINS), threads, rounds)[0] for m in models}
    _print_times(f"Median ms of a call, {threads} threads", times)
