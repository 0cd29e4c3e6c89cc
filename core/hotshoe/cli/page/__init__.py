"""The page of `hotshoe explain --html`: one file, which loads nothing else."""

from __future__ import annotations

import base64
import hashlib
import html
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from string import Template

from hotshoe.cli.page.drawing import Box, Drawing
from hotshoe.cli.page.layout import HEIGHT, WIDTH, Layout, lay_out
from hotshoe.plugins.discovery import PORTABLE
from hotshoe.report import Report, printable, si

_FOLDER = Path(__file__).parent
_COLOURS = 6
"""The number of backend colours in style.css, not counting the fallback's."""
_LONGEST_TITLE, _LONGEST_MINOR = 19, 24

_Reasons = Sequence[tuple[str, str]]


def _text(value: object) -> str:
    """Escapes a name or a reason, which may come from a model, for HTML."""
    return html.escape(printable(str(value)))


def _cut(text: str, most: int) -> str:
    text = printable(text)
    return _text(text if len(text) <= most else f"{text[: most - 1]}…")


def _box(box: Box, corner: tuple[int, int], colour: str, reasons: _Reasons) -> str:
    facts = [
        ("Name", box.name),
        *([("Runs on", box.backend)] if box.backend else []),
        *((f"{backend} declines", reason) for backend, reason in box.declines),
        *box.facts,
    ]
    facts = [(printable(key), printable(value)) for key, value in facts]
    keys = [colour, *(f"r{reasons.index(decline)}" for decline in box.declines)]
    data = {"title": printable(box.title), "facts": facts, "sources": box.sources}
    tip = "\n".join(_text(f"{key}: {value}") for key, value in facts[: 2 + len(box.declines)])
    mark = (
        f'<circle cx="{WIDTH - 2}" cy="2" r="7"/><text class="mark" x="{WIDTH - 2}" y="6">!</text>'
    )
    return (
        f'<g class="box {" ".join(keys)}" transform="translate{corner}" '
        f'data-node="{html.escape(json.dumps(data))}"><title>{tip}</title>'
        f'<rect width="{WIDTH}" height="{HEIGHT}" rx="{5 if box.backend else HEIGHT // 2}"/>'
        f'<text x="{WIDTH // 2}" y="15">{_cut(box.title, _LONGEST_TITLE)}</text>'
        f'<text class="minor" x="{WIDTH // 2}" y="29">{_cut(box.subtitle, _LONGEST_MINOR)}</text>'
        f"{mark if box.declines else ''}</g>"
    )


def _overview(boxes: Sequence[Box], layout: Layout, colours: Mapping[str, str]) -> Iterator[str]:
    """Draws the minimap: a stripe for each backend, with a mark at the height of each node."""
    for stripe, (backend, colour) in enumerate(colours.items()):
        placed = zip(boxes, layout.corners, strict=True)
        heights = sorted({y for box, (_, y) in placed if box.backend == backend})
        marks = "".join(f"M{stripe}.1 {y}h.8v{HEIGHT}h-.8z" for y in heights)
        yield f'<path class="{colour}" d="{marks}"/>'


def _button(key: str, colour: str, heading: str, count: str, detail: str) -> str:
    return (
        f'<button class="{colour}" data-key="{key}"><b>{_text(heading)}</b>'
        f"<span>{_text(count)}</span><small>{_text(detail)}</small></button>"
    )


def _section(heading: str, items: Iterable[str]) -> str:
    body = "\n".join(items)
    return f"<h2>{heading}</h2>\n{body}\n" if body else ""


def _notes(notes: Iterable[tuple[str, str]]) -> list[str]:
    return [f"<p><b>{_text(name)}</b> {_text(note)}</p>" for name, note in notes]


def _summary(report: Report, colours: Mapping[str, str], reasons: _Reasons) -> str:
    total, backends = sum(report.flops.values()) or 1, []
    for name, colour in colours.items():
        own, flops = (
            [len(p.nodes) for p in report.partitions if p.backend == name],
            report.flops[name],
        )
        detail = f"{_count(sum(own), 'node')} in {_count(len(own), 'partition')}, {si(flops)} FLOPs"
        share = f"{flops / total:.2%}"
        backends.append(
            _button(colour, colour, name, share, f"{detail}, on {report.devices[name]}")
        )
    counts = Counter((backend, reason) for _, backend, reason in report.declined)
    declines = (
        _button(f"r{number}", "", backend, _count(counts[backend, reason], "node"), reason)
        for number, (backend, reason) in enumerate(reasons)
    )
    ignored = ((name, ", ".join(keys)) for name, keys in report.ignored_options.items())
    return (
        _section("Backends", backends)
        + _section("Declined by", declines)
        + _section("Skipped", _notes(report.skipped))
        + _section("Options ignored", _notes(ignored))
    )


def _count(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'s' * (number != 1)}"


def _source_hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def render(title: str, report: Report, drawing: Drawing) -> str:
    boxes, layout = drawing.boxes, lay_out([box.sources for box in drawing.boxes])
    used = sorted(report.flops, key=lambda name: -report.flops[name])
    colours = {
        name: "fallback" if name == PORTABLE else f"b{number % _COLOURS}"
        for number, name in enumerate(used)
    }
    reasons = [reason for reason, _ in Counter(d for b in boxes for d in b.declines).most_common()]
    frame, style, script = (
        (_FOLDER / name).read_text("utf-8") for name in ("page.html", "style.css", "script.js")
    )
    return Template(frame).substitute(
        title=_text(title),
        caption=_text(drawing.caption),
        summary=_summary(report, colours, reasons),
        width=layout.size[0],
        height=layout.size[1],
        wires="\n".join(f'<path d="{wire}"/>' for wire in layout.wires),
        boxes="\n".join(
            _box(box, corner, colours.get(box.backend, "end"), reasons)
            for box, corner in zip(boxes, layout.corners, strict=True)
        ),
        stripes=len(colours) or 1,
        overview="\n".join(_overview(boxes, layout, colours)),
        style=style,
        style_hash=_source_hash(style),
        script=script,
        script_hash=_source_hash(script),
    )
