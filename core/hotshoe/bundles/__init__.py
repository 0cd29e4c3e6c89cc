"""Bundles: a model's plans and weights in one file."""

MAGIC = b"\x89HSB\r\n\x1a\n"
