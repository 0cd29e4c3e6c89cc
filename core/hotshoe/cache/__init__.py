"""The compile cache: plans and weights in files that all processes of one user share."""

from hotshoe.cache.store import Cache, Key

__all__ = ["Cache", "Key"]
