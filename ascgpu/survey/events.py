"""The one way to events, for every model: a recording's runs, and a threshold for each class."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ascgpu.audio.cursor import Windows
from ascgpu.core.errors import BadFile, UserError
from ascgpu.core.settings import Share, checked
from ascgpu.data.corpus import Clip
from ascgpu.evaluation.runs import RUN, joined
from ascgpu.evaluation.thresholds import Thresholds
from ascgpu.pipeline.clips import Clips
from ascgpu.pipeline.reading import decoded_size, portions
from ascgpu.prediction import IMPROBABLE, Predictor
from ascgpu.runtime.modes import in_default_modes
from ascgpu.survey.scans import Scan, activities, at_own_rate, by_detector, by_windows, stitched
from ascgpu.survey.timeline import arriving
from ascgpu.survey.totals import Event
from ascgpu.survey.track import FLAGS
from ascgpu.systems.detector import DetectorModel

_GROUP_BYTES = 1 << 28  # short files are finished together, so that their sounds fill a batch
OnProgress = Callable[[float], None]  # is told how many seconds of the current file are done


@dataclass(frozen=True)
class EventFinder:
    classifier: Predictor
    windows: Windows
    min_probability: float | None  # in place of the model's own thresholds

    @staticmethod
    def of(
        classifier: Predictor,
        window: float | None = None,
        hop: float | None = None,
        min_probability: float | None = None,
    ) -> EventFinder:
        windows = classifier.windows(window, hop)
        if isinstance(classifier.model, DetectorModel):
            if hop:
                raise UserError("A detector scores every step of its windows: leave out the hop.")
            windows = classifier.model.windows(window)
        if windows.hop > windows.window:
            raise UserError(
                f"Events need all of the audio: the hop can be {windows.window:g} s at most."
            )
        least = checked("min_probability", min_probability, Share | None)
        return EventFinder(classifier, windows, least)

    def events(self, runs: np.ndarray) -> list[Event]:
        """In the order of time. A detector's failed runs go. Another model's are unknown."""
        classifier, runs = self.classifier, np.sort(runs, order=["start", "label"])
        thresholds = classifier.thresholds or Thresholds.usual(len(classifier.classes))
        probabilities, passes = thresholds.probabilities(runs), thresholds.passes(runs)
        if classifier.background in classifier.classes:  # which is not surveyed for
            is_background = runs["label"] == classifier.classes.index(classifier.background)
            probabilities[is_background] = runs["score"][is_background]
        if self.min_probability is not None:
            passes = probabilities >= self.min_probability
        passes &= runs["label"] >= 0
        kept = passes | (not classifier.detects_events)
        digits = 4 if classifier.detects_events else 3
        events = [
            Event(round(start, digits), round(end, digits), classifier.classes[label], round(p, 4))
            if has_passed
            else Event(
                round(start, 3),
                round(end, 3),
                classifier.unknown,
                0.0,
                FLAGS.get(label, IMPROBABLE),
            )
            for (label, start, end, _), p, has_passed in zip(
                runs[kept].tolist(), probabilities[kept].tolist(), passes[kept], strict=True
            )
        ]
        merged = []
        for is_unknown, alike in groupby(events, lambda event: bool(event.flag)):
            some = [*alike]
            if is_unknown:
                longest = max(some, key=lambda event: event.seconds)
                some = [replace(longest, start=some[0].start, end=some[-1].end)]
            merged += some
        return merged

    def streamed(self, chunks: Iterable[Any], rate: int) -> Iterator[Event]:
        """A detector's events, each as soon as a window has shown its end."""
        detector, model = at_own_rate(self.classifier.placed_for([]), rate)
        windows = model.windows(self.windows.window)

        def score(_: Predictor, batch: Clips) -> Iterator[tuple[Clip, Tensor | BadFile]]:
            return batch.in_order(activities(model, batch))

        scored = arriving(detector, chunks, rate, windows, score, keep_silence=True)
        unfinished = np.empty(0, RUN)
        for runs, reached in stitched(model, scored, windows):
            runs = joined(np.concatenate([unfinished, runs]))
            unfinished = runs[runs["end"] >= reached]
            yield from self.events(runs[runs["end"] < reached])
        yield from self.events(unfinished)

    @staticmethod
    def groups(recordings: Sequence[Clip], workers: int = 1) -> list[Sequence[Clip]]:
        """Of about equal size, so that the workers finish together."""
        sizes = [decoded_size(recording.origin) for recording in recordings]
        share = sum(sizes) / workers
        size = int(1.01 * share / max(1, math.ceil(share / _GROUP_BYTES)))
        return [recordings[portion] for portion in portions(sizes, max(size, _GROUP_BYTES // 4, 1))]

    @in_default_modes
    def _of_group(
        self, recordings: Sequence[Clip], on_batch: Callable[[Clips], None]
    ) -> list[Scan | BadFile]:
        scan = by_detector if self.classifier.detects_events else by_windows
        return [*scan(self.classifier, recordings, self.windows, on_batch)]

    def scans(
        self,
        recordings: Sequence[Clip],
        workers: int = 1,
        on_progress: OnProgress = lambda seconds: None,
        remarks: dict[Path, str] | None = None,
    ) -> Iterator[Scan | BadFile]:
        """For each recording in turn: its runs, or what is wrong with it.

        By then `remarks` has what is wrong with it, if it could be used all the same.
        """
        placed = self.classifier.placed_for([recording.origin for recording in recordings])
        finder, is_abandoned = replace(self, classifier=placed), False

        def on_batch(batch: Clips) -> None:
            if is_abandoned:
                raise CancelledError
            if remarks is not None:
                remarks.update(batch.remarks)
            on_progress(batch.items[-1].end if len(batch) else 0.0)

        groups = self.groups(recordings, workers) if recordings else []
        if min(workers, len(groups)) <= 1:
            for group in groups:
                yield from finder._of_group(group, on_batch)
            return
        with ThreadPoolExecutor(workers) as pool:
            try:
                for outcomes in pool.map(lambda group: finder._of_group(group, on_batch), groups):
                    yield from outcomes
            finally:
                is_abandoned = True
                pool.shutdown(cancel_futures=True)
