"""Operators that several formats have, written once in the graph's own."""
