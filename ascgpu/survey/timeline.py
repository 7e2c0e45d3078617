"""The predictions along a long recording or a stream: smoothing and drawing them."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from ascgpu.audio.arrays import Samples
from ascgpu.audio.cursor import Cursor, Windows
from ascgpu.audio.flow import Flow, at_rate_of
from ascgpu.core.errors import BadFile
from ascgpu.data.corpus import Clip
from ascgpu.pipeline.clips import Clips
from ascgpu.pipeline.extraction import shortest_clip
from ascgpu.prediction import Prediction, Predictor
from ascgpu.report.charts import lanes
from ascgpu.survey.totals import Event

Row = tuple[float, float, Prediction]


def smoothed(rows: Iterable[Row], classifier: Predictor, reach: int) -> Iterator[Row]:
    """Average each window's probabilities with `reach` on either side. Flagged ones stay apart."""
    around: deque[Row | None] = deque([None] * (2 * reach + 1), 2 * reach + 1)
    for row in chain(rows, [None] * reach):
        around.append(row)
        if (middle := around[reach]) is None:
            continue
        if middle[2].flag:
            yield middle
            continue
        probabilities = [
            [*near[2].probabilities.values()] for near in around if near and not near[2].flag
        ]
        yield *middle[:2], classifier.decide(np.mean(probabilities, 0))


def plot(
    rows: Sequence[tuple[float, float, Prediction | Event]], classes: tuple[str, ...], title: str
) -> str:
    """SVG with a lane for each class and flag that occurs; stronger colour is more probable."""
    spans = [
        (p.flag or p.label, start, end, 1 if p.flag else p.probability) for start, end, p in rows
    ]
    flags = sorted({p.flag for *_, p in rows} - {""})
    return lanes(title, [c for c in classes if c in {span[0] for span in spans}], flags, spans)


def arriving[Outcome](
    classifier: Predictor,
    chunks: Iterable[Any],
    rate: int,
    windows: Windows,
    score: Callable[[Predictor, Clips], Iterable[tuple[Clip, Outcome | BadFile]]],
    keep_silence: bool = False,
) -> Iterator[tuple[float, float, Outcome]]:
    """Resampled and cut as a file is, but in the caller's thread and without reading ahead."""
    source = classifier.source
    if (flow := Flow.of_chunks(chunks, rate, source.input)) is None:
        return
    try:
        source.require_suitable(flow.format.rate, flow.format.channels)
        audio = at_rate_of(source, flow, -(-rate // 10))  # so that no window waits long
        resampled = replace(classifier.placed_for([]), source=replace(source, bandwidth=1.0))
        for start, end, raw in Cursor(audio).windows(windows, shortest_clip(classifier.inputs)):
            clip = Clip.of(Samples(raw.view("<f4"), source.rate), "stream")
            (batch,) = resampled.batches([clip], keep_silence=keep_silence)
            ((_, outcome),) = score(*batch)
            if isinstance(outcome, BadFile):
                raise outcome
            yield start, end, outcome
    except BadFile as error:
        raise BadFile(f"The stream {error}") from error
