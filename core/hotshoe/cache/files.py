"""A model's files: mapped, and named by their content without hashing them at every load."""

from __future__ import annotations

import os
import stat
import time

import xxhash

from hotshoe.cache.store import Cache, Key
from hotshoe.digest import digest
from hotshoe.errors import ModelError
from hotshoe.native.memory import allocate, drop_pages, map_file

NO_GROUP = bytes(16)

_CHUNK = 8 << 20


def memo_key(path: str) -> Key:
    return Key(NO_GROUP, "file", digest(os.path.realpath(path)))


def _stamp(status: os.stat_result) -> list[int]:
    # A program can set the modification time back, but not the change time.
    return [status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _has_settled(status: os.stat_result) -> bool:
    """Whether another write would get a later time. File systems' clocks move in ticks."""
    counts_seconds = status.st_ctime_ns % 10**9 == 0
    return time.time_ns() - status.st_ctime_ns > (3 * 10**9 if counts_seconds else 2 * 10**7)


def _no_file(path: str, status: os.stat_result) -> str:
    if not stat.S_ISDIR(status.st_mode):
        return "it is a device or a pipe, not a file"
    from glob import glob

    patterns = (f"{level}*.{kind}" for level in ("", "*/") for kind in ("onnx", "pte", "hsb"))
    found = [name for pattern in patterns for name in sorted(glob(pattern, root_dir=path))]
    cure = (
        f"; give a model in it, such as {found[0]!r}" if found else ", with no .onnx or .pte file"
    )
    return f"it is a folder{cure}"


class MappedFile:
    """It stays readable when its path is deleted or replaced."""

    def __init__(self, path: str, cache: Cache) -> None:
        self.path = path
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                status = os.fstat(descriptor)
                if not stat.S_ISREG(status.st_mode):
                    raise ModelError(f"cannot read {path!r}: {_no_file(path, status)}")
                size = status.st_size
                self._block = map_file(descriptor, size, populate=False) if size else allocate(0)
            finally:
                os.close(descriptor)
        except OSError as error:
            raise ModelError(f"cannot read {path!r}: {error.strerror}") from None
        self.data = self._block.view
        self._stamp = _stamp(status)
        self.digest = self._remembered_digest(cache, has_settled=_has_settled(status))

    def _remembered_digest(self, cache: Cache, *, has_settled: bool) -> bytes:
        key = memo_key(self.path)
        memo = cache.read_json(key) or {}
        if memo.get("stamp") == self._stamp:
            return bytes.fromhex(memo["digests"][0])
        current = self._hash()
        # Earlier contents are listed too, so that clearing this path clears their entries.
        digests = list(dict.fromkeys([current.hex(), *memo.get("digests", ())]))[:64]
        stamp = self._stamp if has_settled else None
        cache.write_json(key, {"stamp": stamp, "digests": digests})
        return current

    def _hash(self) -> bytes:
        hasher = xxhash.xxh3_128()
        for start in range(0, len(self.data), _CHUNK):
            hasher.update(self.data[start : start + _CHUNK])
            self.release_memory()
        return hasher.digest()

    def release_memory(self) -> None:
        if len(self.data):
            drop_pages(self._block)

    def check_unchanged(self) -> None:
        """A file that is written in place changes under its mapping."""
        try:
            status = os.stat(self.path)
        except OSError:
            return
        stamp = _stamp(status)
        if stamp == self._stamp or stamp[:2] != self._stamp[:2]:
            return
        if status.st_size != len(self.data) or self._hash() != self.digest:
            raise ModelError(f"{self.path!r} has changed since it was loaded; load it again")
        self._stamp = stamp
