"""Finds values that float16 cannot hold, as far as the graph shows them before it runs."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from hotshoe_qnn.limits import LARGEST, LARGEST_DIVISOR, SMALLEST_NORMAL

if TYPE_CHECKING:
    from hotshoe.graph import Constant, Node

ATTENTIONS = ("attention", "masked_attention")

_MOVES = frozenset(("reshape", "expand", "transpose", "slice", "concat", "pad"))
# A huge or a whole number that goes into one of these may well come out as one.
_CARRIERS = _MOVES | {"add", "sub", "mul", "neg", "abs", "min", "max", "where"}
# This keeps the search short on a long chain of residual sums. Checks at run time cover the rest.
_MOST_ANCESTORS = 32
_MOST_REMEMBERED = 4096
# The operands from this position on are added to a result, where a tiny one does no harm.
_FIRST_ADDEND = {"matmul": 2, "conv": 2, "conv_transpose": 2, "layer_norm": 2}

_magnitudes: dict[bytes, tuple[float, float]] = {}


def _magnitude(constant: Constant) -> tuple[float, float]:
    """Gives the smallest and the largest absolute value, cached as each new shape asks again."""
    found = _magnitudes.get(constant.key)
    if found is None:
        sizes = np.abs(constant.array(), dtype=np.float64)
        if len(_magnitudes) >= _MOST_REMEMBERED:
            _magnitudes.clear()
        found = float(sizes.min(initial=np.inf)), float(sizes.max(initial=0))
        _magnitudes[constant.key] = found
    return found


def _ancestors(node: Node) -> list[Node]:
    """Lists the node, and the nearest nodes whose values are carried into it."""
    found = [node]
    for each in found:
        if each.op in _CARRIERS and len(found) < _MOST_ANCESTORS:
            found += [x for x in each.inputs if x not in found and x.dtype.kind == "f"]
    return found


def _is_huge(node: Node) -> bool:
    return node.constant is not None and not _magnitude(node.constant)[1] <= LARGEST


def _is_made_of_integers(node: Node) -> bool:
    """Whether the node holds cast integers, such as positions. float16 is exact only to 2048."""
    origins = [x for x in _ancestors(node) if x.op not in _CARRIERS and not x.constant]
    return bool(origins) and all(x.op == "cast" and x.inputs[0].dtype.kind in "ib" for x in origins)


def _numbers(node: Node) -> list[float]:
    """Lists the attributes that HTP gets as float16. A bound beyond its range has no effect."""
    low, high = node.attrs.get("bounds", (0, 0))
    factors = [node.attrs[key] for key in ("alpha", "scale") if key in node.attrs]
    return [max(low, -LARGEST), min(high, LARGEST), *factors]


def hazard(node: Node) -> str | None:
    # The host brings an attention's mask into range.
    operands = node.inputs[:3] if node.op in ATTENTIONS else node.inputs
    if any(map(_is_huge, operands)):
        return "a constant is outside float16's range"
    if any(_is_huge(x) for operand in operands for x in _ancestors(operand)):
        return "an operand is made from a constant outside float16's range"
    for x in operands[: _FIRST_ADDEND.get(node.op)]:
        if x.constant and 0 < _magnitude(x.constant)[1] < SMALLEST_NORMAL:
            return "a constant is too small for float16"
    if any(x and not SMALLEST_NORMAL <= abs(x) <= LARGEST for x in _numbers(node)):
        return "an attribute is outside float16's range"
    if node.op == "div" and (divisor := node.inputs[1].constant):
        smallest, largest = _magnitude(divisor)
        if smallest < SMALLEST_NORMAL or largest > LARGEST_DIVISOR:
            return "its divisor's reciprocal is outside float16's range"
    if node.op in _CARRIERS and _is_made_of_integers(node):
        return "it works on integers, which float16 would round"
    return None
