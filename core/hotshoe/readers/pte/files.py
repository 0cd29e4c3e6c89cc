"""Finds the bytes of weights and delegates in a .pte file and the .ptd files beside it."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from functools import cached_property
from math import prod

import numpy as np

from hotshoe.errors import ModelError, UnsupportedError
from hotshoe.graph import Constant
from hotshoe.readers.pte import schema
from hotshoe.readers.pte.flatbuffer import item, part
from hotshoe.signature import OWN_DATA_FILE, DType

_PROGRAM_HEADER, _DATA_HEADER = struct.Struct("<4sIQQ"), struct.Struct("<4sIQQQQ")


def _segments(data: memoryview, base: int, listed: Sequence[schema.Segment]) -> list[memoryview]:
    return [
        part(data, base + segment.offset, segment.size, f"segment {index}")
        if segment.size
        else data[:0]
        for index, segment in enumerate(listed)
    ]


def _newer(what: str) -> UnsupportedError:
    return UnsupportedError(f"{what} is in a format that this version cannot read; upgrade Hotshoe")


class ProgramFile:
    def __init__(self, data: memoryview) -> None:
        if bytes(data[4:8]) != b"ET12":
            raise _newer(f"the ExecuTorch program ({bytes(data[4:8]).decode()}, not ET12)")
        size, base = len(data), 0
        if bytes(data[8:12]) == b"eh00":
            header = part(data, 8, _PROGRAM_HEADER.size, "its header")
            _, _, size, base = _PROGRAM_HEADER.unpack(header)
        self.program = schema.Program.decode(part(data, 0, size, "its program"))
        if self.program.version:
            raise _newer(f"the ExecuTorch program (version {self.program.version})")
        self._segments = _segments(data, base, self.program.segments)
        self.named = {n.key: self._segment(n.segment) for n in self.program.named}

    def _segment(self, index: int) -> memoryview:
        segment: memoryview = item(self._segments, index, "segment")
        return segment

    def _subsegment(self, listed: schema.Subsegments, index: int, size: int) -> memoryview:
        offset = item(listed.offsets, index, "buffer")
        return part(self._segment(listed.segment), offset, size, f"buffer {index}")

    def constant(self, index: int, size: int) -> memoryview:
        listed = self.program.constants
        if listed and listed.offsets:
            return self._subsegment(listed, index, size)
        inline = item(self.program.constant_buffers, index, "buffer").data
        return part(inline, 0, size, f"buffer {index}")

    def initial_state(self, segment: int, index: int, size: int) -> memoryview:
        listed = item(self.program.initial_states, segment, "segment of states")
        return self._subsegment(listed, index, size)

    def blob(self, reference: schema.BlobReference | None) -> memoryview:
        if reference is None:
            raise ModelError("it is damaged: a delegate has no data")
        if reference.is_segment:
            return self._segment(reference.index)
        inline: schema.Bytes = item(self.program.inline_blobs, reference.index, "delegate data")
        return inline.data


_Entries = dict[str, tuple[memoryview, schema.Layout | None]]


def _entries(data: memoryview) -> _Entries:
    if bytes(data[4:12]) != b"FT01FH01":
        raise ModelError("it is not an ExecuTorch data file")
    base = _DATA_HEADER.unpack(part(data, 8, _DATA_HEADER.size, "its header"))[4]
    file = schema.DataFile.decode(data)
    segments = _segments(data, base, file.segments)
    return {n.key: (item(segments, n.segment, "segment"), n.layout) for n in file.named}


class Weights:
    """Looks up a model's named data, and makes constants that are views of its files."""

    def __init__(
        self, file: ProgramFile, external: Mapping[str, memoryview], origin: bytes
    ) -> None:
        self.file, self._external, self._origin = file, external, origin

    def _read(self, name: str) -> _Entries:
        try:
            return _entries(self._external[name])
        except ModelError as error:
            described = repr(name) if name else "the model's .ptd file"
            raise ModelError(f"cannot read {described}: {error}") from None

    @cached_property
    def _own(self) -> _Entries:
        return self._read(OWN_DATA_FILE) if OWN_DATA_FILE in self._external else {}

    @cached_property
    def _others(self) -> dict[str, _Entries]:
        return {name: self._read(name) for name in self._external if name != OWN_DATA_FILE}

    def named(self, key: str, size: int, shape: tuple[int, ...] | None = None) -> memoryview:
        """Searches the program, then the .ptd file with the model's name, then the others."""
        if key in self.file.named:
            return part(self.file.named[key], 0, size, f"weight {key!r}")
        found = (
            {"": self._own[key]}
            if key in self._own
            else {name: entries[key] for name, entries in self._others.items() if key in entries}
        )
        if not found:
            raise ModelError(f"weight {key!r} is in none of the .ptd files beside the model")
        (data, layout), *rest = found.values()
        if any(other != data for other, _ in rest):
            raise ModelError(
                f"weight {key!r} differs between {' and '.join(map(repr, found))}; give the right "
                "file the model's own name, with .ptd for .pte"
            )
        if len(data) != size or (layout and shape is not None and layout.sizes != shape):
            raise ModelError(f"weight {key!r} in the .ptd file does not have the model's shape")
        return data

    def constant(
        self, data: memoryview, dtype: DType, shape: tuple[int, ...], place: object
    ) -> Constant:
        """Makes a constant. `place` identifies it among the model's weights."""
        array = np.frombuffer(part(data, 0, prod(shape) * dtype.itemsize, "a weight"), dtype)
        return Constant.of(array.reshape(shape), (self._origin, place))
