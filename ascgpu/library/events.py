"""Finding the events of recordings: regular windows first, then one centred on each sound."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import groupby, repeat

import numpy as np

from ascgpu.audio.arrays import Origin
from ascgpu.audio.batches import Piece, Request, decoded_size, jobs
from ascgpu.audio.cutting import Excerpts, Windows
from ascgpu.classifier import Classifier
from ascgpu.core.errors import BadFile, UserError
from ascgpu.core.settings import Share, checked
from ascgpu.features.extraction import features_of
from ascgpu.features.levels import Levels, log_power_among
from ascgpu.library.prediction import Prediction
from ascgpu.library.track import Track
from ascgpu.report.survey_totals import Event
from ascgpu.runtime.modes import in_default_modes

MIN_PROBABILITY = 0.5
_STEP, _FEWEST_STEPS = 0.1, 20  # seconds, unless a window would then have too few
_GROUP_BYTES = 1 << 28  # short files are finished together, so that their sounds fill a batch

OnProgress = Callable[[float], None]  # is told how many seconds of the current file are done


@dataclass(frozen=True)
class EventFinder:
    classifier: Classifier
    windows: Windows
    min_probability: float

    @staticmethod
    def of(
        classifier: Classifier,
        window: float | None = None,
        hop: float | None = None,
        min_probability: float | None = None,
    ) -> "EventFinder":
        least = MIN_PROBABILITY if min_probability is None else min_probability
        windows = classifier.windows(window, hop)
        if windows.hop > windows.window:
            raise UserError(
                f"Events need all of the audio: the hop can be {windows.window:g} s at most."
            )
        return EventFinder(classifier, windows, checked("min_probability", least, Share))

    def _levels(self) -> tuple[Levels, float]:
        """The input that places edges, and the seconds of its step."""
        source = self.classifier.source
        feature = log_power_among(features_of(self.classifier.inputs))
        frame = (round(feature.hop * source.rate) if source.input == "audio" else 1) / source.rate
        frames = max(1, round(min(_STEP, self.windows.window / _FEWEST_STEPS) / frame))
        return Levels(feature, frames), frames * frame

    def _tracks(
        self, origins: Sequence[Origin], on_progress: OnProgress
    ) -> Iterator[Track | BadFile]:
        wanted, step = self._levels()
        classifier = replace(self.classifier, inputs=(*self.classifier.inputs, wanted))

        def windows() -> Iterator[tuple[Piece, Prediction | BadFile, np.ndarray | None]]:
            requests = [Request(origin, self.windows) for origin in origins]
            for batch, outcomes in classifier.predict_batches(requests):
                frames = batch.inputs[wanted].contiguous() if batch.usable else None
                rows = np.split(frames.values.cpu().numpy(), frames.starts[1:]) if frames else []
                levels = dict(zip(map(id, batch.usable), rows, strict=True))
                yield from ((piece, outcome, levels.get(id(piece))) for piece, outcome in outcomes)
                on_progress(batch.pieces[-1].end or 0.0)

        for _, of_recording in groupby(windows(), lambda window: window[0].request):
            track, failure = Track(self.windows.window, step), None
            for piece, outcome, levels in of_recording:
                if isinstance(outcome, BadFile):
                    failure = failure or outcome
                    continue
                track.add(piece.start, piece.end or 0.0, outcome.at_least(self.min_probability))
                if levels is not None:
                    track.add_levels(piece.start, levels)
            yield failure or track

    @staticmethod
    def groups(origins: Sequence[Origin], workers: int = 1) -> list[Sequence[Origin]]:
        """Of about equal size, so that the workers finish together."""
        share = sum(map(decoded_size, origins)) / workers
        size = int(1.01 * share / max(1, math.ceil(share / _GROUP_BYTES)))
        runs = jobs(origins, max(size, _GROUP_BYTES // 4, 1))
        return [origins[run.start : run.stop] for run in runs]

    @in_default_modes
    def _of_group(
        self, origins: Sequence[Origin], on_progress: OnProgress
    ) -> list[list[Event] | BadFile]:
        tracks = list(self._tracks(origins, on_progress))
        sounding = [
            (origin, track)
            for origin, track in zip(origins, tracks, strict=True)
            if isinstance(track, Track) and len(track.sounds)
        ]
        requests = [
            Request(origin, Excerpts(track.centred_windows())) for origin, track in sounding
        ]
        for piece, outcome in self.classifier.predict_pieces(requests):
            if isinstance(outcome, Prediction):  # one that is too short leaves it to the regular
                decided = outcome.at_least(self.min_probability)
                sounding[piece.request][1].add(piece.start, piece.end or 0.0, decided, True)
            on_progress(piece.start)
        return [track.events() if isinstance(track, Track) else track for track in tracks]

    def each(
        self,
        origins: Sequence[Origin],
        workers: int = 1,
        on_progress: OnProgress = lambda seconds: None,
    ) -> Iterator[list[Event] | BadFile]:
        """For each recording in turn: its events, or what is wrong with it."""
        finder = replace(self, classifier=self.classifier.placed_for(origins))
        groups = self.groups(origins, workers) if origins else []
        if min(workers, len(groups)) <= 1:
            for group in groups:
                yield from finder._of_group(group, on_progress)
            return
        is_abandoned = False

        def carry_on(seconds: float) -> None:
            if is_abandoned:
                raise CancelledError
            on_progress(seconds)

        with ThreadPoolExecutor(workers) as pool:
            try:
                for outcomes in pool.map(finder._of_group, groups, repeat(carry_on)):
                    yield from outcomes
            finally:
                is_abandoned = True
                pool.shutdown(cancel_futures=True)
