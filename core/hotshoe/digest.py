"""Stable 128-bit names for things, the same in every process."""

import xxhash


def digest(*parts: object) -> bytes:
    """Names parts whose `repr` is complete and stable: numbers, text, bytes, and tuples of them."""
    return xxhash.xxh3_128_digest(ascii(parts).encode())
