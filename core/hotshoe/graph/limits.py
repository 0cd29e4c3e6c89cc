"""Limits on a model's size and memory. docs/security.md lists them."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING

from hotshoe.cgroups import usable_memory
from hotshoe.errors import UnsupportedError
from hotshoe.graph.sizes import hint

if TYPE_CHECKING:
    from hotshoe.graph import Graph, Node

MOST_NODES = 200_000
_MOST_ITERATIONS = 4096
"""The most iterations of a loop, or of anything else that a reader unrolls."""
LARGEST_TENSOR = 8 << 30
"""The most bytes in a computed tensor."""


def check_steps(count: int) -> None:
    if count > _MOST_ITERATIONS:
        raise UnsupportedError(f"more than {_MOST_ITERATIONS:,} steps")


def _bytes(node: Node) -> int:
    return prod(map(hint, node.shape)) * int(node.dtype.itemsize)


def _peak_bytes(graph: Graph) -> int:
    """Finds the peak memory by liveness analysis. A reshape counts, since some backends copy."""
    alive = set(graph.outputs)
    now = peak = sum(map(_bytes, alive))
    grown = {}
    for node in reversed(graph.nodes):
        for x in node.inputs:
            if x.constant and x.constant.has_grown:
                grown[x.constant.key] = _bytes(x)
            elif x.op not in ("constant", "input") and x not in alive:
                alive.add(x)
                now += _bytes(x)
        peak = max(peak, now)
        now -= _bytes(node) if node in alive else 0
    return peak + sum(grown.values())


def check_memory(graph: Graph) -> None:
    """Refuses a graph that cannot fit: Linux would grant the memory, then kill the process."""
    room = usable_memory()
    for node in graph.nodes:
        # The comparison leaves a guard, so that a call with larger sizes comes back here.
        if prod(node.shape) * node.dtype.itemsize > LARGEST_TENSOR:
            raise UnsupportedError(
                f"{node.name!r} has shape {node.shape}, which needs more memory than the limit of "
                f"{LARGEST_TENSOR >> 30} GiB for one tensor"
            )
    if (peak := _peak_bytes(graph)) > room:
        raise UnsupportedError(
            f"the model needs {peak >> 20:,} MiB of memory at once for inputs of this size, and "
            f"the limit on this machine is {room >> 20:,} MiB"
        )
