"""What to read of each listed file, and which clips and failures the pieces then are."""

from dataclasses import dataclass, replace

import numpy as np

from ascgpu.audio.batches import Piece, Request
from ascgpu.audio.cutting import Every, Excerpts, Whole
from ascgpu.core.errors import Silent, UserError
from ascgpu.data import span_clips
from ascgpu.data.corpus import MOST_CLIPS, Clip
from ascgpu.data.settings import DataSettings
from ascgpu.data.spans import span_name, times_of
from ascgpu.data.survey import Survey


@dataclass(frozen=True)
class Requests:
    """One for each file, so that it is read once however many spans it has."""

    requests: list[Request]
    listed: list[list[Clip]]  # for each request: its file, or the span behind each excerpt
    seconds: np.ndarray  # [requests] as the headers say
    clip_count: int  # expected
    span_seconds: float | None  # in a clip that is cut from a span

    @staticmethod
    def of(surveyed: Survey, settings: DataSettings) -> "Requests":
        is_span = np.array([bool(clip.span) for clip in surveyed.clips], bool)
        files = [clip for clip in surveyed.clips if not clip.span]
        lengths, count, cutting = surveyed.seconds[~is_span], len(files), settings.clip_seconds
        if cutting:
            count = int(np.maximum(1, np.round(lengths / cutting)).sum())
            if count > MOST_CLIPS:
                raise UserError(
                    f"data.clip_seconds={cutting:g} would give {count} clips, and the limit is "
                    f"{MOST_CLIPS}. Cut longer clips."
                )
        planned = [
            (
                Request(file.origin, Every(cutting) if cutting else Whole(), file.skip),
                [file],
                length,
            )
            for file, length in zip(files, lengths.tolist(), strict=True)
        ]
        seconds = None
        if spans := [clip for clip in surveyed.clips if clip.span]:
            seconds = span_clips.clip_seconds(spans, settings)
            for cuts in span_clips.cuts_by_file(
                spans, surveyed.seconds[is_span], seconds, settings.background
            ):
                excerpts = Excerpts(tuple(excerpt for _, excerpt in cuts))
                request = Request(cuts[0][0].origin, excerpts)
                planned.append((request, [span for span, _ in cuts], cuts[-1][1].end))
                count += len(cuts)
        places = {(c.path, c.held_out): place for place, c in enumerate(surveyed.clips)}
        planned.sort(key=lambda plan: places[plan[1][0].path, plan[1][0].held_out])
        requests, listed, reaches = ([plan[n] for plan in planned] for n in range(3))
        return Requests(requests, listed, np.array(reaches), count, seconds)  # type: ignore[arg-type]

    def clip_of(self, piece: Piece) -> Clip:
        listed = self.listed[piece.request][piece.number]
        if piece.end is None:
            return replace(listed, span=None) if listed.span else listed
        times = times_of(listed) if listed.span else (piece.start, piece.end)
        span = listed.span and replace(listed.span, labelled=times)
        name = span_name(listed.name, *times)
        return replace(listed, name=name, start=piece.start, end=piece.end, span=span)

    def failures(self, pieces: list[Piece], usable: list[Piece]) -> dict[str, str]:
        """By file, or by the line that states a span. A span may be silent in parts."""
        failed = [(self.clip_of(piece), piece.failure) for piece in pieces if piece.failure]
        spans = (self.listed[piece.request][piece.number].span for piece in usable)
        sounding = {span.place for span in spans if span}
        return {
            clip.span.place if clip.span else clip.name: str(failure)
            for clip, failure in failed
            if not (
                clip.span
                and isinstance(failure, Silent)
                and (clip.span.is_unlabelled or clip.span.place in sounding)
            )
        }
