"""Measures backends: for `backend="fastest"`, `hotshoe bench` and `hotshoe profile`."""
