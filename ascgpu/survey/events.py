"""Finding the events of recordings: regular windows first, then one centred on each sound."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import groupby, repeat
from pathlib import Path

import numpy as np

from ascgpu.audio.cursor import Windows
from ascgpu.core.errors import BadFile, UserError
from ascgpu.core.settings import Share, checked
from ascgpu.data.corpus import Clip
from ascgpu.pipeline.extraction import features_of
from ascgpu.pipeline.reading import decoded_size, runs_of
from ascgpu.prediction import Prediction, Predictor
from ascgpu.runtime.modes import in_default_modes
from ascgpu.survey.edges import Levels, log_power_among
from ascgpu.survey.totals import Event
from ascgpu.survey.track import Track

MIN_PROBABILITY = 0.5
_STEP, _FEWEST_STEPS = 0.1, 20  # seconds, unless a window would then have too few
_GROUP_BYTES = 1 << 28  # short files are finished together, so that their sounds fill a batch
OnProgress = Callable[[float], None]  # is told how many seconds of the current file are done


@dataclass(frozen=True)
class EventFinder:
    classifier: Predictor
    windows: Windows
    min_probability: float

    @staticmethod
    def of(
        classifier: Predictor,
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
        self, recordings: Sequence[Clip], on_progress: OnProgress, remarks: dict[Path, str]
    ) -> Iterator[Track | BadFile]:
        wanted, step = self._levels()
        classifier = replace(self.classifier, inputs=(*self.classifier.inputs, wanted))

        def windows() -> Iterator[tuple[Clip, Prediction | BadFile, np.ndarray | None]]:
            for placed, batch in classifier.batches(recordings, self.windows):
                remarks.update(batch.remarks)
                frames = batch[wanted].contiguous() if len(batch) else None
                rows = np.split(frames.values.cpu().numpy(), frames.starts[1:]) if frames else []
                levels = dict(zip(map(id, batch.items), rows, strict=True))
                for clip, outcome in placed.predict_batch(batch):
                    yield clip, outcome, levels.get(id(clip))
                on_progress(batch.items[-1].end if len(batch) else 0.0)

        for _, of_recording in groupby(windows(), lambda window: window[0].name):
            track, failure = Track(self.windows.window, step), None
            for clip, outcome, levels in of_recording:
                if isinstance(outcome, BadFile):
                    failure = failure or outcome
                    continue
                track.add(clip.start, clip.end or 0.0, outcome.at_least(self.min_probability))
                if levels is not None:
                    track.add_levels(clip.start, levels)
            yield failure or track

    @staticmethod
    def groups(recordings: Sequence[Clip], workers: int = 1) -> list[Sequence[Clip]]:
        """Of about equal size, so that the workers finish together."""
        sizes = [decoded_size(recording.origin) for recording in recordings]
        share = sum(sizes) / workers
        size = int(1.01 * share / max(1, math.ceil(share / _GROUP_BYTES)))
        return [recordings[run] for run in runs_of(sizes, max(size, _GROUP_BYTES // 4, 1))]

    @in_default_modes
    def _of_group(
        self, recordings: Sequence[Clip], on_progress: OnProgress, remarks: dict[Path, str]
    ) -> list[list[Event] | BadFile]:
        tracks = list(self._tracks(recordings, on_progress, remarks))
        by_name = {
            r.name: t for r, t in zip(recordings, tracks, strict=True) if isinstance(t, Track)
        }
        centred = [
            replace(recording, start=start, end=end)
            for recording in recordings
            if (track := by_name.get(recording.name)) and len(track.sounds)
            for start, end in track.centred_windows()
        ]
        failures: dict[str, BadFile] = {}
        for clip, outcome in self.classifier.predict_clips(centred):
            if isinstance(outcome, Prediction):
                decided = outcome.at_least(self.min_probability)
                by_name[clip.name].add(clip.start, clip.end or 0.0, decided, True)
            # One that its neighbours have made too short leaves it to the regular windows.
            elif clip.seconds > 0.99 * self.windows.window or "too short" not in str(outcome):
                failures.setdefault(clip.name, BadFile(f"{outcome} (on its second reading)"))
            on_progress(clip.start)
        outcomes = (failures.get(r.name, t) for r, t in zip(recordings, tracks, strict=True))
        return [track.events() if isinstance(track, Track) else track for track in outcomes]

    def each(
        self,
        recordings: Sequence[Clip],
        workers: int = 1,
        on_progress: OnProgress = lambda seconds: None,
        remarks: dict[Path, str] | None = None,
    ) -> Iterator[list[Event] | BadFile]:
        """For each recording in turn: its events, or what is wrong with it.

        By then `remarks` has what is wrong with it, if it could be used all the same.
        """
        remarks = {} if remarks is None else remarks
        finder = replace(
            self, classifier=self.classifier.placed_for([r.origin for r in recordings])
        )
        groups = self.groups(recordings, workers) if recordings else []
        if min(workers, len(groups)) <= 1:
            for group in groups:
                yield from finder._of_group(group, on_progress, remarks)
            return
        is_abandoned = False

        def carry_on(seconds: float) -> None:
            if is_abandoned:
                raise CancelledError
            on_progress(seconds)

        with ThreadPoolExecutor(workers) as pool:
            try:
                for outcomes in pool.map(
                    finder._of_group, groups, repeat(carry_on), repeat(remarks)
                ):
                    yield from outcomes
            finally:
                is_abandoned = True
                pool.shutdown(cancel_futures=True)
