"""Random float32 numbers from Philox4x32-10, as core/native/portable/random.c draws them.

A session counts the draws of each seed, so every run of a node gives new numbers. A reference gives
the first draw alone, and so must never stand in for its node. Nor may a pass merge or repeat one.
"""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from hotshoe.graph.ops.definition import F32, Inferred, define, per_output, require
from hotshoe.graph.sizes import Shape
from hotshoe.signature import Array

RANDOM = frozenset(("random_uniform", "random_normal"))
NO_SEED = -1

_WIDTH = 64
_WORD = (1 << 32) - 1


def philox(counter: list[Any], key: tuple[int, int]) -> list[Any]:
    """Encrypts four words of 32 bits. Each is an int, or an array of uint64."""
    for index in range(10):
        low_key, high_key = key[0] + index * 0x9E3779B9, key[1] + index * 0xBB67AE85
        first, second = counter[0] * 0xD2511F53, counter[2] * 0xCD9E8D57
        words = second >> 32 ^ counter[1] ^ low_key, second, first >> 32 ^ counter[3] ^ high_key
        counter = [word & _WORD for word in (*words, first)]
    return counter


def _random(seed: int, shape: Shape) -> Inferred:
    require(all(size >= 0 for size in shape), "shape {} has a negative size", shape)
    return F32, shape


def _uniform_tiles(seed: int, count: int) -> Array:
    blocks = np.arange(-(-count // (4 * _WIDTH)) * _WIDTH, dtype=np.uint64).reshape(-1, _WIDTH)
    zeros = np.zeros_like(blocks)
    words = philox([blocks & _WORD, blocks >> 32, zeros, zeros], (seed & _WORD, seed >> 32 & _WORD))
    return np.asarray((np.concatenate(words, axis=1) >> 8) / (1 << 24))


def _uniform_reference(seed: int, shape: tuple[int, ...]) -> Array:
    return _uniform_tiles(seed, prod(shape)).ravel()[: prod(shape)].reshape(shape)


def _normal_reference(seed: int, shape: tuple[int, ...]) -> Array:
    first, second = np.split(_uniform_tiles(seed, prod(shape)), 2, axis=1)
    radii, angles = np.sqrt(-2 * np.log1p(-first)), 2 * np.pi * (second - 0.5)
    tiles = np.concatenate([radii * np.cos(angles), radii * np.sin(angles)], axis=1)
    return tiles.ravel()[: prod(shape)].reshape(shape)


# The numbers are multiples of 2^-24, from 0 up to but without 1.
define("random_uniform", _random, _uniform_reference, per_output(16), seed=NO_SEED, shape=...)
define("random_normal", _random, _normal_reference, per_output(32), seed=NO_SEED, shape=...)
