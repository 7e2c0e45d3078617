"""The thesis's job in scikit-learn, as a whole process: float32, with a class for each core.

Arguments: a DCASE folder of log-mels or audio,
then jobs as K:COMPONENTS, where K is a count or `db`.
Prints each job's accuracy. Features are computed once, and a clustering once for each K.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import scipy.fft
from joblib import Parallel, delayed
from scipy.ndimage import correlate1d
from sklearn.cluster import KMeans
from sklearn.metrics import davies_bouldin_score
from sklearn.mixture import GaussianMixture


def _mfcc(path: Path) -> np.ndarray:
    if path.suffix == ".wav":
        from experiments.benchmark.pool_job import mfcc_of

        return mfcc_of(path)
    parts = [scipy.fft.dct(np.load(path), norm="ortho")[:, :20]]
    for _ in range(2):
        parts.append(correlate1d(parts[-1], np.arange(-4, 5) / 60, 0, mode="nearest"))
    return np.hstack(parts)


def _subclasses(x: np.ndarray, k: str) -> np.ndarray:
    if k == "1":
        return np.zeros(len(x), int)
    counts = range(2, 11) if k == "db" else [int(k)]
    candidates = [KMeans(n, n_init=5, max_iter=100, random_state=0).fit(x).labels_ for n in counts]
    return (
        min(candidates, key=lambda labels: davies_bouldin_score(x, labels))
        if k == "db"
        else candidates[0]
    )


def _class_scores(
    x: np.ndarray, test: np.ndarray, starts: np.ndarray, jobs: list[list[str]]
) -> list[np.ndarray]:
    """For each job, the test clips' scores under one class's best subclass."""
    warnings.simplefilter("ignore")
    members, scores = {k: _subclasses(x, k) for k in {k for k, _ in jobs}}, []
    for k, components in jobs:
        sums = []
        for part in (x[members[k] == subclass] for subclass in np.unique(members[k])):
            mixture = GaussianMixture(
                min(int(components), len(part)),
                covariance_type="diag",
                reg_covar=1e-3,
                max_iter=40,
                random_state=0,
            ).fit(part)
            blocks = [
                mixture.score_samples(test[at : at + 8192]) for at in range(0, len(test), 8192)
            ]
            sums.append(np.add.reduceat(np.concatenate(blocks), starts) if blocks else np.empty(0))
        scores.append(np.max(sums, 0))
    return scores


def main() -> None:
    root, jobs = Path(sys.argv[1]), [job.split(":") for job in sys.argv[2:]]

    def listed(name: str) -> dict[str, str]:
        return dict(line.split("\t")[:2] for line in (root / name).read_text().splitlines())

    labels = listed("meta.txt")
    paths, classes = [root / name for name in labels], sorted(set(labels.values()))
    jobs_for_features = -1 if paths[0].suffix == ".wav" else 1
    frames = dict(zip(labels, Parallel(jobs_for_features)(map(delayed(_mfcc), paths)), strict=True))
    folds = [
        [listed(f"evaluation_setup/fold{n}_{role}.txt") for role in ("train", "evaluate")]
        for n in "1234"
    ]
    accuracies = []
    with Parallel(-1) as parallel:
        for train, test in [*folds, [labels, {}]]:
            training = np.concatenate([frames[name] for name in train])
            mean, deviation = (
                f(training, 0, np.float64).astype(np.float32) for f in (np.mean, np.std)
            )
            tested = (
                np.concatenate([training[:0], *(frames[name] for name in test)]) - mean
            ) / deviation
            starts = np.cumsum([0, *(len(frames[name]) for name in test)])[:-1]
            by_class = (
                np.concatenate([frames[n] for n in train if train[n] == label]) for label in classes
            )
            scores = parallel(
                delayed(_class_scores)((x - mean) / deviation, tested, starts, jobs)
                for x in by_class
            )
            if test:
                truth = np.searchsorted(classes, list(test.values()))
                right = np.argmax(scores, 0) == truth  # [jobs, clips]
                accuracies.append(np.mean([right[:, truth == c].mean(1) for c in set(truth)], 0))
    print(json.dumps((100 * np.mean(accuracies, 0)).tolist()))


if __name__ == "__main__":
    main()
