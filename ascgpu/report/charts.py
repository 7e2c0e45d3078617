"""The few charts that results need, as SVG.

Text stays text, so any script shows in the reader's own fonts, and a page takes milliseconds.
Most are narrow enough for a phone. A wider one shrinks a little on a page, and then scrolls.
"""

import math
import textwrap
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import date
from html import escape

BLUE, ORANGE, GREY, INK = "#2f6fb0", "#d9822b", "#9aa3ad", "#1d2733"
_SERIES = BLUE, GREY, ORANGE, "#3f9b6d"
_LETTER = 6.9  # pixels, for a narrow letter at the font size used
_LONGEST = 60  # letters of a name; a tip has all
_NARROW, _NAMES = 420, 150  # pixels of a chart, and the most of them for names beside it

Bar = tuple[float, float, float] | float | None  # a value, perhaps with an interval's ends


def _shown(text: object, most: int = _LONGEST) -> str:
    clean = "".join(c if c.isprintable() else " " for c in str(text))
    return clean if len(clean) <= most else f"{clean[: most // 2]}…{clean[1 - most // 2 :]}"


def _width(*texts: object) -> float:
    def one(text: str) -> float:
        return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)

    return _LETTER * max((one(_shown(text)) for text in texts), default=0)


def _text(
    x: float, y: float, text: object, anchor: str = "start", extra: str = "", most: int = _LONGEST
) -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    shown, whole = _shown(text, most), _shown(text, 300)
    tip = f"<title>{escape(whole)}</title>" if shown != whole else ""
    return f"<text {place} {extra}>{escape(shown)}{tip}</text>"


def _beside_or_above(
    names: Sequence[str], row: float, top: float = 0
) -> tuple[float, list[float], list[str]]:
    """Rows with names: where their bars start, the top of each and their end, and the names."""
    left = max([12, *(width for name in names if (width := 20 + _width(name)) <= _NAMES)])
    tops, texts = [], []
    for name in names:
        if 20 + _width(name) > _NAMES:  # it gets a line of its own
            top += 16
            texts.append(_text(8, top - 2, name))
        else:
            texts.append(_text(left - 8, top + row / 2 + 4, name, "end"))
        tops.append(top)
        top += row
    return left, [*tops, top], texts


def _box(
    x: float, y: float, w: float, h: float, colour: str, opacity: float = 1, tip: str = ""
) -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" width="{w:.1f}" height="{h:.1f}"'
    title = f"<title>{escape(_shown(tip, 200))}</title>" if tip else ""
    return f'<rect {place} fill="{colour}" fill-opacity="{opacity:.2f}">{title}</rect>'


def _line(points: Sequence[tuple[float, float]], colour: str, width: float = 1) -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


def _svg(title: str, width: float, height: float, parts: list[str]) -> str:
    """The parts are drawn below the title, which may have several lines."""
    letters = int((max(width, 300) - 16) / 6.5)
    lines = [
        (part, 400 if n else 600)
        for n, line in enumerate(title.split("\n"))
        for part in textwrap.wrap(_shown(line, 300), letters)
    ]
    top, width = (
        14 + 17 * len(lines),
        max(width, 16 + 6.5 * max((len(p) for p, _ in lines), default=0)),
    )
    heading = "".join(
        f'<text x="8" y="{19 + 17 * n}" font-weight="{weight}">{escape(line)}</text>'
        for n, (line, weight) in enumerate(lines)
    )
    wide, high = round(width), round(height + top)
    size = f'width="{wide}" height="{high}" viewBox="0 0 {wide} {high}" style="--wide: {wide}px"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img" font-size="12" fill="{INK}" '
        f'font-family="system-ui, sans-serif">{_box(0, 0, wide, high, "#fff")}{heading}'
        f'<g transform="translate(0 {top})">{"".join(parts)}</g></svg>\n'
    )


def _ticks(low: float, high: float) -> list[float]:
    """Round numbers that enclose the range."""
    rough = (high - low or 1) / 5
    unit = 10 ** math.floor(math.log10(rough))
    step = next(unit * m for m in (1, 2, 5, 10) if unit * m >= rough)
    first = math.floor(low / step)
    return [n * step for n in range(first, max(first + 1, math.ceil(high / step - 1e-9)) + 1)]


