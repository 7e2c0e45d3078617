"""Where a sound starts and stops, more finely than the windows that name it.

Time is in steps of about 0.1 s. `levels` [steps, bands] is a coarse spectrogram in dB.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_RANGE = 70.0  # dB below a recording's loudest step, under which all is equally quiet
_LEAST_RISE, _SPREADS = (
    3.0,
    5.0,
)  # a step stands out by this many dB, and by this many usual changes
_AMBIENT_WINDOWS = 3  # what lasts this long is the ambience, not a sound on top of it
_BUSIER = 3.0  # times the share of prominent steps that make one side the foreground


@dataclass
class Run:
    state: int
    first: int
    stop: int


def audible(levels: np.ndarray) -> np.ndarray:
    return np.maximum(levels, levels.max() - _RANGE)


def _around(values: np.ndarray, reach: int) -> np.ndarray:
    """[N, bands] gives a view [N, bands, 2 · reach + 1], with the ends mirrored."""
    padded = np.pad(values, ((reach, reach), (0, 0)), "symmetric")
    return sliding_window_view(padded, 2 * reach + 1, 0)


def prominent(levels: np.ndarray, window: int) -> np.ndarray:
    """[steps] bool: which stand out from the ambience in some band. `window` is in steps.

    The ambience is a morphological opening of the levels: it follows a drift or a lasting change
    exactly, and passes under whatever is brief.
    """
    size = max(3, window // 5)
    blocks = np.pad(levels, ((0, -len(levels) % size), (0, 0)), "symmetric")
    blocks = blocks.reshape(-1, size, levels.shape[1])
    reach = max(1, _AMBIENT_WINDOWS * window // size // 2)
    ambience = _around(_around(np.median(blocks, 1), reach).min(2), reach).max(2)
    changes = np.abs(np.diff(blocks, axis=1)).mean(1)
    usual_change = np.quantile(_around(changes, reach), 0.3, axis=2)
    limits = ambience + np.maximum(_LEAST_RISE, _SPREADS * usual_change)
    # A lasting change may come in the middle of a block.
    return (levels > _around(limits, 1).max(2).repeat(size, 0)[: len(levels)]).any(1)


def _change_point(levels: np.ndarray, low: int, high: int) -> int | None:
    """The step from `low` to `high` before and after which the levels differ most, if clearly."""
    before = np.arange(max(1, low), min(len(levels) - 1, high) + 1)
    if not len(before):
        return None
    centred = levels - levels.mean(0)
    explained = np.square(centred.cumsum(0)[before - 1]).sum(1) * len(levels)
    explained /= before * (len(levels) - before)
    is_clear = explained.max() > 0.25 * np.square(centred).sum()
    return int(before[explained.argmax()]) if is_clear else None


def _last_of_sound(is_prominent: np.ndarray, edge: int, window: int) -> int | None:
    """The step after a sound that the windows let end at `edge`."""
    if not len(inside := np.flatnonzero(is_prominent[max(0, edge - window) : edge])):
        return None
    stop = max(0, edge - window) + int(inside[-1]) + 1
    while stop < min(len(is_prominent) - 1, edge + window // 2) and is_prominent[stop]:
        stop += 1
    return stop


def _edge_between(
    before: Run, after: Run, levels: np.ndarray, is_prominent: np.ndarray, window: int
) -> int:
    low, high = (
        max(before.first, after.first - 2 * window),
        min(after.stop, after.first + 2 * window),
    )
    edge, near = after.first - low, is_prominent[low:high]
    left, right = near[:edge].mean(), near[edge:].mean()
    if left > _BUSIER * right and (stop := _last_of_sound(near, edge, window)):
        return low + stop
    if right > _BUSIER * left and (stop := _last_of_sound(near[::-1], len(near) - edge, window)):
        return high - stop
    change = _change_point(levels[low:high], edge - window // 2, edge + window // 2)
    return low + (change or edge)


def place(runs: list[Run], levels: np.ndarray, is_prominent: np.ndarray, window: int) -> None:
    """Move the edges between runs, which cover all steps. Each run keeps a step at least.

    Between a sound and its quieter surroundings the edge is where the sound stands out no more.
    Between two sounds, or two ambiences, it is where the levels change.
    """
    for before, after in pairwise(runs):
        before.stop = after.first = _edge_between(before, after, levels, is_prominent, window)
