"""Draws each runtime's speed as bars, in an SVG file."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

_COLOURS = {"jit": "#d9480f", "xnnpack": "#f2a27d"}
_PEER_COLOUR = "#9aa5b1"
_WIDTH, _LEFT, _LONGEST, _BAR, _GAP, _TOP = 760, 230, 380, 18, 16, 48


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y + 13:.0f}" {style}>{words}</text>'


def draw(path: Path, title: str, times: Mapping[str, Mapping[str, float]], peers: set[str]) -> None:
    """`times` are seconds by model and runtime. The fastest of `peers` has a speed of 1."""
    speeds = {
        model: {name: min(row[peer] for peer in peers) / seconds for name, seconds in row.items()}
        for model, row in times.items()
    }
    unit = _LONGEST / max(speed for row in speeds.values() for speed in row.values())
    parts, y = [_text(12, 10, title, 'font-weight="bold"')], _TOP
    for model, row in speeds.items():
        parts.append(_text(12, y, model, 'font-weight="bold"'))
        for name, speed in row.items():
            colour, length = _COLOURS.get(name, _PEER_COLOUR), speed * unit
            label = f"{speed:.2f} ({times[model][name] * 1e3:.3g} ms)"
            parts += [
                _text(_LEFT - 8, y, name, 'text-anchor="end"'),
                f'<rect x="{_LEFT}" y="{y}" width="{length:.0f}" height="{_BAR - 3}" '
                f'fill="{colour}"/>',
                _text(_LEFT + max(length, unit) + 6, y - 1, label),
            ]
            y += _BAR
        y += _GAP
    path.write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y}" '
        'font-family="sans-serif" font-size="13">\n'
        '<rect width="100%" height="100%" fill="white"/>\n' + "\n".join(parts) + "\n"
        f'<path d="M{_LEFT + unit:.0f} {_TOP - 6}V{y - _GAP + 3}" stroke="#333" '
        'stroke-dasharray="3"/>\n</svg>\n'
    )
