"""Cutting a corpus into clips of one length, as the windows of a timeline will be.

A long file or span gives several clips. A short span is widened with the sound around it, as far as
other labels leave room. So a clip's length says nothing of its class, unless labels are packed.
"""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from ascgpu.core.errors import UserError
from ascgpu.data.corpus import MOST_CLIPS, Clip, Corpus, DataSettings
from ascgpu.data.spans.checks import by_file, labelled_times, span_in, span_name, times_of
from ascgpu.data.spans.marks import usual_seconds
from ascgpu.data.spans.rooms import overlaps, with_room

_SHORTEST, _LONGEST = 0.5, 10.0  # seconds in a clip, where the spans decide
_FEWEST_BACKGROUND = 200  # clips; or as many as all other classes have, if that is more
_MOST_STRETCHES = 64
_OVERHANG = 0.1  # seconds by which a label may pass the end: decoders differ in their padding


def _padded_seconds(span: Clip) -> float:
    start, end = times_of(span)
    return end - start + sum(span_in(span).padding or ())


def _span_seconds(spans: list[Clip], settings: DataSettings) -> float:
    """What the settings say, or else the median length of the training spans."""
    if settings.clip_seconds:
        return settings.clip_seconds
    if padded := [s for s in spans if span_in(s).padding and not s.held_out]:
        return round(sorted(map(_padded_seconds, padded))[len(padded) // 2], 3)
    calls = [s for s in spans if not s.held_out and s.label != settings.background_class]
    return round(float(np.clip(usual_seconds(calls), _SHORTEST, _LONGEST)), 1)


def _clip(
    whole: Clip, start: float, end: float, labelled: tuple[float, float] | None = None
) -> Clip:
    """From `start` to `end` of a file or a span. It stands for the `labelled` time."""
    labelled = labelled or (start, end)
    span = whole.span and replace(whole.span, labelled=labelled)
    return replace(whole, name=span_name(whole.name, *labelled), start=start, end=end, span=span)


def _clip_count(file: Clip, seconds: float) -> int:
    """A remainder under half a clip joins the last one."""
    return max(1, int(file.length / seconds + 0.5 + 1e-9))


def _clips_of_file(file: Clip, seconds: float) -> Iterator[Clip]:
    if (count := _clip_count(file, seconds)) == 1:
        yield file
        return
    for start, end in pairwise([*(index * seconds for index in range(count)), file.length]):
        yield _clip(file, start, end)


def _clips_of_span(span: Clip, seconds: float) -> Iterator[Clip]:
    (start, end), (earliest, latest) = times_of(span), span_in(span).room
    if padding := span_in(span).padding:
        yield _clip(span, max(0.0, start - padding[0]), end + padding[1], (start, end))
        return
    count = max(1 + (end - start > 1.25 * seconds), int((end - start) / seconds + 1e-6))
    if end - start >= seconds:
        earliest, latest = start, end
    latest = max(earliest, min(latest, span.length))
    for first, last in pairwise(np.linspace(start, end, count + 1).tolist()):
        begin = max(earliest, min((first + last - seconds) / 2, latest - seconds))
        yield _clip(span, begin, min(begin + seconds, latest), (first, last))


def _free(stretch: Clip, taken: list[tuple[float, float]]) -> Iterator[tuple[float, float]]:
    """The parts of a stretch that are outside the times `taken`, which are in order."""
    start, end = stretch.start, min(times_of(stretch)[1], stretch.length)
    first = bisect_right(taken, start, key=lambda times: times[1])
    for begin, stop in taken[first : bisect_left(taken, end, key=lambda times: times[0])]:
        yield start, begin
        start = max(start, stop)
    yield start, end


def _background(stretches: list[Clip], events: list[Clip], seconds: float) -> Iterator[Clip]:
    """Evenly spread clips. A week of background must not outweigh the labels, or the memory."""
    taken = defaultdict(list)
    for clip in sorted(events, key=times_of):
        taken[clip.path].append(times_of(clip))
    free = [(s, *times) for s in stretches for times in _free(s, taken.get(s.path, []))]
    counts = np.array([max(0, int((end - start) / seconds + 1e-6)) for _, start, end in free], int)
    wanted = min(counts.sum(), max(_FEWEST_BACKGROUND, len(events)))
    ends = counts.cumsum()
    numbers = ((np.arange(wanted) + 0.5) * counts.sum() / max(1, wanted)).astype(int)
    # Each file gets a clip, and so a fold: false alarms are counted in all that was labelled.
    has_clip = {*taken, *(free[owner][0].path for owner in ends.searchsorted(numbers, "right"))}
    others = {s.path: ends[n] - 1 for n, (s, *_) in enumerate(free) if counts[n]}
    for number in sorted([*numbers, *(n for path, n in others.items() if path not in has_clip)]):
        stretch, start, _ = free[owner := ends.searchsorted(number, "right")]
        start += float(number - ends[owner] + counts[owner]) * seconds
        yield _clip(stretch, start, start + seconds)


def _clips_of_spans(spans: list[Clip], seconds: float, background: str) -> Iterator[Clip]:
    if not any(span_in(s).padding and abs(_padded_seconds(s) / seconds - 1) < 0.02 for s in spans):
        # A run's own clips are cut afresh if another length is asked for.
        spans = [replace(span, span=replace(span_in(span), padding=None)) for span in spans]
    events = [span for span in spans if span.label != background or span_in(span).padding]
    stretches = [span for span in spans if span.label == background and not span_in(span).padding]
    if sum(span.seconds for span in events) > seconds * MOST_CLIPS:
        raise UserError(
            f"In clips of {seconds:g} s, the spans would give more than {MOST_CLIPS} clips. Check "
            "that their times are seconds, or raise data.clip_seconds."
        )
    for held_out in False, True:  # the test set must not decide which clips train
        clips = [c for s in events if s.held_out == held_out for c in _clips_of_span(s, seconds)]
        yield from clips
        yield from _background([s for s in stretches if s.held_out == held_out], clips, seconds)


def _notes_on_spans(
    spans: list[Clip], clips: list[Clip], seconds: float, background: str
) -> Iterator[str]:
    yield (
        f"Spans were cut, or widened with the sound around them, to clips of {seconds:g} s. "
        "data.clip_seconds sets another length."
    )
    calls = [span for span in spans if span.label != background]
    if count := sum(len(overlaps(of_file)) for of_file in by_file(calls)):
        yield (
            f"{count} spans overlap another class. A clip has one label, so the time that they "
            "share was not trained on; system=detector uses it."
        )
    if len(calls) < len(spans) and not any(clip.label == background for clip in clips):
        yield f"No unlabelled stretch holds {seconds:g} s of sound, so none is background."


def within_recordings(corpus: Corpus) -> Corpus:
    """An opened corpus, with the spans that run past the end of their audio among its failures."""
    clips, failures = [], dict(corpus.failures)
    for clip in corpus.clips:
        span = clip.span
        if span and clip.length + _OVERHANG < times_of(clip)[1] < math.inf:
            failures[span.place] = (
                f"lies outside its recording: it ends at {clip.end:g} s, and the audio at "
                f"{clip.length:g} s"
            )
        else:
            clips.append(clip)
    return replace(corpus, clips=clips, failures=failures)


def cut(corpus: Corpus) -> Corpus:
    """Of an opened corpus. The clips of a recording follow each other, in the order of time."""
    settings, notes = corpus.settings, list(corpus.notes)
    clips, spans = [c for c in corpus.clips if not c.span], [c for c in corpus.clips if c.span]
    if len(clips) == len(corpus) and not settings.clip_seconds:
        return corpus
    if seconds := settings.clip_seconds:
        if (count := sum(_clip_count(file, seconds) for file in clips)) > MOST_CLIPS:
            raise UserError(
                f"data.clip_seconds={seconds:g} would give {count} clips, and the limit is "
                f"{MOST_CLIPS}. Cut longer clips."
            )
        clips = [clip for file in clips for clip in _clips_of_file(file, seconds)]
    if spans:
        seconds, background = _span_seconds(spans, settings), settings.background_class
        apart = [span for of_file in by_file(spans) for span in with_room(of_file, background)]
        clips += _clips_of_spans(apart, seconds, background)
        notes += _notes_on_spans(spans, clips, seconds, background)
    places = {(clip.path, clip.held_out): place for place, clip in enumerate(corpus.clips)}
    clips.sort(key=lambda clip: (places[clip.path, clip.held_out], clip.start))
    return replace(corpus, clips=clips, notes=tuple(notes), uncut=corpus.clips if spans else [])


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
