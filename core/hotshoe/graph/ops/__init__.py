"""The operator set. Each operator has one definition: shape rule, cost and NumPy reference."""

from hotshoe.graph.ops import elementwise, movement, network, quantized, recurrent, reduction  # noqa: F401
from hotshoe.graph.ops.definition import OPERATORS, Operator, ShapeError

__all__ = ["OPERATORS", "Operator", "ShapeError"]
