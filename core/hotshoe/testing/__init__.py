"""Tests a backend. docs/writing-a-backend.md shows the use."""

from hotshoe.testing.check import CheckReport, check_plugin
from hotshoe.testing.graphs import Weight, reference, run_operator

__all__ = ["CheckReport", "Weight", "check_plugin", "reference", "run_operator"]
