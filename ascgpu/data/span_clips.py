"""How spans become clips: all of one length, as the windows of a timeline will be.

A long span gives several clips. A short one is widened with the sound around it, as far as other
labels leave room. So a clip's length says nothing of its class, unless labels are tightly packed.
"""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from ascgpu.audio.cutting import Excerpt
from ascgpu.core.errors import UserError
from ascgpu.data.corpus import MOST_CLIPS, Clip
from ascgpu.data.settings import DataSettings
from ascgpu.data.spans import by_file, labelled_times, span_in, times_of

_SHORTEST, _LONGEST, _FOR_POINTS = 0.5, 10.0, 2.0  # seconds in a clip, where the spans decide
_FEWEST_BACKGROUND = 200  # clips; or as many as all other classes have, if that is more
_MOST_STRETCHES = 64

Cut = tuple[Clip, Excerpt]  # a span, narrowed to the part that one clip stands for, and its audio


def _padded_seconds(span: Clip) -> float:
    start, end = times_of(span)
    return end - start + sum(span_in(span).padding or ())


def clip_seconds(spans: list[Clip], settings: DataSettings) -> float:
    """What the settings say, or else the median length of the training spans."""
    if settings.clip_seconds:
        return settings.clip_seconds
    if padded := [s for s in spans if span_in(s).padding and not s.held_out]:
        return round(sorted(map(_padded_seconds, padded))[len(padded) // 2], 3)
    events = [s for s in spans if not s.held_out and s.label != settings.background]
    lengths = [end - start for start, end in map(times_of, events) if end > start]
    usual = np.clip(np.median(lengths), _SHORTEST, _LONGEST) if lengths else _FOR_POINTS
    return round(float(usual), 1)


def _cuts_of(span: Clip, seconds: float) -> Iterator[Cut]:
    (start, end), (earliest, latest) = times_of(span), span_in(span).room
    if padding := span_in(span).padding:
        first = max(0.0, start - padding[0])
        yield span, Excerpt(first, end + padding[1], first, end)
        return
    count = max(1 + (end - start > 1.25 * seconds), int((end - start) / seconds + 1e-6))
    if end - start >= seconds:
        earliest, latest = start, end
    for first, last in pairwise(np.linspace(start, end, count + 1).tolist()):
        begin = max(earliest, min((first + last - seconds) / 2, latest - seconds))
        excerpt = Excerpt(begin, min(begin + seconds, latest), earliest, end)
        yield replace(span, start=first, end=last), excerpt


def _free(stretch: Clip, taken: list[Excerpt], length: float) -> Iterator[tuple[float, float]]:
    """The parts of a stretch that are in none of the excerpts, which are in order."""
    start, end = times_of(stretch)
    end = length if math.isinf(end) else end
    first = bisect_right(taken, start, key=lambda excerpt: excerpt.end)
    for excerpt in taken[first : bisect_left(taken, end, key=lambda excerpt: excerpt.start)]:
        yield start, excerpt.start
        start = max(start, excerpt.end)
    yield start, end


def _background(
    stretches: list[Clip], cuts: list[Cut], lengths: dict[object, float], seconds: float
) -> Iterator[Cut]:
    """Evenly spread clips. A week of background must not outweigh the labels, or the memory."""
    taken = defaultdict(list)
    for span, excerpt in sorted(cuts, key=lambda cut: cut[1].start):
        taken[span.path].append(excerpt)
    free = [(s, *times) for s in stretches for times in _free(s, taken[s.path], lengths[s.path])]
    counts = np.array([max(0, int((end - start) / seconds + 1e-6)) for _, start, end in free], int)
    wanted = min(counts.sum(), max(_FEWEST_BACKGROUND, len(cuts)))
    ends = counts.cumsum()
    for number in ((np.arange(wanted) + 0.5) * counts.sum() / max(1, wanted)).astype(int).tolist():
        stretch, start, _ = free[owner := ends.searchsorted(number, "right")]
        start += float(number - ends[owner] + counts[owner]) * seconds
        needed = None if span_in(stretch).is_unlabelled else times_of(stretch)[1]
        clip = replace(stretch, start=start, end=start + seconds)
        yield clip, Excerpt(start, start + seconds, start, needed)


def cuts_by_file(
    spans: list[Clip], lengths: np.ndarray, seconds: float, background: str | None
) -> list[list[Cut]]:
    """`lengths` [spans] are those of their files, as headers claim them: they only plan."""
    if not any(span_in(s).padding and abs(_padded_seconds(s) / seconds - 1) < 0.02 for s in spans):
        # A run's own clips are cut afresh if another length is asked for.
        spans = [replace(span, span=replace(span_in(span), padding=None)) for span in spans]
    events = [span for span in spans if span.label != background or span_in(span).padding]
    is_event = {*map(id, events)}
    if sum(end - start for start, end in map(times_of, events)) > seconds * MOST_CLIPS:
        raise UserError(
            f"In clips of {seconds:g} s, the spans would give more than {MOST_CLIPS} clips. Check "
            "that their times are seconds, or raise data.clip_seconds."
        )
    length_of: dict[object, float] = dict(
        zip((s.path for s in spans), lengths.tolist(), strict=True)
    )
    cuts: list[Cut] = []
    for held_out in False, True:  # the test set must not decide which clips train
        labelled = [cut for s in events if s.held_out == held_out for cut in _cuts_of(s, seconds)]
        stretches = [s for s in spans if id(s) not in is_event and s.held_out == held_out]
        cuts += [*labelled, *_background(stretches, labelled, length_of, seconds)]
    cuts.sort(key=lambda cut: (cut[0].held_out, cut[0].name, cut[1].start))
    excerpts = {id(span): excerpt for span, excerpt in cuts}
    return [[(s, excerpts[id(s)]) for s in file] for file in by_file([span for span, _ in cuts])]


def _stretch_numbers(clips: list[Clip], count: int) -> np.ndarray:
    """[clips]: about `count` stretches with equally many clips, which share no audio.

    A span is divided only if it is longer than a stretch.
    """
    labels, labelled = np.array([c.label for c in clips]), np.array([*map(labelled_times, clips)])
    opens_span = (labels[1:] != labels[:-1]) | (labelled[1:, 0] > labelled[:-1, 1] + 1e-4)
    spans = np.append(0, opens_span.cumsum())
    starts, ends = np.array([*map(times_of, clips)]).T
    may_part = opens_span | (np.bincount(spans)[spans[1:]] > len(clips) / count)
    may_part &= starts[1:] >= np.maximum.accumulate(ends)[:-1] - 1e-4
    firsts = np.maximum.accumulate(np.arange(len(clips)) * np.append(True, may_part))
    return firsts * count // len(clips)


def in_stretches(clips: list[Clip], folds: int) -> list[Clip]:
    """The clips of a single recording, in order, with stretches of time as their groups."""
    labels, count = np.array([clip.label for clip in clips]), folds
    while True:  # shorter stretches, until each class is in two and so can be tested
        numbers = _stretch_numbers(clips, count)
        is_spread = all(np.ptp(numbers[labels == label]) for label in np.unique(labels))
        if is_spread or 2 * count > min(_MOST_STRETCHES, len(clips) / 2):
            break
        count *= 2
    firsts = numbers.searchsorted(numbers).tolist()
    return [
        replace(clip, part=first, group=f"{clip.path.name} from {clips[first].start:.1f} s")
        for clip, first in zip(clips, firsts, strict=True)
    ]
