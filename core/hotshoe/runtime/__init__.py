"""Runs plans: finds or compiles them, feeds them weights, and lends them to callers."""
