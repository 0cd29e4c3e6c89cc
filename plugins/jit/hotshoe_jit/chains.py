"""Elementwise operators in a row, as the `Chain` of kernels.h."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from math import inf, prod
from typing import NamedTuple

from hotshoe.graph import Node
from hotshoe_jit.strides import View
from hotshoe_jit.support import FUNCTIONS

# Each adds up to three values to a chain, which has room for 48.
MOST_NODES = 15
UNBOUNDED = (-inf, inf)

_NUMBERS = {name: number for number, name in enumerate(FUNCTIONS)}


class Chain(NamedTuple):
    words: list[int]
    """All that its code depends on."""
    scalars: list[float]
    strips: list[Node]

    @property
    def key(self) -> bytes:
        return struct.pack(f"<{len(self.words)}q", *self.words)


class Epilogue(NamedTuple):
    """What follows a layer's sums and its bias, in this order."""

    residual: Node | None
    bounds: tuple[float, float]
    chain: Chain | None
    views: Sequence[View]
    """Of the chain's strips, as matrices like the result."""
    nodes: Sequence[Node]
    """The layer, and those that are fused into it."""


def _arguments(node: Node) -> list[Node | float]:
    arguments: list[Node | float] = [
        float(x.constant.array().item()) if x.constant and prod(x.shape) == 1 else x
        for x in node.inputs
    ]
    for value in node.attrs.values():
        arguments += map(float, value if isinstance(value, tuple) else (value,))
    return arguments


def chain_of(nodes: Sequence[Node]) -> Chain:
    calls = [_arguments(node) for node in nodes]
    given = [x for arguments in calls for x in arguments if x not in nodes]
    strips = list(dict.fromkeys([x for x in given if isinstance(x, Node)]))
    scalars = [x for x in given if isinstance(x, float)]
    places = {x: index for index, x in enumerate(strips)}
    places.update((x, index) for index, x in enumerate(nodes, len(strips) + len(scalars)))
    scalar_places = iter(range(len(strips), len(strips) + len(scalars)))
    words = [len(strips), len(scalars), len(nodes)]
    for node, arguments in zip(nodes, calls, strict=True):
        words.append(_NUMBERS[node.op])
        words += [places[x] if isinstance(x, Node) else next(scalar_places) for x in arguments]
        words += [0] * (3 - len(arguments))
    return Chain(words, scalars, strips)
