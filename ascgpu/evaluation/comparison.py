"""Is the difference between two runs real? A paired test and an interval, over recordings."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ascgpu.core.errors import UserError
from ascgpu.evaluation.metrics import Trials, interval
from ascgpu.evaluation.results import PREDICTIONS, read_results

_FLIPS = 10_000


@dataclass(frozen=True)
class Comparison:
    """Differences are the second run's accuracy less the first's, in points."""

    difference: float
    interval: list[float]
    p_value: float
    only_first: int  # clips that only the first run got right
    only_second: int
    clips: int
    groups: int


def paired(trials: Trials, first: np.ndarray, second: np.ndarray) -> Comparison:
    """From which trials each run got right.

    If the runs were equally good, each recording's share of the difference would be as likely to
    have the other sign. The p-value is how often random signs give a difference this large.
    """
    change = second.astype(float) - first
    shares = trials.by_group(100 * change).mean(1)
    rng, moved = np.random.default_rng(0), shares[shares != 0]
    flips = np.concatenate(
        [rng.choice([-1, 1], (100, len(moved))) @ moved for _ in range(_FLIPS // 100)]
    )
    return Comparison(
        float(shares.sum()),
        interval(np.nanmean(trials.resampled(change), 1)),
        float((np.abs(flips) >= abs(shares.sum()) - 1e-9).sum() + 1) / (_FLIPS + 1),
        int((change < 0).sum()),
        int((change > 0).sum()),
        len(change),
        len(shares),
    )


def _rows(run: Path, test_set: bool) -> list[dict[str, str]]:
    results = read_results(run)
    if test_set and "test" not in results:
        raise UserError(f"{run} has no separate test set: it was trained without data.test.")
    path = (run if run.is_dir() else run.parent) / PREDICTIONS
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    expected = results["clips"] + results.get("test", {}).get("clips", 0)
    if len(rows) != expected or not rows[0].keys() >= {
        "path",
        "label",
        "predicted",
        "fold",
        "group",
    }:
        raise UserError(f"{path} has been changed since the run wrote it. Run it again.")
    own = rows[results["clips"] :] if test_set else rows[: results["clips"]]
    return sorted(own, key=lambda row: (row["path"], row["fold"]))


def compare(first: Path, second: Path, test_set: bool = False) -> Comparison:
    one, other = _rows(first, test_set), _rows(second, test_set)
    if [(r["path"], r["label"]) for r in one] != [(r["path"], r["label"]) for r in other]:
        raise UserError(f"{first} and {second} did not score the same clips, so cannot be paired.")

    def numbers(column: str) -> np.ndarray:
        return np.unique([row[column] for row in one], return_inverse=True)[1]

    # Runs with different folds (another seed) share only the pooled recall.
    same = all(a["fold"] == b["fold"] for a, b in zip(one, other, strict=True))
    trials = Trials(numbers("label"), numbers("fold") * same, numbers("group"))
    right = [np.array([row["label"] == row["predicted"] for row in rows]) for rows in (one, other)]
    return paired(trials, *right)
