"""Decodes FlatBuffers into plain objects, and checks every offset on the way.

The flatbuffers library trusts its input: a damaged offset there reads other bytes, or never ends.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

from hotshoe.errors import ModelError

# Tables may share their parts, so a small file could otherwise describe a huge tree.
_MOST_READ_PER_BYTE = 4


class _Decoder:
    def __init__(self, data: memoryview) -> None:
        self.data, self._allowance = data, _MOST_READ_PER_BYTE * len(data)

    def take(self, start: int, size: int) -> memoryview:
        self._allowance -= size
        if start < 0 or start + size > len(self.data):
            raise ModelError("it is cut short or damaged: an offset points outside it")
        if self._allowance < 0:
            raise ModelError("it is damaged: its tables refer to the same bytes again and again")
        return self.data[start : start + size]

    def number(self, code: str, position: int) -> Any:
        return struct.unpack(code, self.take(position, struct.calcsize(code)))[0]

    def follow(self, position: int) -> int:
        return position + int(self.number("<I", position))

    def vector(self, position: int, item_size: int) -> tuple[int, memoryview]:
        start = self.follow(position) + 4
        return start, self.take(start, self.number("<I", start - 4) * item_size)

    def table(self, kind: type[Table], position: int) -> Any:
        start = self.follow(position)
        layout = start - self.number("<i", start)
        count = min(max(self.number("<H", layout) - 4, 0) // 2, kind.slot_count)
        if layout + 4 + 2 * count > len(self.data):
            raise ModelError("it is cut short or damaged: an offset points outside it")
        offsets = struct.unpack_from(f"<{count}H", self.data, layout + 4)
        places = [offset and start + offset for offset in offsets] + [0] * (kind.slot_count - count)
        result = kind()
        for name, slot, field in kind.fields:
            own = places[slot : slot + field.slots]
            setattr(result, name, field.read(self, *own) if all(own) else field.default)
        return result


class _Field(NamedTuple):
    read: Callable[..., Any]
    default: Any
    slots: int = 1


class Table:
    """A subclass lists all the fields of its table in order, with the functions below."""

    fields: ClassVar[list[tuple[str, int, _Field]]]
    slot_count: ClassVar[int]

    def __init_subclass__(cls) -> None:
        declared = [item for item in vars(cls).items() if isinstance(item[1], _Field)]
        if declared or not hasattr(cls, "fields"):
            cls.fields, cls.slot_count = [], 0
        for name, field in declared:
            cls.fields.append((name, cls.slot_count, field))
            cls.slot_count += field.slots

    @classmethod
    def decode(cls, data: memoryview) -> Self:
        result: Self = _Decoder(data).table(cls, 0)
        return result


def number(code: str) -> Any:
    """Declares a scalar field. `code` is a format character of the struct module."""
    default = struct.unpack("<" + code, bytes(struct.calcsize("<" + code)))[0]
    return _Field(lambda decoder, place: decoder.number("<" + code, place), default)


def numbers(code: str) -> Any:
    size = struct.calcsize("<" + code)

    def read(decoder: _Decoder, place: int) -> tuple[Any, ...]:
        data = decoder.vector(place, size)[1]
        return struct.unpack(f"<{len(data) // size}{code}", data)

    return _Field(read, ())


def raw() -> Any:
    return _Field(lambda decoder, place: decoder.vector(place, 1)[1], memoryview(b""))


def text() -> Any:
    return _Field(lambda decoder, place: str(decoder.vector(place, 1)[1], "utf-8", "replace"), "")


def table(kind: type[Table]) -> Any:
    return _Field(lambda decoder, place: decoder.table(kind, place), None)


def tables(kind: type[Table]) -> Any:
    def read(decoder: _Decoder, place: int) -> list[Any]:
        start, offsets = decoder.vector(place, 4)
        return [decoder.table(kind, item) for item in range(start, start + len(offsets), 4)]

    return _Field(read, ())


def union(*kinds: type[Table]) -> Any:
    """Declares a union of tables. A kind that is missing or unknown is read as None."""

    def read(decoder: _Decoder, tag_place: int, place: int) -> Any:
        tag = decoder.number("<B", tag_place)
        return decoder.table(kinds[tag - 1], place) if 0 < tag <= len(kinds) else None

    return _Field(read, None, 2)


def unread() -> Any:
    return _Field(lambda *_: None, None)


def item(items: Any, index: int, what: str) -> Any:
    """Gives `items[index]`, and checks the index, since it comes from a file."""
    if not 0 <= index < len(items):
        raise ModelError(f"it is damaged: it refers to {what} {index}, and has {len(items)}")
    return items[index]


def part(data: memoryview, start: int, size: int, what: str) -> memoryview:
    if start + size > len(data):
        raise ModelError(
            f"it is cut short or damaged: {what} needs {size} bytes at {start}, of {len(data)}"
        )
    return data[start : start + size]
