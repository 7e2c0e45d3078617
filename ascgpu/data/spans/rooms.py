"""Spans for a system that gives a clip one label: apart from each other, with room around them."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from ascgpu.data.corpus import Clip
from ascgpu.data.spans.checks import span_in, times_of

# Edges that are drawn by hand may overlap by so many seconds, and this share of the shorter span.
_SLIP, _SLIP_SHARE = 0.05, 0.2


def overlaps(spans: list[Clip]) -> dict[int, list[Clip]]:
    """Of a file's spans in order: by the place of each that overlaps others, those in order."""
    others: dict[int, list[Clip]] = defaultdict(list)
    sounding: dict[int, Clip] = {}
    for place, span in enumerate(spans):
        sounding = {n: s for n, s in sounding.items() if times_of(s)[1] > span.start}
        for number, earlier in sounding.items():
            slip = min(_SLIP, _SLIP_SHARE * min(earlier.seconds, span.seconds))
            if earlier.label != span.label and times_of(earlier)[1] - span.start >= slip:
                others[number].append(span)
                others[place].append(earlier)
        sounding[place] = span
    return others


def _alone(spans: list[Clip], background: str) -> Iterator[Clip]:
    """The parts of the spans in which no other class sounds."""
    others = overlaps(spans)
    for place, span in enumerate(spans):
        obstacles = [times_of(s) for s in others.get(place, ()) if s.label != background]
        if not obstacles:
            yield span
            continue
        (reached, end), unpadded = times_of(span), replace(span_in(span), padding=None)
        for first, last in [*obstacles, (end, end)]:
            if first - reached >= _SLIP:
                yield replace(span, start=reached, end=first, span=unpadded)
            reached = max(reached, last)


def with_room(written: list[Clip], background: str) -> Iterator[Clip]:
    """A file's spans without their overlaps, each with the time around it that is free."""
    spans = [*_alone(written, background)]
    obstacles = [span for span in written if span.label != background]
    in_order = sorted({id(s): s for s in spans + obstacles}.values(), key=times_of)
    is_obstacle, rooms = {*map(id, obstacles)}, {id(s): [0.0, math.inf] for s in in_order}
    for side, sweep in enumerate((in_order, sorted(in_order, key=lambda s: -times_of(s)[1]))):
        nearest: list[Clip] = []  # the last obstacle, and the last with another label than that
        for span in sweep:
            if other := next((s for s in nearest if s.label != span.label), None):
                rooms[id(span)][side] = times_of(other)[1 - side]
            if id(span) in is_obstacle:
                nearest = [span, other] if other else [span]
    for span in spans:
        (start, end), (earliest, latest) = times_of(span), rooms[id(span)]
        room = min(earliest, start), max(latest, end)
        yield replace(span, span=replace(span_in(span), room=room))
