"""Where a sound starts and stops, more finely than the windows that name it.

Time is in steps of about 0.1 s. `levels` [steps, bands] is a coarse spectrogram in dB.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from torch.nn.functional import adaptive_avg_pool1d

from ascgpu.core.frames import Frames
from ascgpu.features.base import Feature
from ascgpu.features.logmel import FieldLogMel, LogMel
from ascgpu.features.views import Summary

_RANGE = 70.0  # dB below a recording's loudest step, under which all is equally quiet
_LEAST_RISE = 3.0  # dB by which a step stands out from the ambience
_SPREADS = 5.0  # and this many of the usual changes from step to step
_BLIP_STEPS = 3  # a briefer burst must stand out by the least rise again, or it is chance
_JUMP = 6.0  # dB by which one ambience gives way to another
_AMBIENT_WINDOWS = 3  # what lasts this long is the ambience, not a sound on top of it
_NO_GAP = 0.04  # of a window: a pause as brief as this never parts two sounds
_CLEAR = 0.25  # the share of the levels' variance that a change must explain
ONE_WINDOW = 1.1  # a sound of up to this many windows is judged by one
_BANDS = 10


def audible(levels: np.ndarray) -> np.ndarray:
    return np.maximum(levels, levels.max() - _RANGE)


def _around(values: np.ndarray, reach: int) -> np.ndarray:
    """[N, bands] gives a view [N, bands, 2 · reach + 1], with the ends mirrored."""
    padded = np.pad(values, ((reach, reach), (0, 0)), "symmetric")
    return sliding_window_view(padded, 2 * reach + 1, 0)


@dataclass(frozen=True)
class Ambience:
    """A morphological opening of the levels, in blocks of steps.

    It follows a drift or a lasting change exactly, and passes under whatever is brief.
    """

    size: int  # steps in a block
    levels: np.ndarray  # [blocks, bands]
    limits: np.ndarray  # [blocks, bands] above which a step stands out

    @staticmethod
    def of(levels: np.ndarray, window: int) -> Ambience:
        """`window` is in steps."""
        size = max(3, window // 5)
        blocks = np.pad(levels, ((0, -len(levels) % size), (0, 0)), "symmetric")
        blocks = blocks.reshape(-1, size, levels.shape[1])
        reach = max(1, _AMBIENT_WINDOWS * window // size // 2)
        opened = _around(_around(np.median(blocks, 1), reach).min(2), reach).max(2)
        changes = np.abs(np.diff(blocks, axis=1)).mean(1)
        usual_change = np.quantile(_around(changes, reach), 0.3, axis=2)
        limits = opened + np.maximum(_LEAST_RISE, _SPREADS * usual_change)
        # A lasting change may come in the middle of a block.
        return Ambience(size, opened, _around(limits, 1).max(2))

    @cached_property
    def jumps(self) -> np.ndarray:
        """The steps at about which it changes at once."""
        is_jump = np.abs(np.diff(self.levels, axis=0)).max(1) > _JUMP
        return self.size * (1 + np.flatnonzero(is_jump))


def sounds(levels: np.ndarray, ambience: Ambience, window: int) -> np.ndarray:
    """[sounds, 2]: the first step and the stop of each thing that stands out in some band.

    Bursts that fit in one window, such as barks, are one sound.
    """
    excess = (levels - ambience.limits.repeat(ambience.size, 0)[: len(levels)]).max(1)
    bursts = np.flatnonzero(np.diff(excess > 0, prepend=False, append=False)).reshape(-1, 2)
    peaks = np.maximum.reduceat(excess, bursts[:, 0])
    bursts = bursts[(peaks > _LEAST_RISE) | (np.diff(bursts)[:, 0] >= _BLIP_STEPS)]
    # The click or the swell with which a new ambience sets in is part of that ambience.
    near_jumps = ambience.jumps.searchsorted(
        bursts[:, ::-1] + 2 * ambience.size * np.array([-1, 1])
    )
    bursts = bursts[near_jumps[:, 0] >= near_jumps[:, 1]]
    firsts, stops = bursts.T.tolist()
    # Gaps close from the shortest on. Each end of a sound knows the burst at its other end.
    other_end, is_closed = list(range(len(firsts))), np.zeros(len(firsts), bool)
    gaps = np.subtract(firsts[1:], stops[:-1])
    for gap in gaps.argsort(kind="stable").tolist():
        left, right = other_end[gap], other_end[gap + 1]
        if gaps[gap] <= window * _NO_GAP or stops[right] - firsts[left] <= window * ONE_WINDOW:
            other_end[left], other_end[right], is_closed[gap] = right, left, True
    return np.stack([bursts[~np.roll(is_closed, 1), 0], bursts[~is_closed, 1]], 1)


def change_point(levels: np.ndarray, edge: int, reach: int) -> int:
    """The step near `edge` before and after which the levels differ most, if they clearly do."""
    before = np.arange(max(1, edge - reach), min(len(levels) - 1, edge + reach) + 1)
    centred = levels - levels.mean(0)
    explained = np.square(centred.cumsum(0)[before - 1]).sum(1) * len(levels)
    explained /= before * (len(levels) - before)
    is_clear = explained.max() > _CLEAR * np.square(centred).sum()
    return int(before[explained.argmax()]) if is_clear else edge


@dataclass(frozen=True)
class Levels(Summary):
    """A row for every `frames` frames: the mean power in a few wide bands, in dB."""

    frames: int = 5

    keeps_silence = True

    def summarise_batch(self, clips: Frames) -> Frames:
        power = clips.values.clamp(-60, 60).exp_()
        owners, steps = clips.with_values(power).chunks(self.frames)
        bands = adaptive_avg_pool1d(steps.means()[None], min(_BANDS, clips.width))[0]
        return Frames.packed(10 * bands.log10(), np.bincount(owners))


def log_power_among(features: Iterable[Feature]) -> LogMel | FieldLogMel:
    """One that is computed anyway, if there is one."""
    for feature in features:
        if feature.channel == "mono" and (
            isinstance(feature, FieldLogMel) or (isinstance(feature, LogMel) and feature.squared)
        ):
            return feature
    return LogMel(scale="htk", squared=True, floor=1e-6)  # which shares the MFCC's spectrum
