"""An asset is a folder, and a cache entry is bytes: a length, an index in JSON, then the files."""

from __future__ import annotations

import json
from pathlib import Path

_LENGTH_BYTES = 8


def pack(folder: Path) -> bytes:
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    files = {str(path.relative_to(folder)): path.read_bytes() for path in paths}
    index = json.dumps({name: len(data) for name, data in files.items()}).encode()
    return b"".join([len(index).to_bytes(_LENGTH_BYTES, "little"), index, *files.values()])


def unpack(archive: memoryview, folder: Path) -> None:
    start = _LENGTH_BYTES + int.from_bytes(archive[:_LENGTH_BYTES], "little")
    for name, size in json.loads(bytes(archive[_LENGTH_BYTES:start])).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(archive[start : start + size])
        start += size
