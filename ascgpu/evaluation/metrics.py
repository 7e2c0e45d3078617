"""Accuracy as the papers define it, and how far to trust it. All figures are in percent."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ascgpu.report.record import precision_and_f1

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
        places = tuple(np.unique(ids, return_inverse=True)[1] for ids in (self.groups, self.truth))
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


def _student(freedom: float) -> float:
    """The 97.5% point of Student's t."""
    # With t = √freedom · tan θ, the density of θ is proportional to cos(θ) ** (freedom - 1).
    edges = np.linspace(0, math.atan(13 / math.sqrt(freedom)), 2001)
    mass = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1)) * edges[1]
    whole = math.exp(math.lgamma(freedom / 2) - math.lgamma(freedom / 2 + 0.5)) * math.pi**0.5 / 2
    return math.sqrt(freedom) * math.tan(np.interp(0.95 * whole, mass, edges[1:]))


def _effective_count(weights: np.ndarray) -> float:
    """How many equal groups would tell as much as groups with these weights."""
    return float(weights.sum() ** 2 / np.square(weights).sum())


def interval(draws: np.ndarray, groups: float = math.inf) -> list[float]:
    """The middle 95% of bootstrap draws, widened as Student's t is if they are of few `groups`."""
    bounds, centre = np.nanpercentile(draws, [2.5, 97.5]), np.nanmean(draws)
    if groups < math.inf:
        freedom = max(groups - 1, 1)
        bounds = centre + (bounds - centre) * _student(freedom) / 1.96 * math.sqrt(1 + 1 / freedom)
    return bounds.round(6).tolist()


def _recall_interval(
    recalls: np.ndarray, draws: np.ndarray, weights: np.ndarray, clips: np.ndarray
) -> list[float]:
    """For the mean of `recalls` [classes], from their `draws` and the `weights` [groups, classes].

    A bootstrap cannot draw what it has not seen: five clips that were all missed are missed in
    every draw. So the interval also covers Clopper and Pearson's, for as many independent trials as
    each class's clips are worth. Its one further failure or success goes to the class with fewest.
    """
    weights = weights[weights.any(1)]
    if len(weights) == 1:  # nothing shows how another recording would do
        return [0.0, 100.0]
    if (recalls == 100).all() or (recalls == 0).all():  # the exact bound, with a group as a trial
        bound = 100 * 0.025 ** (1 / min(len(weights), len(recalls) * (weights > 0).sum(0).min()))
        return [bound, 100.0] if recalls[0] else [0.0, 100 - bound]
    shares, groups = recalls.clip(0, 100) / 100, np.array([*map(_effective_count, weights.T)])
    variances = np.nanvar(draws / 100, 0) * groups / np.maximum(groups - 1, 1e-9)
    variances *= (_student(max(_effective_count(weights.sum(1)) - 1, 1)) / 1.96) ** 2
    varies = variances > 1e-12
    worth = np.where(varies, shares * (1 - shares) / np.where(varies, variances, 1), groups)
    trials = np.clip(worth, groups, np.maximum(clips, groups))
    rng, further = np.random.default_rng(0), np.arange(len(trials)) == trials.argmin()
    exact = []
    for successes, failures, point in (0, further, 2.5), (further, 0, 97.5):
        counts = trials * shares + successes + 1e-9, trials * (1 - shares) + failures + 1e-9
        exact.append(np.percentile(100 * rng.beta(*counts, (_DRAWS, len(trials))).mean(1), point))
    means = np.nanmean(draws[~np.isnan(draws).all(1)], 1)
    low, high = interval(means, _effective_count(weights.sum(1)))
    return np.clip([min(low, exact[0]), max(high, exact[1])], 0, 100).round(6).tolist()


def binomial_interval(accuracy: float, clips: int) -> list[float]:
    """As the challenge printed it. Too narrow, as clips of one recording are alike."""
    half = 1.96 * math.sqrt(max(0, accuracy * (100 - accuracy)) / clips)
    return [max(0.0, accuracy - half), min(100.0, accuracy + half)]


def calibration_error(confidence: np.ndarray, right: np.ndarray, bins: int = 10) -> float:
    """Expected calibration error, as a fraction."""
    place = np.minimum((confidence * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(place, confidence - right)).sum() / len(right))


def log_loss(probabilities: np.ndarray, truth: np.ndarray) -> float:
    return float(-np.log(np.maximum(probabilities[np.arange(len(truth)), truth], 1e-15)).mean())


def summary(
    trials: Trials, predicted: np.ndarray, probabilities: np.ndarray, classes: tuple[str, ...]
) -> dict[str, Any]:
    right = predicted == trials.truth
    recalls, draws = trials.by_group(100 * right).sum(0).round(9), trials.resampled(right)
    weights, present = trials.by_group(np.ones(len(right))), np.unique(trials.truth)
    names = [classes[label] for label in present]
    confusion = np.zeros((len(classes), len(classes)), int)
    np.add.at(confusion, (trials.truth, predicted), 1)
    true_counts = confusion.sum(1)

    def interval_over(columns: slice) -> list[float]:
        clips = true_counts[present][columns]
        return _recall_interval(recalls[columns], draws[:, columns], weights[:, columns], clips)

    return {
        "accuracy": float(recalls.mean()),
        "intervals": {
            "bootstrap": interval_over(slice(None)),
            "binomial": binomial_interval(float(recalls.mean()), len(right)),
            "recall": {name: interval_over(slice(c, c + 1)) for c, name in enumerate(names)},
        },
        "recall": dict(zip(names, recalls.tolist(), strict=True)),
        **precision_and_f1(confusion, classes),
        "recall_pooled": trials.pooled,
        "confusion": confusion.tolist(),
        "log_loss": log_loss(probabilities, trials.truth),
        "calibration_error": calibration_error(probabilities.max(1), right),
        "clips": len(right),
    }
