"""From the predictions for a recording's windows to events, which cover it and do not overlap."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise
from typing import Any

import numpy as np

from ascgpu.audio.arrays import Origin
from ascgpu.audio.batches import Request
from ascgpu.audio.cutting import Windows
from ascgpu.classifier import IMPROBABLE, SILENT, UNFAMILIAR, Classifier, Prediction
from ascgpu.core.errors import BadFile
from ascgpu.core.settings import Share, checked
from ascgpu.features.extraction import features_of
from ascgpu.features.levels import Levels, log_power_among
from ascgpu.library import edges
from ascgpu.report.survey_totals import Event

MIN_PROBABILITY = 0.5
_FLAGS = UNFAMILIAR, SILENT, IMPROBABLE  # the states after the classes
_STEP, _FEWEST_STEPS = 0.1, 20  # seconds, unless a window would then have too few
_NO_LEVEL = -300.0  # dB


@dataclass
class _Timeline:
    """What is kept of a recording's windows: about 2 MB an hour with the usual settings."""

    times: list[tuple[float, float]] = field(default_factory=list)
    votes: list[np.ndarray] = field(default_factory=list)  # each [classes + 2 flags]
    levels: np.ndarray = field(default_factory=lambda: np.empty((0, 1), np.float32))

    def add(self, start: float, end: float, prediction: Prediction) -> None:
        shares = [0.0 if prediction.flag else p for p in prediction.probabilities.values()]
        self.times.append((start, end))
        self.votes.append(np.array([*shares, *(prediction.flag == f for f in _FLAGS[:2])], "f4"))

    def add_levels(self, first: int, levels: np.ndarray) -> None:
        if first + len(levels) > len(self.levels):
            self.levels = self.levels_until(2 * (first + len(levels)), levels.shape[1])
        self.levels[first : first + len(levels)] = levels

    def levels_until(self, stop: int, bands: int) -> np.ndarray:
        levels = np.full((stop, bands), _NO_LEVEL, np.float32)
        levels[: len(self.levels)] = self.levels[:stop]
        return levels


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
        windows = classifier.windows(window, hop, overlap=True)
        return EventFinder(classifier, windows, checked("min_probability", least, Share))

    def _levels(self) -> tuple[Levels, float]:
        """The input that places edges, and the seconds of its step."""
        source = self.classifier.source
        feature = log_power_among(features_of(self.classifier.inputs))
        frame = (round(feature.hop * source.rate) if source.input == "audio" else 1) / source.rate
        frames = max(1, round(min(_STEP, self.windows.window / _FEWEST_STEPS) / frame))
        return Levels(feature, frames), frames * frame

    def _cells(self, bounds: np.ndarray, votes: np.ndarray, is_prominent: np.ndarray) -> Any:
        """The stretches between the windows' edges: their [cells + 1] edges and [cells, states].

        A window that holds only a part of a sound often mistakes it, and one that holds none of it
        calls it background. So windows count by how much they hold of what stands out.
        """
        sums = np.append(0, is_prominent.cumsum())
        shares = np.diff(sums[bounds])[:, 0] / np.maximum(1, np.diff(bounds)[:, 0].max())
        cuts = np.unique(np.append(bounds, [0, len(is_prominent)]))
        totals = np.zeros((len(cuts) - 1, votes.shape[1]), np.float32)
        for (first, stop), vote, share in zip(
            cuts.searchsorted(bounds), votes, shares, strict=True
        ):
            totals[first:stop] += vote * (share + 0.02) ** 3
        return cuts, totals / np.maximum(totals.sum(1, keepdims=True), 1e-30)

    def _events(self, timeline: _Timeline, step: float) -> list[Event]:
        classes, length = self.classifier.classes, timeline.times[-1][1]
        bounds = np.round(np.array(timeline.times) / step).astype(int)
        steps, window = max(1, bounds.max()), max(1, round(self.windows.window / step))
        levels = edges.audible(timeline.levels_until(steps, timeline.levels.shape[1]))
        is_prominent = edges.prominent(levels, window)
        bounds[-1] = min(bounds[-1, 0], steps - 1), steps
        cuts, shares = self._cells(bounds, np.array(timeline.votes), is_prominent)
        states = shares.argmax(1)
        is_doubtful = (states < len(classes)) & (shares.max(1) < self.min_probability)
        states[is_doubtful] = len(classes) + _FLAGS.index(IMPROBABLE)
        changes = [0, *(np.flatnonzero(np.diff(states)) + 1), len(states)]
        runs = [edges.Run(states[a], cuts[a], cuts[b]) for a, b in pairwise(changes)]
        probabilities = np.add.reduceat(shares.max(1) * np.diff(cuts), changes[:-1])
        probabilities /= np.diff(cuts[changes])
        edges.place(runs, levels, is_prominent, window)

        events = []
        for run, probability in zip(runs, probabilities.tolist(), strict=True):
            start = round(float(run.first * step), 3)
            end = round(length if run is runs[-1] else float(run.stop * step), 3)
            if run.state < len(classes):
                events.append(Event(start, end, classes[run.state], round(probability, 4)))
            else:
                flag = _FLAGS[run.state - len(classes)]
                events.append(Event(start, end, self.classifier.unknown, 0.0, flag))
        return _with_unknown_merged(events)

    def each(
        self, origins: Sequence[Origin], on_progress: Callable[[float], None] | None = None
    ) -> Iterator[list[Event] | BadFile]:
        """For each recording in turn. `on_progress` is told how many seconds of it are done."""
        wanted, step = self._levels()
        classifier = replace(self.classifier, inputs=(*self.classifier.inputs, wanted))
        requests = [Request(origin, self.windows) for origin in origins]

        def windows() -> Iterator[Any]:
            for batch, outcomes in classifier.predict_batches(requests):
                frames = batch.inputs[wanted].contiguous() if batch.usable else None
                rows = np.split(frames.values.cpu().numpy(), frames.starts[1:]) if frames else []
                levels = dict(zip(map(id, batch.usable), rows, strict=True))
                yield from ((piece, outcome, levels.get(id(piece))) for piece, outcome in outcomes)
                if on_progress:
                    on_progress(batch.pieces[-1].end or 0.0)

        for _, of_recording in groupby(windows(), lambda window: window[0].request):
            timeline, failure = _Timeline(), None
            for piece, outcome, levels in of_recording:
                if isinstance(outcome, BadFile):
                    failure = failure or outcome
                    continue
                timeline.add(piece.start, piece.end, outcome)
                if levels is not None:
                    timeline.add_levels(round(piece.start / step), levels)
            yield failure or self._events(timeline, step)


def _with_unknown_merged(events: list[Event]) -> list[Event]:
    """Neighbours that are unknown for different reasons become one, with the longest's flag."""
    merged = []
    for _, alike in groupby(events, lambda event: event.label):
        run = list(alike)
        longest = max(run, key=lambda event: event.seconds)
        merged.append(replace(longest, start=run[0].start, end=run[-1].end))
    return merged
