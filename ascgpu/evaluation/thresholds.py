"""Which runs are events, and how probable: what a model learns from its held-out surveys."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ascgpu.evaluation.detection import Trial

USUAL = 0.5
_LOWEST, _HIGHEST = 0.2, 0.95
# Where false alarms only make up for misses, the balance does not hold for other recordings.
# So under this precision, a threshold moves toward the score at which most classes balance.
_TRUSTED, _TYPICAL = 2 / 3, 0.7
_BY_CHANCE = 2  # false alarms. Raising a threshold against so few costs more calls than it saves
_RIDGE = 1.0  # toward the scores as they are, and toward what all classes share


def _logits(scores: np.ndarray) -> np.ndarray:
    scores = scores.clip(1e-4, 1 - 1e-4)
    return np.log(scores / (1 - scores))


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(logits / 2)


def _least_score(
    scores: np.ndarray, seconds: np.ndarray, is_true: np.ndarray, labelled: float
) -> float:
    """Of one class's runs: the score at which as much time is found as was labelled."""
    if not (len(scores) and labelled):
        return USUAL
    order = np.argsort(-scores)
    last = np.abs(seconds[order].cumsum() - labelled).argmin()
    # Edges that are a little off must neither cost the next calls, nor let in false alarms.
    is_true, ranked = is_true[order], np.concatenate([[1], scores[order], [0]])
    cuts = np.flatnonzero(np.append(True, is_true) & np.append(~is_true, True))  # counts of runs
    kept = cuts[np.abs(cuts - last - 1).argmin()]
    # Any value between the last run that is kept and the next would do the same.
    balanced = np.clip(USUAL, ranked[kept + 1] + 1e-6, ranked[kept]).clip(_LOWEST, _HIGHEST)
    precision = np.average(is_true[: last + 1], weights=seconds[order][: last + 1] + 1e-9)
    return float(np.interp(precision, (0, _TRUSTED), (_TYPICAL, balanced)))


def _fewest_errors(scores: np.ndarray, is_true: np.ndarray) -> float:
    """The lowest score that lets in the most runs on a call, less those on none."""
    order = np.argsort(-scores)
    gains = np.append(0, np.where(is_true[order], 1, -1).cumsum())
    if gains.max() - gains[-1] <= _BY_CHANCE:
        return USUAL
    return max(USUAL, float(np.append(scores[order], 0)[gains.argmax()]) + 1e-6)


def _platt(runs: np.ndarray, is_right: np.ndarray, classes: int) -> tuple[float, np.ndarray]:
    """A logistic regression on the score's logit: its slope, and an offset for each class."""
    ones = np.ones((len(runs), 1))
    design = np.hstack(
        [_logits(runs["score"])[:, None], ones, runs["label"][:, None] == range(classes)]
    )
    prior, weights = np.eye(classes + 2)[0], np.zeros(classes + 2)
    for _ in range(30):  # Newton's method
        found = _sigmoid(design @ weights)
        curvature = (design.T * found * (1 - found)) @ design + _RIDGE * np.eye(classes + 2)
        gradient = design.T @ (found - is_right) + _RIDGE * (weights - prior)
        weights -= np.linalg.solve(curvature, gradient)
    return max(float(weights[0]), 0.01), weights[1] + weights[2:]


@dataclass(frozen=True)
class Thresholds:
    least: tuple[float, ...]  # [classes] the score from which a run is an event
    slope: float
    offsets: tuple[float, ...]  # [classes]

    @staticmethod
    def usual(classes: int) -> Thresholds:
        """For a model that has surveyed no labelled recording: its scores are taken as they are."""
        return Thresholds((USUAL,) * classes, 1.0, (0.0,) * classes)

    @staticmethod
    def of(trials: Sequence[Trial], classes: int, by_detector: bool) -> Thresholds:
        if not trials:
            return Thresholds.usual(classes)
        runs, calls = (np.concatenate([getattr(t, n) for t in trials]) for n in ("runs", "calls"))
        seconds = np.concatenate([t.judged_seconds(t.runs) for t in trials])
        call_seconds = np.concatenate([t.judged_seconds(t.calls) for t in trials])
        is_counted = np.concatenate([t.counted(t.runs) for t in trials])
        is_right = np.concatenate([t.matched(t.runs) for t in trials])
        is_true = np.concatenate([t.touch(t.runs, t.calls) for t in trials])
        least = []
        for label, labelled in enumerate(np.bincount(calls["label"], call_seconds, classes)):
            own = is_counted & (runs["label"] == label)
            least.append(_least_score(runs["score"][own], seconds[own], is_true[own], labelled))
            if not by_detector:  # windows give edges so loosely that time alone would drop calls
                least[-1] = min(least[-1], _fewest_errors(runs["score"][own], is_true[own]))
        slope, offsets = _platt(runs[is_counted], is_right[is_counted], classes)
        return Thresholds(tuple(least), slope, tuple(offsets.tolist()))

    def passes(self, runs: np.ndarray) -> np.ndarray:
        return runs["score"] >= np.take(self.least, runs["label"])

    def probabilities(self, runs: np.ndarray) -> np.ndarray:
        """That each would match a labelled span of its class."""
        return _sigmoid(self.slope * _logits(runs["score"]) + np.take(self.offsets, runs["label"]))
