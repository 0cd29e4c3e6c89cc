"""A layered (Sugiyama-style) graph layout, from the top down.

All the edges that leave one box share a vertical line, the trunk, until each turns to its user.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

WIDTH, HEIGHT = 150, 36
_GAP, _TRUNK_WIDTH, _PITCH, _MARGIN = 16, 10, 58, 24
# A box that is far from the centre is pulled back, or a deep model would drift to one side.
_SLACK, _PULL = 160, 0.25
_TRUNK_WEIGHT = 2

Point = tuple[int, int]


class Layout(NamedTuple):
    corners: Sequence[Point]
    """The top left of each box."""
    wires: Sequence[str]
    """For each box, an SVG path to all its users."""
    size: Point


class _Item(NamedTuple):
    wanted: float
    box: int
    is_trunk: bool


def _rows(sources: Sequence[Sequence[int]]) -> list[int]:
    """Puts each box just above its first user, so that a mask or a cache is near its layer."""
    rows: list[int] = []
    for own in sources:
        rows.append(max((rows[source] + 1 for source in own), default=0))
    first_use: dict[int, int] = {}
    for box in reversed(range(len(sources))):
        rows[box] = first_use.get(box, rows[box] + 1) - 1
        for source in sources[box]:
            first_use[source] = min(first_use.get(source, rows[box]), rows[box])
    return rows


def _spread(items: Sequence[_Item]) -> list[int]:
    """Places a row's centres as near to those wanted as fits (pool adjacent violators)."""
    offsets, end = [], 0.0
    groups: list[tuple[float, float, int]] = []
    for item in items:
        width, weight = (_TRUNK_WIDTH, _TRUNK_WEIGHT) if item.is_trunk else (WIDTH + _GAP, 1.0)
        offsets.append(end + width / 2)
        end += width
        start, count = item.wanted - offsets[-1], 1
        while groups and groups[-1][0] > start:
            other, other_weight, other_count = groups.pop()
            start = (start * weight + other * other_weight) / (weight + other_weight)
            weight, count = weight + other_weight, count + other_count
        groups.append((start, weight, count))
    starts = (start for start, _, count in groups for _ in range(count))
    return [round(start + offset) for start, offset in zip(starts, offsets, strict=True)]


def _centres(sources: Sequence[Sequence[int]], rows: Sequence[int]) -> list[list[int]]:
    """Gives each box's centre, followed by its trunk's in each row above its last user."""
    in_row, last_use = defaultdict(list), [*rows]
    for box, own in enumerate(sources):
        in_row[rows[box]].append(box)
        for source in own:
            last_use[source] = max(last_use[source], rows[box])
    centres: list[list[int]] = [[] for _ in sources]
    items: list[_Item] = []
    for row in range(max(rows) + 1):
        items = [_Item(centres[i.box][-1], i.box, True) for i in items if last_use[i.box] > row]
        for box in in_row[row]:
            near = [source for source in sources[box] if rows[source] == row - 1] or sources[box]
            x = fmean([centres[source][-1] for source in near] or [0])
            items.append(_Item(x - _PULL * (x - min(max(x, -_SLACK), _SLACK)), box, False))
        items.sort()
        for item, centre in zip(items, _spread(items), strict=True):
            centres[item.box].append(centre)
    return centres


def _bend(start: int, end: int, row: int) -> str:
    """Draws a curve across the gap above a row."""
    bottom = _MARGIN + row * _PITCH
    middle = bottom - (_PITCH - HEIGHT) // 2
    return f"V{bottom - _PITCH + HEIGHT}C{start} {middle} {end} {middle} {end} {bottom}"


def lay_out(sources: Sequence[Sequence[int]]) -> Layout:
    """Places the boxes. For each box, `sources` lists the earlier ones that feed it."""
    if not sources:
        return Layout([], [], (WIDTH, HEIGHT))
    rows = _rows(sources)
    centres = _centres(sources, rows)
    shift = _MARGIN + WIDTH // 2 - min(map(min, centres))
    centres = [[x + shift for x in own] for own in centres]
    wires = []
    for row, own in zip(rows, centres, strict=True):
        bends = (_bend(a, b, r) for r, (a, b) in enumerate(pairwise(own), row + 1) if a != b)
        top, bottom = (_MARGIN + (row + i) * _PITCH + HEIGHT for i in (0, len(own) - 1))
        wires.append(f"M{own[0]} {top}{''.join(bends)}V{bottom}" if len(own) > 1 else "")
    for box, row in enumerate(rows):
        for source in sources[box]:
            x, y = centres[source][row - 1 - rows[source]], _MARGIN + (row - 1) * _PITCH + HEIGHT
            wires[source] += f"M{x} {y}{_bend(x, centres[box][0], row)}"
    corners = [
        (x[0] - WIDTH // 2, _MARGIN + r * _PITCH) for x, r in zip(centres, rows, strict=True)
    ]
    width = max(map(max, centres)) + WIDTH // 2 + _MARGIN
    return Layout(corners, wires, (width, 2 * _MARGIN + max(rows) * _PITCH + HEIGHT))
