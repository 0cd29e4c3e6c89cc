"""Tells from a file's status whether a remembered digest of its content still holds.

Git's index does the same. A stamp is never part of a key: a stale one only costs hashing again.
"""

import os
import time


def stamp_of(status: os.stat_result) -> list[int]:
    # A program can set the modification time back, but not the change time.
    return [status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def has_settled(status: os.stat_result) -> bool:
    """Tells whether another write would get a later time. File systems' clocks move in ticks."""
    counts_seconds = status.st_ctime_ns % 10**9 == 0
    return time.time_ns() - status.st_ctime_ns > (3 * 10**9 if counts_seconds else 2 * 10**7)
