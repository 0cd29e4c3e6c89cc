"""Tests a backend. docs/writing-a-backend.md shows the use."""

from hotshoe.testing.graphs import Weight, reference, run_operator

__all__ = ["Weight", "reference", "run_operator"]
