"""Labelled spans of recordings: which are usable, and what lies between them."""

import math
from collections.abc import Iterator
from dataclasses import replace

from ascgpu.core.errors import UserError, listing
from ascgpu.data.corpus import Clip, Corpus, DataSettings, Span, clean
from ascgpu.data.links import members_by_key

_TOUCHING = 0.0015  # seconds by which rounding makes neighbours overlap
NO_LABEL, _ONLY_CLASS = "has no label", "call"
SKIP_ADVICE = "Fix or remove them, or go on without them with data.on_error=skip."


def span_name(file: str, start: float, end: float) -> str:
    return f"{file}#t={round(start, 6):.10g},{round(end, 6):.10g}"


def times_of(clip: Clip) -> tuple[float, float]:
    return clip.start, math.inf if clip.end is None else clip.end


def labelled_times(clip: Clip) -> tuple[float, float]:
    """The time that a clip stands for, which may be less or more than it holds."""
    return (clip.span and clip.span.labelled) or times_of(clip)


def span_in(clip: Clip) -> Span:
    assert clip.span
    return clip.span


def by_file(clips: list[Clip]) -> list[list[Clip]]:
    """Each file's clips. A file that is in the separate test set too comes twice."""
    files = members_by_key((clip.path, clip.held_out) for clip in clips)
    return [[clips[index] for index in members] for members in files]


def _merged(spans: list[Clip]) -> list[Clip]:
    """Of spans in order. Those of one label that overlap, or are listed again, become one."""
    merged: list[Clip] = []
    latest: dict[tuple[object, ...], int] = {}
    for span in spans:
        key, (start, end) = (span.label, span.tests), times_of(span)
        first, last = times_of(merged[latest[key]]) if key in latest else (-1.0, -1.0)
        if start < last - _TOUCHING or start == first:
            merged[latest[key]] = replace(merged[latest[key]], end=max(last, end))
        else:
            latest[key] = len(merged)
            merged.append(span)
    return merged


def _gaps(spans: list[Clip], label: str) -> Iterator[Clip]:
    """The stretches that none of a file's spans, in order, covers. The last has no end."""
    reached = 0.0
    for start, end in [*map(times_of, spans), (math.inf, math.inf)]:
        if start > reached:
            gap = Span(f"{spans[0].name} from {reached:g} s", is_background=True)
            yield replace(spans[0], label=label, start=reached, end=start, span=gap)
        reached = max(reached, end)


def _of_file(written: list[Clip], settings: DataSettings) -> tuple[list[Clip], dict[str, str]]:
    """A file's usable spans, and what is wrong with the others."""
    if whole := [clip for clip in written if not clip.span]:
        raise UserError(
            f"{whole[0].name} is listed both whole and in spans. Keep one or the other."
        )
    written, background = sorted(written, key=times_of), settings.background_class
    faults = {span.place: span.fault for span in map(span_in, written) if span.fault}
    ignored = {"", *(label.casefold() for label in settings.ignore)} - {background.casefold()}
    usable = _merged(
        [s for s in written if not span_in(s).fault and s.label.casefold() not in ignored]
    )
    usable = [
        replace(s, span=replace(span_in(s), is_background=s.label == background)) for s in usable
    ]
    # Where a line's times cannot be read, any stretch of the file may hold its sound.
    is_unreadable = any(span_in(s).fault and s.end == 0 for s in written)
    is_cut = any(span_in(s).padding for s in written)  # by a run, which listed its background too
    is_unheard = settings.labelled == "some" or any(span.is_picked for span in written)
    if not (is_unreadable or is_cut or is_unheard):
        usable += _gaps(written, background)
    return sorted(usable, key=times_of), faults


def _with_one_class_named(corpus: Corpus, settings: DataSettings) -> Corpus:
    """Those who mark one species seldom type its name. Beside other classes, a blank is a fault."""
    no_class = {
        clean(name).casefold() for name in ("", settings.background_class, *settings.ignore)
    }
    blank = {id(clip) for clip in corpus.clips if clip.span and clip.span.fault == NO_LABEL}
    if not blank or any(clip.label.casefold() not in no_class for clip in corpus.clips):
        return corpus
    clips = [
        replace(c, label=_ONLY_CLASS, span=Span(span_in(c).place)) if id(c) in blank else c
        for c in corpus.clips
    ]
    note = f"The spans have no text, so they are one class, named {_ONLY_CLASS}."
    return replace(corpus, clips=clips, notes=(*corpus.notes, note))


def settled(corpus: Corpus, settings: DataSettings) -> Corpus:
    """With its spans checked, and with the background between them."""
    corpus = _with_one_class_named(corpus, settings)
    written = [clip for clip in corpus.clips if clip.span]
    if not written and not corpus.failures:
        if settings.background and not any(clip.held_out for clip in corpus.clips):
            raise UserError(
                "data.background needs labelled spans: data=spans, or a table with the columns "
                "start and end."
            )
        return corpus
    clips, failures, notes = [], dict(corpus.failures), list(corpus.notes)
    for of_file in by_file(corpus.clips):
        spans, faults = (
            _of_file(of_file, settings) if any(c.span for c in of_file) else (of_file, {})
        )
        clips += spans
        failures |= faults
    if failures and settings.on_error == "stop":
        lines = "".join(f"\n  {place} {fault}" for place, fault in [*failures.items()][:50])
        raise UserError(f"{len(failures)} span(s) cannot be used:{lines}\n{SKIP_ADVICE}")
    if left_out := sorted(
        {c.label for c in written if not span_in(c).fault} - {c.label for c in clips} - {""}
    ):
        notes.append(f"No span with these labels was used (see data.ignore): {listing(left_out)}.")
    return replace(corpus, clips=clips, notes=tuple(notes), failures=failures)
