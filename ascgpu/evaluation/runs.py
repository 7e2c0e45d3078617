"""Runs: times in which one class stays active, as an array. Those that pass become events."""

import numpy as np

RUN = np.dtype([("label", "i4"), ("start", "f8"), ("end", "f8"), ("score", "f8")])
_TOUCHING = 1e-7  # seconds


def runs_of(labels: object, starts: np.ndarray, ends: object, scores: object = 1.0) -> np.ndarray:
    runs = np.empty(len(starts), RUN)
    runs["label"], runs["start"], runs["end"], runs["score"] = labels, starts, ends, scores
    return runs


def bounds_of(runs: np.ndarray) -> np.ndarray:
    """[runs, 2]: starts and ends."""
    return np.stack([runs["start"], runs["end"]], 1)


def joined(runs: np.ndarray) -> np.ndarray:
    """By label and time. Those of a label that touch become one, with their highest score."""
    if not len(runs := runs[np.lexsort((runs["start"], runs["label"]))]):
        return runs
    opens = (np.diff(runs["label"]) != 0) | (runs["start"][1:] > runs["end"][:-1] + _TOUCHING)
    firsts = np.flatnonzero(np.append(True, opens))
    ends, scores = (np.maximum.reduceat(runs[name], firsts) for name in ("end", "score"))
    return runs_of(runs["label"][firsts], runs["start"][firsts], ends, scores)


def union(times: np.ndarray) -> np.ndarray:
    """[N, 2] starts and ends, as the fewest that cover the same time, in order."""
    times = times[times[:, 0].argsort()]
    reached = np.maximum.accumulate(times[:, 1])
    gaps = np.flatnonzero(times[1:, 0] > reached[:-1] + _TOUCHING)
    if not len(times):
        return times
    return np.stack([times[np.append(0, gaps + 1), 0], reached[np.append(gaps, -1)]], 1)


def seconds_within(times: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """How much of each start to its end lies in `times` [N, 2], which are apart and in order."""
    if not len(times):
        return np.zeros(len(starts))
    elapsed = np.append(0, np.diff(times)[:, 0].cumsum()).repeat(2)[1:-1]
    return np.interp(ends, times.ravel(), elapsed) - np.interp(starts, times.ravel(), elapsed)