def bars(
    title: str, names: Sequence[str], series: Mapping[str, Sequence[Bar]], digits: int = 1
) -> str:
    """Horizontal bars, one of each series for each name."""
    spans = {
        k: [(b,) * 3 if isinstance(b, int | float) else b for b in some]
        for k, some in series.items()
    }
    values = [0, *(value for some in spans.values() for bar in some if bar for value in bar)]
    thick, key, top, keys = 14 if len(series) == 1 else 11, 8.0, 0, []
    for label, colour in zip(series, _SERIES if len(series) > 1 else (), strict=False):
        if not top or key + _width(label) > _NARROW:
            key, top = 8, top + 20
        keys += [_box(key, top - 18, 10, 10, colour), _text(key + 14, top - 9, label)]
        key += 30 + _width(label)
    left, (*tops, bottom), texts = _beside_or_above(names, thick * len(series) + 6, top)
    ticks, wide = _ticks(min(values), max(values)), _NARROW - 48 - left

    def x(value: float) -> float:
        return left + wide * (value - ticks[0]) / (ticks[-1] - ticks[0])

    parts = [_line([(x(t), top), (x(t), bottom)], "#e2e6ea") for t in ticks]
    parts += [_text(x(t), bottom + 14, f"{t:g}", "middle") for t in ticks]
    parts += keys + texts
    for place, (some, colour) in enumerate(zip(spans.values(), _SERIES, strict=False)):
        for n, bar in enumerate(some):
            if bar:
                y = tops[n] + 3 + thick * place
                parts.append(
                    _box(min(x(0), x(bar[0])), y, abs(x(bar[0]) - x(0)), thick - 1, colour, 0.8)
                )
                parts.append(_line([(x(end), y + thick / 2) for end in bar[1:]], INK, 1.5))
                figure = f"{bar[0]:.{digits}f}"
                parts.append(
                    _text(x(max(0, *bar)) + 5, y + thick - 3, figure, extra='font-size="11"')
                )
    return _svg(title, _NARROW, bottom + 24, parts)


