"""Events against labels: the segment and event measures of sound event detection.

A segment is one class in one whole second. An event matches a labelled span of its class, one to
one, if they share 0.3 of their union. A false alarm is an event that touches no span of its class.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ascgpu.core.frames import places_within
from ascgpu.data.corpus import Clip
from ascgpu.evaluation.metrics import interval
from ascgpu.evaluation.runs import bounds_of, seconds_within, union
from ascgpu.report.record import Detection

_LEAST_OVERLAP, _DRAWS = 0.3, 400
_COUNTS = [
    *(
        f"{kind}_{count}"
        for kind in ("segments", "events")
        for count in ("right", "found", "labelled")
    ),
    *("seconds_found", "seconds_labelled", "false_alarms", "false_seconds", "hours"),
]


@dataclass(frozen=True)
class Trial:
    """A recording, or the part of it that a fold holds out, and the runs that were found."""

    file: Clip
    fold: int
    group: int
    seconds: float  # that were held out
    judged: np.ndarray  # [N, 2] the time whose labels are known, apart and in order
    calls: np.ndarray  # its labelled spans, as runs, by label and time
    runs: np.ndarray  # by label and time

    def judged_seconds(self, runs: np.ndarray) -> np.ndarray:
        return seconds_within(self.judged, runs["start"], runs["end"])

    def _in_a_row(self, runs: np.ndarray) -> np.ndarray:
        """[runs, 2], with the classes one after another, so that only those of a class overlap."""
        offsets = runs["label"] * (math.ceil(self.file.length) + 1.0)
        return bounds_of(runs) + offsets[:, None]

    def touch(self, runs: np.ndarray, others: np.ndarray) -> np.ndarray:
        """[runs]: which share time with one of the others of their class."""
        return seconds_within(union(self._in_a_row(others)), *self._in_a_row(runs).T) > 1e-6

    def matched(self, runs: np.ndarray) -> np.ndarray:
        """[runs]: which have a labelled span to themselves. The best pairs are made first."""
        found, calls = self._in_a_row(runs), self._in_a_row(self.calls)
        firsts = np.maximum.accumulate(calls[:, 1]).searchsorted(found[:, 0], "right")
        counts = (calls[:, 0].searchsorted(found[:, 1]) - firsts).clip(0)
        owners, places = places_within(counts)
        partners = firsts[owners] + places
        inner, outer = np.sort([found[owners], calls[partners]], 0)[::-1]
        overlaps = (outer[:, 1] - inner[:, 0]) / (inner[:, 1] - outer[:, 0])
        is_matched, is_taken = np.zeros(len(found), bool), np.zeros(len(calls), bool)
        for pair in np.argsort(-overlaps)[: (overlaps >= _LEAST_OVERLAP - 1e-9).sum()].tolist():
            if not (is_matched[owners[pair]] or is_taken[partners[pair]]):
                is_matched[owners[pair]] = is_taken[partners[pair]] = True
        return is_matched

    def counted(self, runs: np.ndarray) -> np.ndarray:
        """[runs]: which lie mostly in judged time, or match a span all the same."""
        is_judged = self.judged_seconds(runs) > (runs["end"] - runs["start"]) / 2
        return is_judged | self.matched(runs)

    def _segments(self, runs: np.ndarray) -> set[tuple[int, int]]:
        firsts = np.floor(runs["start"])
        owners, places = places_within((np.ceil(runs["end"]) - firsts).astype(int))
        seconds, runs = firsts[owners] + places, runs[owners]
        parts = np.maximum(runs["start"], seconds), np.minimum(runs["end"], seconds + 1)
        is_judged = seconds_within(self.judged, *parts) > 1e-6
        return {*zip(runs["label"][is_judged].tolist(), seconds[is_judged].tolist(), strict=True)}

    @cached_property
    def hours(self) -> float:
        return float(np.diff(self.judged).sum()) / 3600

    def counts(self, events: np.ndarray, classes: int) -> np.ndarray:
        """[classes, counts] for those of its runs that became events."""

        def by_class(
            labels: Sequence[int] | np.ndarray, weights: np.ndarray | None = None
        ) -> np.ndarray:
            return np.bincount(np.asarray(labels, int), weights, classes)

        found, labelled = self._segments(events), self._segments(self.calls)
        labels, seconds = events["label"], self.judged_seconds(events)
        is_counted = self.counted(events)
        is_false = is_counted & ~self.touch(events, self.calls)
        columns = [
            *(
                by_class([label for label, _ in some])
                for some in (found & labelled, found, labelled)
            ),
            *(by_class(labels, marks) for marks in (self.matched(events), is_counted)),
            by_class(self.calls["label"]),
            by_class(labels, seconds),
            by_class(self.calls["label"], self.judged_seconds(self.calls)),
            by_class(labels, is_false),
            by_class(labels, is_false * seconds),
            np.full(classes, self.hours),
        ]
        return np.stack(columns, 1)


def _figures(counts: np.ndarray) -> dict[str, np.ndarray]:
    """From [..., counts]. A figure that nothing tells is NaN."""
    n, figures = dict(zip(_COUNTS, np.moveaxis(counts, -1, 0), strict=True)), {}
    with np.errstate(divide="ignore", invalid="ignore"):
        for kind in "segment", "event":
            right, found, labelled = (n[f"{kind}s_{c}"] for c in ("right", "found", "labelled"))
            figures[f"{kind}_precision"] = 100 * right / found
            figures[f"{kind}_recall"] = 100 * right / labelled
            figures[f"{kind}_f1"] = 200 * right / (found + labelled)
        figures["false_alarms_an_hour"] = n["false_alarms"] / n["hours"]
        figures["false_seconds_an_hour"] = n["false_seconds"] / n["hours"]
        figures["time_ratio"] = n["seconds_found"] / n["seconds_labelled"]
    return figures


def detections(counts: np.ndarray, groups: np.ndarray) -> list[Detection]:
    """From the trials' [trials, classes, counts]: each class's figures, and then all together.

    Intervals come from a bootstrap over the trials' groups.
    """
    together = counts.sum(1, keepdims=True)
    together[..., -1] = counts[:, :1, -1]  # the same hours serve every class
    groups = np.unique(groups, return_inverse=True)[1]
    table = np.zeros((groups.max() + 1, counts.shape[1] + 1, len(_COUNTS)))
    np.add.at(table, groups, np.concatenate([counts, together], 1))
    times = np.random.default_rng(0).multinomial(len(table), [1 / len(table)] * len(table), _DRAWS)
    totals = table.sum(0)
    figures, draws = _figures(totals), _figures(np.tensordot(times, table, 1))

    def detection(place: int) -> Detection:
        known = {name: float(f[place]) for name, f in figures.items() if np.isfinite(f[place])}
        drawn = {name: draws[name][np.isfinite(draws[name][:, place]), place] for name in known}
        return Detection(
            labelled=int(totals[place, _COUNTS.index("events_labelled")]),
            found=int(totals[place, _COUNTS.index("events_found")]),
            # One group gives no spread.
            intervals={name: interval(d) for name, d in drawn.items() if len(table) > 1},
            **known,
        )

    return [*map(detection, range(len(totals)))]
