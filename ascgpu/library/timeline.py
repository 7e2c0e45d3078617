"""Smoothing and drawing the predictions along a long recording."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np

from ascgpu.classifier import Classifier
from ascgpu.library.prediction import Prediction
from ascgpu.report.charts import lanes
from ascgpu.report.survey_totals import Event

Row = tuple[float, float, Prediction]


def smoothed(rows: Iterable[Row], classifier: Classifier, reach: int) -> Iterator[Row]:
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
