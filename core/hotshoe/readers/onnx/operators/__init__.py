"""How each ONNX operator is written in Hotshoe's operators."""

from hotshoe.readers.onnx.operators import (  # noqa: F401
    attention,
    bits,
    control,
    elementwise,
    grids,
    integers,
    losses,
    matrices,
    movement,
    normalization,
    quantization,
    recurrent,
    reduction,
    resize,
    signals,
    windows,
)
from hotshoe.readers.onnx.operators.call import CONVERTERS

__all__ = ["CONVERTERS"]
