"""Cutting digital silence out of a recording, so that no frame or delta ever meets it."""

import numpy as np

from ascgpu.core.errors import BadFile
from ascgpu.data.source import Source

LEVEL = 2.0**-16  # what a 16-bit file rounds to zero, so that bit depth does not matter
SHORTEST = 0.05  # seconds; every feature has a frame by then
_BLOCK = 0.01  # seconds of silence that are more than a zero crossing


class Silent(BadFile):
    def __init__(self) -> None:
        super().__init__("holds nothing but digital silence")


def is_silent(samples: np.ndarray) -> bool:
    return not samples.size or max(samples.max(), -samples.min()) < LEVEL


def _first_sound(samples: np.ndarray) -> int:
    step = 4096
    for first in range(0, len(samples), step):
        if not is_silent(block := samples[first : first + step]):
            return first + int((np.abs(block) >= LEVEL).argmax()) // samples.shape[1]
    raise Silent


def _cut(data: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if not len(rows):
        return data, rows
    kept = np.delete(data, rows, 0)
    joins = np.unique(rows - np.arange(len(rows)))
    return kept, joins[(joins > 0) & (joins < len(kept))] / len(kept)


def without_silence(data: np.ndarray, source: Source) -> tuple[np.ndarray, np.ndarray]:
    """Samples [L, channels] or frames [T, V], less the silent ones. Padding changes nothing.

    Also returns where, from 0 to 1, two stretches of sound have been joined.
    """
    if source.input == "features":
        return data, np.empty(0)
    if source.input == "logmel":
        flat = np.flatnonzero(data[:, 0] == data[:, -1])
        flat = flat[np.ptp(data[flat], 1) == 0]  # silence puts every band on the floor
        if len(flat) == len(data):
            raise Silent
        return _cut(data, flat)
    data = data[_first_sound(data) : len(data) - _first_sound(data[::-1])]
    step = round(_BLOCK * source.rate)
    blocks = data[: len(data) // step * step].reshape(-1, step * data.shape[1])
    quiet = np.flatnonzero(np.abs(blocks[:, :: step // 4 + 1]).max(1) < LEVEL)  # a quick sieve
    quiet = quiet[np.abs(blocks[quiet]).max(1) < LEVEL]
    data, joins = _cut(data, (quiet[:, None] * step + np.arange(step)).ravel())
    least = int(np.ceil(SHORTEST * source.rate))
    if len(data) < least:  # a lone click
        return np.resize(data, (least, data.shape[1])), np.empty(0)
    return data, joins
