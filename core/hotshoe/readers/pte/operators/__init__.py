"""How each of ExecuTorch's operators is written in Hotshoe's."""

from hotshoe.readers.pte.operators import (  # noqa: F401
    attention,
    elementwise,
    indexing,
    layers,
    movement,
    quantized,
    reduction,
    scalars,
    selection,
)
from hotshoe.readers.pte.operators.call import CONVERTERS, Converter

__all__ = ["CONVERTERS", "Converter"]
