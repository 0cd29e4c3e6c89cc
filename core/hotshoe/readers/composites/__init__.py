"""Operators that the ONNX and .pte readers share, composed of the graph's primitives."""
