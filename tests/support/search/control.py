"""What If, Loop and Scan mean, on intervals. `run` evaluates a body on a list of arguments."""

from typing import NamedTuple

import numpy as np

from support.search.intervals import exactly, join
from support.search.semantics import require

_MOST_ITERATIONS = 70


class Body(NamedTuple):
    """A subgraph. It may read any value of the graphs around it."""

    inputs: dict[str, str]
    """Each name with its type."""
    nodes: list
    outputs: dict[str, tuple]
    """Each name with its type and its declared shape, which may be None."""

    @property
    def captures(self):
        own = {*self.inputs, *(name for node in self.nodes for name in node.outputs)}
        return [name for node in self.nodes for name in node.reads if name not in own]


def _decided(x):
    require(x.low == x.high)
    return x.low.item()


def _stacked(body, rows, first):
    """With no iteration, a stack has the declared shape, in which an unknown size counts as 0."""
    if not rows:
        declared = [*body.outputs.values()][first:]
        return [
            exactly(np.zeros([0, *(n or 0 for n in shape)], dtype)) for dtype, shape in declared
        ]
    columns = zip(*rows, strict=True)
    return [join([x.moved(lambda part: part[None]) for x in column], 0) for column in columns]


def _branch(run, condition, *, then_branch, else_branch):
    return run(then_branch if _decided(condition) else else_branch, [])


def _loop(run, trips, condition, *carried, body):
    rows, go = [], condition or exactly(True)
    while (not trips or len(rows) < _decided(trips)) and _decided(go):
        require(len(rows) < _MOST_ITERATIONS)
        go, *results = run(body, [exactly(np.int64(len(rows))), go, *carried])
        carried = results[: len(carried)]
        rows.append(results[len(carried) :])
    return [*carried, *_stacked(body, rows, 1 + len(carried))]


def _scan(run, *operands, body, num_scan_inputs, **ways):
    """All inputs are scanned in one way, and so are all outputs."""
    states, rows = operands[:-num_scan_inputs], []
    axis, direction = ways["scan_input_axes"][0], 1 - 2 * ways["scan_input_directions"][0]
    (length,) = {x.shape[axis] for x in operands[-num_scan_inputs:]}
    require(length <= _MOST_ITERATIONS)
    for i in range(length)[::direction]:
        scanned = [x.moved(lambda p, i=i: p.take(i, axis)) for x in operands[-num_scan_inputs:]]
        results = run(body, [*states, *scanned])
        require([a.shape == b.shape for a, b in zip(states, results, strict=False)])
        states = results[: len(states)]
        rows.append(results[len(states) :])
    axis, direction = ways["scan_output_axes"][0], 1 - 2 * ways["scan_output_directions"][0]
    stacks = _stacked(body, rows[::direction], len(states))
    return [*states, *(x.moved(lambda part: np.moveaxis(part, 0, axis)) for x in stacks)]


CONTROL = {"If": _branch, "Loop": _loop, "Scan": _scan}
