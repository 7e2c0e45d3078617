"""What the labels say of each recording over time: what a detector learns, and a survey must find.

Time that no mark covers was not listened to, or is labelled as no class. It counts for nothing.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from ascgpu.data.corpus import Clip, Corpus, Mark, Span
from ascgpu.data.spans.checks import by_file, span_name, times_of
from ascgpu.data.spans.rooms import overlaps

_FOR_POINTS = 2.0  # seconds that a point label stands for, if no span has a length
_FEWEST_WINDOWS = 6  # of a lone recording, whose folds are stretches of its time
File = tuple[Path, bool]  # a recording, and whether it is in the separate test set


def calls_of(corpus: Corpus) -> list[Clip]:
    """The training spans that are no background."""
    background = corpus.settings.background_class
    return [c for c in corpus.clips if c.span and not c.held_out and c.label != background]


def usual_seconds(calls: list[Clip]) -> float:
    lengths = [end - start for start, end in map(times_of, calls) if end > start]
    return float(np.median(lengths)) if lengths else _FOR_POINTS


def overlapping_share(calls: list[Clip]) -> float:
    """Of these spans, those that overlap one of another class."""
    return sum(len(overlaps(spans)) for spans in by_file(calls)) / len(calls)


def marks_by_file(corpus: Corpus) -> dict[File, list[Mark]]:
    """Of a corpus that is not yet cut, in the order of time. A whole file is one mark."""
    reach = usual_seconds(calls_of(corpus)) / 2

    def mark(clip: Clip) -> Mark:
        start, end = times_of(clip)
        return Mark(*((start, end) if end > start else (start - reach, end + reach)), clip.label)

    usable = [
        c for c in corpus.clips if (c.span.place if c.span else c.name) not in corpus.failures
    ]
    return {(some[0].path, some[0].held_out): sorted(map(mark, some)) for some in by_file(usable)}


def _windows(spans: list[Clip], marks: list[Mark], seconds: float, quiet: str) -> Iterator[Clip]:
    file = spans[0]
    edges = np.linspace(0, file.length, max(1, round(file.length / seconds)) + 1).round(6)
    starts, ends = np.array([mark[:2] for mark in marks]).T
    span_ends = np.array([times_of(span)[1] for span in spans])
    for start, end in pairwise(edges.tolist()):
        shared = np.minimum(ends, end) - np.maximum(starts, start)
        if not len(held := np.flatnonzero(shared > 0)):
            continue
        times = {quiet: 0.0}
        for place in held:
            if (label := marks[place].label) != quiet:
                times[label] = times.get(label, 0.0) + shared[place]
        own, label = tuple(marks[place] for place in held), max(times, key=times.__getitem__)
        yield replace(
            spans[(span_ends > start).argmax()],  # for its group, fold and tags
            name=span_name(file.name, start, end),
            label=label,
            start=start,
            end=end,
            span=Span(f"{file.name} from {start:g} s", is_background=label == quiet, marks=own),
        )


def in_windows(corpus: Corpus, seconds: float) -> Corpus:
    """An opened corpus as its whole recordings, in windows of about this length.

    Each has its marks, and as its label the class that sounds longest in it.
    """
    marks, background = marks_by_file(corpus), corpus.settings.background_class
    files = [spans for spans in by_file(corpus.clips) if spans[0].length]
    if len(training := [spans[0] for spans in files if not spans[0].held_out]) == 1:
        seconds = min(seconds, training[0].length / _FEWEST_WINDOWS)
    clips = [
        window
        for spans in files
        for window in _windows(spans, marks[spans[0].path, spans[0].held_out], seconds, background)
    ]
    return replace(corpus, clips=clips, uncut=corpus.clips)
