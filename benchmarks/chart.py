"""Toolrail's leads against their goals, as an SVG. It has its own background, to suit any page."""

import math
from collections.abc import Iterator, Sequence
from xml.sax.saxutils import escape

from benchmarks.standings import Standing

_WIDTH, _MARGIN, _LEFT, _RIGHT, _TOP, _PITCH = 760, 20, 330, 736, 76, 30
_INK, _GRID, _MET, _MISSED = "#1f2328", "#d8dee4", "#54aeff", "#f0a35e"
_GOAL = f'stroke="{_INK}" stroke-width="2.5"'
_STRETCH = f'stroke="{_INK}" stroke-width="1.5" stroke-dasharray="3 2"'
_TITLE = "Toolrail's lead over the best durable peer (higher is better)"


def draw(standings: Sequence[Standing]) -> str:
    """A bar for each row that has a goal. Toolrail must have had a peer."""
    shown = [each for each in standings if each.row.goals]
    most = math.ceil(max(max(each.lead, *each.goal_leads) for each in shown))
    bottom = _TOP + _PITCH * len(shown)
    height, scale = bottom + 34, (_RIGHT - _LEFT) / most
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" role="img" '
        f'viewBox="0 0 {_WIDTH} {height}" font-family="sans-serif" font-size="13" fill="{_INK}">',
        f"<title>{_TITLE}</title>",
        f'<rect width="{_WIDTH}" height="{height}" rx="8" fill="#fff"/>',
        _text(_MARGIN, 26, _TITLE, 'font-size="15" font-weight="bold"'),
        *_legend(54),
    ]
    for times in range(0, most + 1, math.ceil(most / 12)):
        x = _LEFT + times * scale
        parts.append(_upright(x, _TOP, bottom, f'stroke="{_GRID}"'))
        parts.append(_text(x, bottom + 14, f"{times}x", 'text-anchor="middle"'))
    for place, standing in enumerate(shown):
        parts += _lead(standing, _TOP + _PITCH * (place + 0.5), scale)
    return "\n".join([*parts, "</svg>\n"])


def _lead(standing: Standing, y: float, scale: float) -> Iterator[str]:
    yield _text(_MARGIN, y, f"{standing.row.workload}: {standing.row.label}")
    yield _text(_LEFT - 10, y, standing.lead_text, 'text-anchor="end" font-weight="bold"')
    yield _bar(_LEFT, y, standing.lead * scale, _MET if standing.goals_met else _MISSED)
    for goal, style in zip(standing.goal_leads, (_GOAL, _STRETCH), strict=True):
        yield _upright(_LEFT + goal * scale, y - 11, y + 11, style)


def _legend(y: float) -> Iterator[str]:
    for x, name, colour in ((_MARGIN, "Goal met", _MET), (120, "Goal not met", _MISSED)):
        yield _bar(x, y, 16, colour)
        yield _text(x + 22, y, name)
    for x, name, style in ((250, "Goal", _GOAL), (315, "Stretch", _STRETCH)):
        yield _upright(x, y - 9, y + 9, style)
        yield _text(x + 8, y, name)


def _bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x}" y="{y - 8:g}" width="{width:.1f}" height="16" fill="{colour}"/>'


def _upright(x: float, top: float, bottom: float, style: str) -> str:
    return f'<path d="M{x:.1f} {top:g}V{bottom:g}" {style}/>'


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y + 4.5:g}" {style}>{escape(words)}</text>'
