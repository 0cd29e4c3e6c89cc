"""Reads what ExecuTorch has lowered to its XNNPACK delegate back into the graph."""

from hotshoe.readers.pte.xnnpack.blob import Blob

__all__ = ["Blob"]
