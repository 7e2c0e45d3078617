"""One spectrum for windows that overlap. Each still gets exactly the frames that it would alone."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
from torch import Tensor

from ascgpu.core.frames import Frames
from ascgpu.features import spectrum
from ascgpu.features.spectrum import Framing

_PROBES = np.linspace(0, 1, 64)


def shifts_of(clips: np.ndarray, rate: int) -> np.ndarray:
    """[clips]: how many samples after the one before it each starts; 0 if in another file."""
    starts = np.round(np.array([clip.start for clip in clips]) * rate).astype(np.int64)
    if not starts.any():
        return starts
    is_same_file = [False, *(one.origin is other.origin for one, other in pairwise(clips))]
    return np.diff(starts, prepend=0) * is_same_file


def _repeating(signals: Frames, shifts: np.ndarray, hop: int, least: int) -> np.ndarray:
    """The signals that start with `least` or more of the last samples of the one before."""
    shared = np.roll(signals.lengths, 1) - shifts
    fits = (shifts > 0) & (shifts % hop == 0) & (least <= shared) & (shared <= signals.lengths)
    if not len(later := np.flatnonzero(fits)):
        return later
    # Two windows may have been mixed down from their channels in different ways.
    times = (_PROBES * (shared[later, None] - 1)).astype(np.int64)
    here = signals.take(signals.starts[later, None] + times)
    before = signals.take((signals.starts[later - 1] + shifts[later])[:, None] + times)
    return later[(here == before).flatten(1).all(1).cpu().numpy()]


def project(
    signals: Frames,
    rate: int,
    framing: Framing,
    heads: Sequence[Callable[[spectrum.Spectra], Tensor]],
    shifts: np.ndarray | None,
) -> list[Frames]:
    """As `spectrum.project`. `shifts` [signals] says where each starts within the one before it.

    Of a signal that repeats samples, only its first frames and its new ones are computed.
    """
    length, hop = round(framing.window * rate), max(1, round(framing.hop * rate))
    edge = -(-length // hop) + 1  # frames at either end of a signal that may feel that end
    least = (3 * edge + 1) * hop + 2 * length
    if shifts is None or not len(later := _repeating(signals, shifts, hop, least)):
        return spectrum.project(signals, rate, framing, heads)
    steps = shifts[later] // hop
    counts = 1 + (signals.lengths - (0 if framing.centred else length)) // hop
    skipped = counts[later - 1] - steps - 2 * edge  # frames before each one's tail
    lengths = signals.lengths.copy()
    lengths[later] = edge * hop + length
    parts = Frames(
        signals.values,
        np.concatenate([signals.starts, signals.starts[later] + skipped * hop]),
        np.concatenate([lengths, signals.lengths[later] - skipped * hop]),
    )
    projected = spectrum.project(parts, rate, framing, heads)
    firsts = projected[0].starts
    rows = [np.arange(first, first + count) for first, count in zip(firsts, counts, strict=False)]
    for signal, step, skip, tail in zip(later, steps, skipped, firsts[len(signals) :], strict=True):
        rows[signal][edge : skip + edge] = rows[signal - 1][step + edge : step + skip + edge]
        rows[signal][skip + edge :] = np.arange(tail + edge, tail + counts[signal] - skip)
    return [Frames.packed(bands.take(np.concatenate(rows)), counts) for bands in projected]
