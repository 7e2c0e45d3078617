"""Accuracy as the papers define it, and how far to trust it. All figures are in percent."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

_DRAWS = 2000


def mean_recall(truth: np.ndarray, predicted: np.ndarray) -> float:
    """Over the classes that occur."""
    return float(np.mean([100 * (predicted[truth == c] == c).mean() for c in np.unique(truth)]))


@dataclass(frozen=True)
class Trials:
    """Scored clips: whole numbers, [N] each."""

    truth: np.ndarray
    folds: np.ndarray
    groups: np.ndarray

    def _cells(self) -> np.ndarray:
        cells = np.zeros((self.folds.max() + 1, self.truth.max() + 1))
        np.add.at(cells, (self.folds, self.truth), 1)
        return cells

    @property
    def pooled(self) -> bool:
        """If a fold lacks a class, recall is taken over all folds together, not fold by fold."""
        return not self._cells()[:, np.unique(self.truth)].all()

    def weights(self) -> np.ndarray:
        """Each trial's share of its class's recall."""
        cells = self._cells()
        if self.pooled:
            return 1 / cells.sum(0)[self.truth]
        return 1 / (cells[self.folds, self.truth] * len(cells))

    def by_group(self, values: np.ndarray) -> np.ndarray:
        """Weighted sums [groups, classes that occur]."""
        places = tuple(np.unique(own, return_inverse=True)[1] for own in (self.groups, self.truth))
        table = np.zeros([place.max() + 1 for place in places])
        np.add.at(table, places, self.weights() * values)
        return table

    def resampled(self, values: np.ndarray) -> np.ndarray:
        """Each class's mean of `values` in draws of whole groups: [draws, classes that occur]."""
        sums, totals = self.by_group(100 * values), self.by_group(np.ones(len(values)))
        rng, count, parts = np.random.default_rng(0), len(sums), []
        for _ in range(_DRAWS // 50):
            picks = rng.integers(count, size=(50, count)) + count * np.arange(50)[:, None]
            times = (
                np.bincount(picks.ravel(), minlength=50 * count).reshape(50, count).astype(float)
            )
            with np.errstate(invalid="ignore"):  # a draw may miss a class
                parts.append((times @ sums) / (times @ totals))
        return np.concatenate(parts)


def interval(draws: np.ndarray) -> list[float]:
    return np.nanpercentile(draws, [2.5, 97.5]).round(6).tolist()


def _recall_interval(draws: np.ndarray, groups: int) -> list[float]:
    """Where every group is right, or wrong, draws do not vary: the exact binomial bound then."""
    low, high = interval(draws)
    bound = 100 * 0.025 ** (1 / groups)
    return [bound, 100.0] if low == 100 else [0.0, 100 - bound] if high == 0 else [low, high]


def binomial_interval(accuracy: float, clips: int) -> list[float]:
    """As the challenge printed it. Too narrow, as clips of one recording are alike."""
    half = 1.96 * math.sqrt(max(0, accuracy * (100 - accuracy)) / clips)
    return [max(0.0, accuracy - half), min(100.0, accuracy + half)]


def calibration_error(confidence: np.ndarray, right: np.ndarray, bins: int = 10) -> float:
    """Expected calibration error, as a fraction."""
    place = np.minimum((confidence * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(place, confidence - right)).sum() / len(right))


def log_loss(chances: np.ndarray, truth: np.ndarray) -> float:
    return float(-np.log(np.maximum(chances[np.arange(len(truth)), truth], 1e-15)).mean())


def summary(
    trials: Trials, predicted: np.ndarray, chances: np.ndarray, classes: tuple[str, ...]
) -> dict[str, Any]:
    right = predicted == trials.truth
    recalls, draws = trials.by_group(100 * right).sum(0).round(9), trials.resampled(right)
    occupied = trials.by_group(np.ones(len(right))) > 0
    names = [classes[label] for label in np.unique(trials.truth)]
    confusion = np.zeros((len(classes), len(classes)), int)
    np.add.at(confusion, (trials.truth, predicted), 1)
    return {
        "accuracy": float(recalls.mean()),
        "intervals": {
            "bootstrap": _recall_interval(np.nanmean(draws, 1), len(occupied)),
            "binomial": binomial_interval(float(recalls.mean()), len(right)),
            "recall": dict(
                zip(names, map(_recall_interval, draws.T, occupied.sum(0).tolist()), strict=True)
            ),
        },
        "recall": dict(zip(names, recalls.tolist(), strict=True)),
        "recall_pooled": trials.pooled,
        "confusion": confusion.tolist(),
        "log_loss": log_loss(chances, trials.truth),
        "calibration_error": calibration_error(chances.max(1), right),
        "clips": len(right),
    }
