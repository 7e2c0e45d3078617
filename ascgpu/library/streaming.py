"""Timelines of audio that arrives in chunks, as from a sound card or a network."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ascgpu.audio.arrays import Samples
from ascgpu.audio.batches import Request
from ascgpu.audio.cutting import Cursor, Windows
from ascgpu.audio.flow import Flow, at_rate_of
from ascgpu.classifier import Classifier
from ascgpu.core.errors import BadFile
from ascgpu.features.extraction import shortest_clip
from ascgpu.library.prediction import Prediction


def stream(
    classifier: Classifier, chunks: Iterable[Any], rate: int, windows: Windows
) -> Iterator[tuple[float, float, Prediction]]:
    """Resampled and cut as a file is, but in the caller's thread and without reading ahead."""
    source = classifier.source
    if (flow := Flow.of_chunks(chunks, rate, source.input)) is None:
        return
    try:
        source.require_suitable(flow.format)
        audio = at_rate_of(source, flow, -(-rate // 10))  # so that no window waits long
        cursor = Cursor(audio, lambda size, _: np.empty(size, np.uint8))
        resampled = replace(classifier.placed_for([]), source=replace(source, bandwidth=1.0))
        for stretch in windows.stretches(cursor, shortest_clip(classifier.inputs)):
            request = Request(Samples(stretch.raw.view("<f4"), source.rate))
            ((_, outcome),) = resampled.predict_pieces([request])
            if isinstance(outcome, BadFile):
                raise outcome
            yield stretch.start, stretch.end or 0.0, outcome
    except BadFile as error:
        raise BadFile(f"The stream {error}") from error
