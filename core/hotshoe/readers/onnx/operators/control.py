"""Branches and loops. A branch is chosen, and a loop unrolled, when the model is read."""

from __future__ import annotations

import math
from collections.abc import Sequence

from hotshoe.errors import UnsupportedError
from hotshoe.graph import Node, build, constant
from hotshoe.graph.limits import check_steps
from hotshoe.graph.ops.definition import I64, require
from hotshoe.readers.composites.movement import stack, unstack
from hotshoe.readers.onnx.operators.call import Call, converts


@converts("If")
def _branch(call: Call) -> Sequence[Node]:
    call.ignore("then_branch", "else_branch")
    return call.run("then_branch" if call.number(0) else "else_branch")


def _columns(rows: Sequence[Sequence[Node]], count: int) -> list[Sequence[Node]]:
    if count and not rows:
        raise UnsupportedError("no iterations, which leaves the shape of an output unknown")
    return list(zip(*rows, strict=True))


@converts("Loop")
def _loop(call: Call) -> list[Node]:
    call.ignore("body")
    most = call.number(0) if call.optional(0) else math.inf
    keep_going, carried = call.optional(1), call.inputs(2)
    rows: list[Sequence[Node]] = []
    while len(rows) < most and (not keep_going or call.known(keep_going).item()):
        check_steps(len(rows) + 1)
        condition, *results = call.run("body", constant(len(rows), I64), constant(True), *carried)
        keep_going, carried = keep_going and condition, results[: len(carried)]
        rows.append(results[len(carried) :])
    columns = _columns(rows, call.output_count - len(carried))
    return [*carried, *(stack(column, 0) for column in columns)]


def _axes_and_strides(call: Call, kind: str, count: int) -> list[tuple[int, int]]:
    """Gives the axis of each scanned input or output, and the stride along it: 1 or -1."""
    axes, backward = (
        call.integers(f"scan_{kind}_{name}", [0] * count) for name in ("axes", "directions")
    )
    return [(axis, -1 if back else 1) for axis, back in zip(axes, backward, strict=True)]


@converts("Scan")
def _scan(call: Call) -> list[Node]:
    require(call.opset >= 9, "its inputs are those of opset 8")
    call.ignore("body")
    given, count = call.inputs(), call.integer("num_scan_inputs")
    require(0 < count <= len(given), "it scans {} of {} inputs", count, len(given))
    carried, rows = given[:-count], []
    scanned = zip(given[-count:], _axes_and_strides(call, "input", count), strict=True)
    sequences = [unstack(x, build.axis_of(axis, x.rank))[::stride] for x, (axis, stride) in scanned]
    for elements in zip(*sequences, strict=True):
        results = call.run("body", *carried, *elements)
        carried = results[: len(carried)]
        rows.append(results[len(carried) :])
    columns = _columns(rows, call.output_count - len(carried))
    collected = zip(columns, _axes_and_strides(call, "output", len(columns)), strict=True)
    return [*carried, *(stack(column[::stride], axis) for column, (axis, stride) in collected)]
