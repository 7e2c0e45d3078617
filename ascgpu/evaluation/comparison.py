"""Is the difference between two runs real? A paired test and an interval, over recordings."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np

from ascgpu.audio.formats import AUDIO_SUFFIXES
from ascgpu.core.errors import UserError
from ascgpu.evaluation.metrics import Trials, interval
from ascgpu.evaluation.results import Results, ScoredClip
from ascgpu.report.text import is_about_clips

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
        interval(np.nanmean(trials.resampled(change), 1), len(shares)),
        float((np.abs(flips) >= abs(shares.sum()) - 1e-9).sum() + 1) / (_FLIPS + 1),
        int((change < 0).sum()),
        int((change > 0).sum()),
        len(change),
        len(shares),
    )


def _without_suffix(clip: ScoredClip) -> str:
    """`a.wav`, and the `a.npy` or `a.wav.npy` that was extracted from it, are one clip."""
    file, mark, times = clip.path.partition("#t=")
    path = PurePosixPath(file.removesuffix(".npy"))
    stem = path.with_suffix("") if path.suffix.lower() in AUDIO_SUFFIXES else path
    return f"{stem}{mark}{times.partition(',')[0]}"  # arrays end on a whole frame


def _scored(results: Results, test_set: bool) -> list[ScoredClip]:
    if test_set and not results.test:
        raise UserError("A run has no separate test set: it was trained without data.test.")
    if not is_about_clips(results):
        raise UserError("A detector's runs have no clips to pair. Use summarize, with some seeds.")
    clips = (
        results.predictions[results.clips :] if test_set else results.predictions[: results.clips]
    )
    if not clips:
        raise UserError("A run has no score to compare: it had too few clips.")
    return sorted(clips, key=lambda c: (_without_suffix(c), c.path.removesuffix(".npy"), c.fold))


def compare(first: Results, second: Results, test_set: bool = False) -> Comparison:
    """Of two results on the same clips, which one may have had as audio and one as arrays."""
    one, other = _scored(first, test_set), _scored(second, test_set)
    if [(_without_suffix(c), c.label) for c in one] != [
        (_without_suffix(c), c.label) for c in other
    ]:
        raise UserError("The runs did not score the same clips, so they cannot be paired.")

    def numbers(values: Iterable[str]) -> np.ndarray:
        return np.unique(list(values), return_inverse=True)[1]

    # Runs with different folds (another seed) share only the pooled recall.
    same_folds = all(a.fold == b.fold for a, b in zip(one, other, strict=True))
    folds = numbers(clip.fold for clip in one) * same_folds
    trials = Trials(numbers(c.label for c in one), folds, numbers(c.group for c in one))
    right = [np.array([clip.label == clip.predicted for clip in clips]) for clips in (one, other)]
    return paired(trials, *right)
