"""From a recording to its runs. A detector scores each step; another model scores windows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np
from torch import Tensor
from torch.nn.functional import max_pool1d

from ascgpu.audio.arrays import open_origin
from ascgpu.audio.cursor import Windows
from ascgpu.audio.formats import Source
from ascgpu.core.errors import BadFile
from ascgpu.data.corpus import Clip
from ascgpu.evaluation.runs import joined, runs_of
from ascgpu.pipeline.clips import Clips
from ascgpu.pipeline.extraction import features_of
from ascgpu.prediction import Prediction, Predictor
from ascgpu.survey.edges import Levels, log_power_among
from ascgpu.survey.track import Track
from ascgpu.systems.detector import STEP, DetectorModel

# A class is active where it is this probable, and has this share of its highest probability
# within so many steps. So edges do not depend on the threshold, and calls in a row stay apart.
_FAINTEST, _OF_PEAK, _REACH = 0.1, 0.45, 10
_LEVEL_STEP, _FEWEST_LEVELS = 0.1, 20  # seconds, unless a window would then have too few
OnBatch = Callable[[Clips], None]


class Scan(NamedTuple):
    runs: np.ndarray  # by label and time
    seconds: float  # of the recording


def _active(activity: Tensor) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Of [steps, classes]: each active one's label, its start and end in steps, and its score.

    An edge lies where the line between two steps' middles crosses the limit.
    """
    peaks = max_pool1d(activity.T, 2 * _REACH + 1, 1, _REACH).T
    above = (activity - (_OF_PEAK * peaks).clamp(min=_FAINTEST)).numpy()
    steps, labels = (above > 0).nonzero()

    def edges(side: int) -> np.ndarray:
        own, beside = above[steps, labels], above[(steps + side).clip(0, len(above) - 1), labels]
        return steps + 0.5 + side * np.where(beside > 0, 0.5, own / (own + np.abs(beside)))

    return labels, edges(-1), edges(1), activity.numpy()[steps, labels]


def activities(model: DetectorModel, batch: Clips) -> list[Tensor]:
    """Each usable window's probabilities [steps, classes], on the host."""
    if not len(batch):
        return []
    activity = model.activity(batch, is_quick=True)
    return [*activity.with_values(activity.values.cpu())]


def stitched(
    model: DetectorModel, scored: Iterable[tuple[float, float, Tensor]], windows: Windows
) -> Iterator[Scan]:
    """The runs of a recording's windows in turn, each up to its `seconds`. A run may go on there.

    Where two windows overlap, each speaks for the half in which it has more context.
    """
    hop, reached = model.features.framing.hop, 0.0

    def runs(start: float, activity: Tensor, until: float) -> Scan:
        labels, *edges, scores = _active(activity)
        first, last = np.clip(start + (STEP * np.array(edges) - 0.5) * hop, reached, until)
        own = (first < last) & (labels != model.background)
        return Scan(joined(runs_of(labels, first, last, scores)[own]), until)

    last = None
    for last in scored:
        start, _, activity = last
        yield (
            scan := runs(start, activity, min(last[1], start + (windows.window + windows.hop) / 2))
        )
        reached = scan.seconds
    if last and last[1] > reached:
        yield runs(last[0], last[2], last[1])


def at_own_rate(detector: Predictor, rate: int) -> tuple[Predictor, DetectorModel]:
    """It computes only its network's input, and resamples only audio of a lower rate."""
    model, source = detector.model, detector.source
    assert isinstance(model, DetectorModel)
    if rate >= source.rate:
        model, source = model.at_rate(rate), Source(rate=rate)
    return replace(detector, model=model, source=source, inputs=(model.features,)), model


def _rate_of(recording: Clip) -> int:
    try:
        with open_origin(recording.origin, Source(), header_only=True) as opened:
            return opened.format.rate
    except BadFile:  # which is told when it is read
        return 0


def by_detector(
    detector: Predictor, recordings: Sequence[Clip], windows: Windows, on_batch: OnBatch
) -> Iterator[Scan | BadFile]:
    for rate, alike in groupby(recordings, _rate_of):
        own, model = at_own_rate(detector, rate)
        yield from _detected(own, model, [*alike], model.windows(windows.window), on_batch)


