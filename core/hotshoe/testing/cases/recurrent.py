"""Cases of the recurrent layers."""

from __future__ import annotations

import numpy as np

from hotshoe.graph.ops.recurrent import ACTIVATIONS, CELLS, GRU, LSTM, RNN
from hotshoe.testing.cases.drawing import CHANNELS, F32, Case, CaseMaker, Drawn
from hotshoe.testing.graphs import Operand

# This one jumps, so a rounding error in its input would change the result.
_CONTINUOUS = [index for index, name in enumerate(ACTIVATIONS) if name != "thresholdedrelu"]


def recurrent(c: Case) -> Drawn:
    cell, dtype = c.pick(RNN, GRU, LSTM), c.pick(*F32 * 5, "float64")
    gates, states, activations, vectors = CELLS[cell]
    length, batch, hidden = c.between(0, 5), c.pick(1, 1, 2, 3, 7, 13, 0), c.pick(*CHANNELS)
    directions = c.pick(1, 2)
    weights = c.layer_weights((directions, gates * hidden, hidden), 4 * hidden).astype(dtype)
    operands: list[Operand] = [
        c.array((length, batch, directions * gates * hidden), dtype, -1, 1),
        c.maybe_weight(weights),
        c.maybe_weight(c.array((states, directions, batch, hidden), dtype, -1, 1)),
    ]
    if vectors and c.pick(True, False):
        operands.append(c.maybe_weight(c.array((directions, vectors * hidden), dtype, -0.3, 0.3)))
    if c.pick(True, False):
        operands.append(c.array((batch,), "int64", 0, length + 1))
    count = directions * activations
    return operands, {
        "cell": cell,
        "reverse": directions == 1 and c.pick(True, False),
        "input_forget": cell == LSTM and c.pick(True, False),
        "clip": c.pick(np.inf, 0.75),
        "activations": tuple(c.pick(0, 1, c.pick(*_CONTINUOUS)) for _ in range(count)),
        "alphas": tuple(c.pick(0.25, 0.5) for _ in range(count)),
        "betas": tuple(c.pick(0.125, 0.5) for _ in range(count)),
    }


CASES: dict[str, CaseMaker] = {"recurrent": recurrent}
