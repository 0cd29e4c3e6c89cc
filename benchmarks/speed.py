"""The time of one call of each model, on every runtime, after its result has been checked."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

import hotshoe
from measuring import checked_error, print_table, take_turns
from models import Model, tokens
from runtimes import BACKENDS, ORACLE, RUNTIMES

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


def run(models: Sequence[Model], threads: int, rounds: int) -> None:
    times, accuracy = [], []
    for model in models:
        feed = model.feed()
        runners = {name: load(model, threads) for name, load in RUNTIMES.items()}
        expected = runners[ORACLE](feed)
        errors = {
            name: checked_error(name, runner(feed), expected) for name, runner in runners.items()
        }
        if "input_ids" in feed:
            _check_other_shapes(model, threads)
        report = hotshoe.load(model.onnx(), "xnnpack").explain(feed)
        share = report.flops["xnnpack"] / sum(report.flops.values())
        accuracy.append(
            [
                model.name,
                *(f"{errors[b]:.1e}" for b in BACKENDS),
                f"{share:.3%}",
                str(len(report.partitions)),
            ]
        )

        medians = take_turns(
            {name: partial(r, feed) for name, r in runners.items()}, 3 * rounds, 0.15
        )
        ratios = (medians[peer] / medians["xnnpack"] for peer in ("executorch", ORACLE))
        times.append(
            [
                model.name,
                *(f"{t * 1e3:.2f}" for t in medians.values()),
                *(f"{r:.2f}" for r in ratios),
            ]
        )
    headings = ["Model", *(f"Error on {b}" for b in BACKENDS), "FLOPs on xnnpack", "Partitions"]
    print_table("Error against ONNX Runtime, as a share of the largest output", headings, accuracy)
    headings = ["Model", *RUNTIMES, "executorch / xnnpack", "onnxruntime / xnnpack"]
    print_table(f"Median ms of a call, batch 1, {threads} threads", headings, times)
