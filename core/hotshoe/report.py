"""The report that says which backend runs each node, and why."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from hotshoe.plugins.selection import Skipped

_MOST_PARTITIONS_PRINTED = 24


class PartitionSummary(NamedTuple):
    """A run of nodes on one backend."""

    backend: str
    nodes: tuple[str, ...]
    flops: int


class Declined(NamedTuple):
    node: str
    backend: str
    reason: str


class Report(NamedTuple):
    partitions: Sequence[PartitionSummary]
    declined: Sequence[Declined]
    skipped: Sequence[Skipped]
    ignored_options: Mapping[str, Sequence[str]]
    """The keys that were given for backends that are not installed or not chosen."""
    devices: Mapping[str, str]
    from_cache: bool
    """It is true if nothing had to be compiled or packed."""

    @property
    def flops(self) -> dict[str, int]:
        """Estimated FLOPs by backend, for the backends in use."""
        totals: dict[str, int] = defaultdict(int)
        for partition in self.partitions:
            totals[partition.backend] += partition.flops
        return dict(totals)

    def __str__(self) -> str:
        total = sum(self.flops.values()) or 1
        backends = [
            (name, self.devices[name], si(flops), f"{flops / total:.2%}")
            for name, flops in sorted(self.flops.items(), key=lambda item: -item[1])
        ]
        partitions = [
            (str(number), p.backend, str(len(p.nodes)), si(p.flops), p.nodes[0])
            for number, p in enumerate(self.partitions[:_MOST_PARTITIONS_PRINTED], 1)
        ]
        if hidden := len(self.partitions) - len(partitions):
            partitions.append(("...", "", "", "", f"{hidden} more"))
        ignored = [(name, ", ".join(map(str, keys))) for name, keys in self.ignored_options.items()]
        sections = (
            table(("Backend", "Device", "FLOPs", "Share"), backends),
            table(("Partition", "Backend", "Nodes", "FLOPs", "First node"), partitions),
            table(("Declined by", "Nodes", "Reason", "First node"), _by_reason(self.declined)),
            table(("Skipped", "Reason"), self.skipped),
            table(("Options ignored for", "Keys"), ignored),
            "The plan came from the cache." if self.from_cache else "The plan was compiled.",
        )
        return "\n\n".join(filter(None, sections))


def _by_reason(declined: Iterable[Declined]) -> list[tuple[str, ...]]:
    groups = defaultdict(list)
    for node, backend, reason in declined:
        groups[backend, reason].append(node)
    return [(backend, str(len(nodes)), why, nodes[0]) for (backend, why), nodes in groups.items()]


def describe_declined(declined: Iterable[Declined]) -> str:
    phrases = []
    for backend, count, reason, first in _by_reason(declined):
        others = "" if count == "1" else f" and {int(count) - 1} more"
        phrases.append(f"{backend} declines {first!r}{others} ({reason})")
    return "; ".join(phrases)


def si(number: float) -> str:
    for prefix in ("", " k", " M", " G"):
        if number < 999.5:
            return f"{number:.3g}{prefix}"
        number /= 1000
    return f"{number:.3g} T"


def duration(seconds: float) -> str:
    for unit in ("s", "ms"):
        if seconds >= 0.9995:
            return f"{seconds:.{3 if seconds < 999 else 6}g} {unit}"
        seconds *= 1000
    return f"{seconds:.3g} us"


def printable(text: str) -> str:
    """Escapes terminal control codes, which a name from a model may hold."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Formats aligned columns, or gives an empty string if there are no rows."""
    cells = [headings, *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    return "\n".join(lines) if rows else ""
