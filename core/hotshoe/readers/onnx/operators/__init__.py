"""How each ONNX operator is written in Hotshoe's operators."""

from hotshoe.readers.onnx.operators import (  # noqa: F401
    elementwise,
    matrices,
    movement,
    normalization,
    reduction,
    resize,
    windows,
)
from hotshoe.readers.onnx.operators.call import CONVERTERS

__all__ = ["CONVERTERS"]