def _detected(
    detector: Predictor,
    model: DetectorModel,
    recordings: Sequence[Clip],
    windows: Windows,
    on_batch: OnBatch,
) -> Iterator[Scan | BadFile]:
    failures: list[BadFile] = []

    def scored() -> Iterator[tuple[Clip, Tensor | BadFile]]:
        for _, batch in detector.batches(recordings, windows, keep_silence=True):
            on_batch(batch)
            yield from batch.in_order(activities(model, batch))

    def usable(
        some: Iterable[tuple[Clip, Tensor | BadFile]],
    ) -> Iterator[tuple[float, float, Tensor]]:
        for clip, outcome in some:
            if isinstance(outcome, BadFile):
                failures.append(outcome)
            else:
                yield clip.start, clip.end or 0.0, outcome

    for _, of_recording in groupby(scored(), lambda window: window[0].name):
        failures.clear()
        parts = [*stitched(model, usable(of_recording), windows)]
        if failures:
            yield failures[0]
        else:
            yield Scan(joined(np.concatenate([part.runs for part in parts])), parts[-1].seconds)


def _levels(classifier: Predictor, window: float) -> tuple[Levels, float]:
    """The input that places edges, and the seconds of its step."""
    source = classifier.source
    feature = log_power_among(features_of(classifier.inputs))
    frame = (round(feature.hop * source.rate) if source.input == "audio" else 1) / source.rate
    frames = max(1, round(min(_LEVEL_STEP, window / _FEWEST_LEVELS) / frame))
    return Levels(feature, frames), frames * frame


def _tracks(
    classifier: Predictor, recordings: Sequence[Clip], windows: Windows, on_batch: OnBatch
) -> Iterator[Track | BadFile]:
    wanted, step = _levels(classifier, windows.window)
    classifier = replace(classifier, inputs=(*classifier.inputs, wanted))

    def scored() -> Iterator[tuple[Clip, Prediction | BadFile, np.ndarray | None]]:
        for placed, batch in classifier.batches(recordings, windows):
            on_batch(batch)
            frames = batch[wanted].contiguous() if len(batch) else None
            rows = np.split(frames.values.cpu().numpy(), frames.starts[1:]) if frames else []
            levels = dict(zip(map(id, batch.items), rows, strict=True))
            for clip, outcome in placed.predict_batch(batch):
                yield clip, outcome, levels.get(id(clip))

    for _, of_recording in groupby(scored(), lambda window: window[0].name):
        track, failure = Track(classifier.classes, windows.window, step), None
        for clip, outcome, levels in of_recording:
            if isinstance(outcome, BadFile):
                failure = failure or outcome
                continue
            track.add(clip.start, clip.end or 0.0, outcome)
            if levels is not None:
                track.add_levels(clip.start, levels)
        yield failure or track


def by_windows(
    classifier: Predictor, recordings: Sequence[Clip], windows: Windows, on_batch: OnBatch
) -> Iterator[Scan | BadFile]:
    """Regular windows first, and then one that is centred on each sound."""
    names = [recording.name for recording in recordings]
    tracks = dict(zip(names, _tracks(classifier, recordings, windows, on_batch), strict=True))
    centred = [
        replace(recording, start=start, end=end)
        for recording in recordings
        if isinstance(track := tracks[recording.name], Track) and len(track.sounds)
        for start, end in track.centred_windows()
    ]
    for placed, batch in classifier.batches(centred):
        on_batch(batch)
        for clip, outcome in placed.predict_batch(batch):
            if not isinstance(track := tracks[clip.name], Track):
                continue
            if isinstance(outcome, Prediction):
                track.add(clip.start, clip.end or 0.0, outcome, is_centred=True)
            # One that its neighbours have made too short leaves it to the regular windows.
            elif clip.seconds > 0.99 * windows.window or "too short" not in str(outcome):
                tracks[clip.name] = BadFile(f"{outcome} (on its second reading)")
    for track in tracks.values():
        yield Scan(joined(track.runs()), track.seconds) if isinstance(track, Track) else track
