"""Ways around graphs that HTP's compiler (QNN 2.51) accepts, and then crashes on or gets wrong."""

from __future__ import annotations

from collections.abc import Sequence

from hotshoe_qnn.builder import Builder
from hotshoe_qnn.description import Shape
from hotshoe_qnn.limits import LARGEST


def fusion_barrier(b: Builder, value: str) -> str:
    """Passes a value through a clamp that keeps the compiler from fusing across it.

    The compiler fuses a broadcasting operator with a sum or a layer norm as if the shapes were
    equal, and a pad with an average pool as if the padding did not count.
    """
    return b.add("Clip", value, b.number(-LARGEST), b.number(LARGEST))


def _without_second_axis(shape: Shape) -> Shape:
    batch, _, *rest = (1,) * (4 - len(shape)) + shape
    return (batch, *rest)


def broadcast(b: Builder, op: str, operands: Sequence[tuple[str, Shape]], shape: Shape) -> str:
    """Adds an elementwise operator, or Expand, over values of different shapes."""
    # In a batch of images that are one pixel high, a product takes the first image's factors.
    is_flat = len(shape) == 4 and shape[0] > 1 and shape[1] == 1
    values = [b.reshape(x, _without_second_axis(own)) if is_flat else x for x, own in operands]
    if op == "Expand":
        values.append(b.integers(_without_second_axis(shape) if is_flat else shape or (1,)))
    result = fusion_barrier(b, b.add(op, *values))
    return b.reshape(result, shape) if is_flat else result