def confusion(title: str, classes: Sequence[str], counts: Sequence[Sequence[int]]) -> str:
    """Rows are true classes, columns predicted ones; the shade is the share of the row."""
    most, digits = 24, len(str(max(map(max, counts))))  # letters of a name, and of a count
    left = 14 + _width(*(_shown(name, most) for name in classes))
    cell = max(17, min(44, int(_NARROW - 12 - left) // len(classes)), 6 + 6 * digits)
    side, parts = cell * len(classes), []
    parts.append(_box(left, 0, side, side, "#f3f5f7"))
    for i, (name, row) in enumerate(zip(classes, counts, strict=True)):
        middle = cell * (i + 0.5) + 4
        parts.append(_text(left - 6, middle, name, "end", most=most))
        turn = f'transform="translate({left + middle:.1f} {side + 6}) rotate(-90)"'
        parts.append(_text(0, 0, name, "end", turn, most))
        for j, count in enumerate(row):
            if count:
                share, tip = count / sum(row), f"{name} as {classes[j]}: {count}"
                colour = BLUE if i == j else ORANGE
                parts.append(
                    _box(
                        left + cell * j,
                        cell * i,
                        cell - 1,
                        cell - 1,
                        colour,
                        0.15 + 0.85 * share,
                        tip,
                    )
                )
                ink = (
                    f'font-size="10" fill="{"#fff" if share > 0.6 else INK}" pointer-events="none"'
                )
                parts.append(_text(left + cell * (j + 0.5), middle - 1, count, "middle", ink))
    return _svg(title, left + side + 12, side + left, parts)


def panels(
    title: str,
    curves: Mapping[str, Sequence[Sequence[float | None]]],
    first_x: int,
    marks: Mapping[str, Sequence[int]] | None = None,
) -> str:
    """A small plot for each name, with a line for each fold and perhaps a marked x on each."""
    across = min(len(curves), 2 if len(curves) <= 16 else 4)
    wide, high, parts = 188, 104, []
    for n, (name, lines) in enumerate(curves.items()):
        left, top = 54 + wide * (n % across), 20 + high * (n // across)
        parts += [_text(left - 44, top - 6, name, most=26), _box(left, top, 124, 62, "#f3f5f7")]
        if not (values := [value for line in lines for value in line if value is not None]):
            continue
        low, span, steps = min(values), max(values) - min(values), max(map(len, lines)) - 1
        small = 'font-size="10" fill="#5b6673"'
        for value, y in ((low + span, top + 8), (low, top + 62)):
            parts.append(
                _text(
                    left - 4,
                    y,
                    f"{value:.0f}" if abs(value) >= 1e3 else f"{value:.3g}",
                    "end",
                    small,
                )
            )
        parts += [
            _text(left + x, top + 74, first_x + s, "middle", small)
            for x, s in ((4, 0), (120, steps))
        ]
        for fold, line in enumerate(lines):
            points = {
                first_x + step: (
                    left + 4 + 116 * step / (steps or 1),
                    top + 58 - 54 * (value - low) / (span or 1),
                )
                for step, value in enumerate(line)
                if value is not None
            }
            parts.append(_line(list(points.values()), BLUE))
            if marks and (mark := points.get(marks[name][fold])):
                parts.append(
                    f'<circle cx="{mark[0]:.1f}" cy="{mark[1]:.1f}" r="3" fill="{ORANGE}"/>'
                )
    return _svg(title, wide * across + 8, high * math.ceil(len(curves) / across), parts)


def shares(title: str, sizes: Mapping[str, Sequence[int]]) -> str:
    """For each name, one bar divided in proportion to its sizes."""
    left, tops, parts = _beside_or_above([*sizes], 20)
    for top, pieces in zip(tops, sizes.values(), strict=False):
        x = left
        for place, size in enumerate(sorted(pieces, reverse=True)):
            wide, shade = (_NARROW - 12 - left) * size / sum(pieces), 0.9 - 0.35 * (place % 2)
            parts.append(_box(x, top + 2, max(wide - 1, 0.5), 16, BLUE, shade, f"{size} frames"))
            x += wide
    return _svg(title, _NARROW, tops[-1] + 6, parts)


def lanes(
    title: str,
    names: Sequence[str],
    flags: Sequence[str],
    spans: Sequence[tuple[str, float, float, float]],
) -> str:
    """Spans of (name or flag, start, end, strength) along a time axis."""
    lane_names, length = [*names, *flags], max(span[2] for span in spans)
    unit, per = (
        ("hours", 3600) if length > 18000 else ("minutes", 60) if length > 300 else ("seconds", 1)
    )
    left, bottom, scale = 20 + _width(*lane_names), 22 * len(lane_names), 860 / length
    parts = []
    for n, name in enumerate(lane_names):
        parts += [_text(left - 8, 22 * n + 14, name, "end"), _box(left, 22 * n, 860, 20, "#f3f5f7")]
    for name, start, end, strength in spans:
        colour, y = GREY if name in flags else BLUE, 22 * lane_names.index(name)
        parts.append(
            _box(left + scale * start, y, max(0.5, scale * (end - start)), 20, colour, strength)
        )
    ticks = [tick for tick in _ticks(0, length / per) if tick * per <= length]
    parts += [
        _text(left + scale * per * tick, bottom + 13, f"{tick:g}", "middle") for tick in ticks
    ]
    return _svg(
        title, left + 880, bottom + 38, [*parts, _text(left + 430, bottom + 30, unit, "middle")]
    )


def calendar(title: str, hours: Sequence[tuple[str, int, float, float]]) -> str:
    """Days against hours, from the day, the hour, the seconds of a class, and those recorded.

    Days are ISO dates in order. Those without recordings are empty rows, up to a month of them.
    """
    rows: dict[str, int] = {}
    for day, *_ in hours:
        before = next(reversed(rows), day)
        apart = (date.fromisoformat(day) - date.fromisoformat(before)).days
        rows[day] = rows.get(before, 0) + min(apart, 31)
    most, count = max(seconds / recorded for *_, seconds, recorded in hours), rows[day] + 1
    left, wide, high, small = 72, 11, max(2, min(14, 420 // count)), 'font-size="10"'
    parts, free = [], 0
    for day, row in rows.items():
        if high * row >= free:
            parts.append(_text(left - 6, high * (row + 0.5) + 3, day, "end", small))
            free = high * row + 13
    strokes = defaultdict(list)  # by shade: a path takes a tenth of the bytes of its boxes
    for day, hour, seconds, recorded in hours:
        shade = round(0.3 + 0.7 * seconds / recorded / most, 1) if seconds else 0
        strokes[shade].append(f"M{hour} {rows[day]}h.9")
    place = f"translate({left} {high / 2}) scale({wide} {high})"
    parts += [
        f'<path transform="{place}" stroke="{BLUE if shade else GREY}" stroke-width=".92" '
        f'stroke-opacity="{shade or 0.25}" d="{"".join(some)}"/>'
        for shade, some in strokes.items()
    ]
    bottom = high * count + 11
    parts += [_text(left + wide * h, bottom, f"{h} h", "middle", small) for h in range(0, 25, 6)]
    heading = f"{_shown(title, 44)}\ndarkest: {100 * most:.3g}% of the time" if most else title
    return _svg(heading, left + 24 * wide + 14, bottom + 6, parts)
