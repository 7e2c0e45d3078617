"""Constant-Q cepstral coefficients: nine octaves below half the rate, 96 bins in each."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ascgpu.core.frames import Frames, upload
from ascgpu.core.settings import Count, Share
from ascgpu.features.base import Feature
from ascgpu.features.spectrum import EPSILON, emphasise, power, tile_values

_PER_OCTAVE, _OCTAVES, _FIRST_OCTAVE_SAMPLES = 96, 9, 16
_BINS_A_BLOCK = 32  # the blocks' products are added in order, whatever the tiles hold


@dataclass(frozen=True, kw_only=True)
class Cqcc(Feature):
    coefficients: Count = 20
    preemphasis: Share = 0.0

    def compute_batch(self, signals: Frames, rate: int) -> Frames:
        emphasised = emphasise(signals, self.preemphasis)
        return cepstra(emphasised, rate, self.coefficients)


def _bins(rate: int) -> tuple[np.ndarray, np.ndarray]:
    """Centre frequencies and bandwidths in Hz: [K] each."""
    q = 2 ** (1 / _PER_OCTAVE) - 2 ** (-1 / _PER_OCTAVE)
    centres = rate / 2 * 2 ** (np.arange(_OCTAVES * _PER_OCTAVE) / _PER_OCTAVE - _OCTAVES)
    widths = q * (centres + 228.7)
    kept = centres + widths / 2 <= rate / 2
    return centres[kept], widths[kept]


@lru_cache(16)
def _spline_and_dct(rate: int, count: int, device: torch.device) -> Tensor:
    """Resampling onto a uniform axis by a not-a-knot spline, then the DCT, as one [count, K]."""
    knots = _bins(rate)[0]
    knots = knots / knots[0]
    grid = 1 + np.arange(int(_FIRST_OCTAVE_SAMPLES * (knots[-1] - 1)) + 1) / _FIRST_OCTAVE_SAMPLES
    cosines = np.cos(np.pi * np.arange(count) * (np.arange(len(grid))[:, None] + 0.5) / len(grid))
    cosines *= np.sqrt(np.where(np.arange(count) == 0, 1, 2) / len(grid))

    # The second derivatives m at the knots solve left · m = right · values.
    gap, middle = np.diff(knots), np.arange(1, len(knots) - 1)
    left, right = np.zeros((2, len(knots), len(knots)))
    for side, gaps in ((-1, gap[:-1]), (1, gap[1:])):
        left[middle, middle + side] = gaps
        left[middle, middle] += 2 * gaps
        right[middle, middle + side] = 6 / gaps
        right[middle, middle] -= 6 / gaps
    left[0, :3] = gap[1], -gap[0] - gap[1], gap[0]
    left[-1, -3:] = gap[-1], -gap[-2] - gap[-1], gap[-2]

    cell = np.clip(np.searchsorted(knots, grid, "right") - 1, 0, len(gap) - 1)
    along = (grid - knots[cell]) / gap[cell]
    of_values, of_curvatures = np.zeros((2, len(knots), count))
    for knot, share in ((cell, 1 - along), (cell + 1, along)):
        np.add.at(of_values, knot, share[:, None] * cosines)
        np.add.at(of_curvatures, knot, ((share**3 - share) * gap[cell] ** 2 / 6)[:, None] * cosines)
    adjoint = torch.linalg.solve(torch.from_numpy(left.T), torch.from_numpy(of_curvatures))
    folded = torch.from_numpy(of_values) + torch.from_numpy(right.T) @ adjoint
    return folded.T.float().contiguous().to(device)


def _of_equal_clips(samples: Tensor, rate: int, count: int) -> Tensor:
    """[clips, L] gives [clips, frames, count]."""
    (clips, length), device = samples.shape, samples.device
    centres, bandwidths = _bins(rate)
    widths = np.maximum(4, np.floor(bandwidths * length / rate + 0.5)).astype(np.int64)
    firsts = (centres * length / rate).astype(np.int64) - widths // 2
    frames = int(widths[-1])
    spectrum = (torch.fft.rfft(samples.double()) * (2 / length)).to(torch.complex64)
    # In a very short clip a window can reach past either end, where the spectrum is mirrored.
    below, above = spectrum[:, 1:3], spectrum[:, -frames - 1 : length % 2 - 1 or None]
    spectrum = torch.cat([below.flip(-1).conj(), spectrum, above.flip(-1).conj()], -1)

    # The last bin is repeated to fill the last block, and has no weight there.
    blocks = -(-len(centres) // _BINS_A_BLOCK)
    bins = np.minimum(np.arange(blocks * _BINS_A_BLOCK), len(centres) - 1)
    folded = pad(_spline_and_dct(rate, count, device), (0, len(bins) - len(centres)))
    folded = folded.view(count, blocks, _BINS_A_BLOCK).transpose(0, 1)
    sizes, starts = upload(np.stack([widths[bins], firsts[bins] + below.shape[1]]), device)
    step = max(1, tile_values(device) // (2 * frames * clips * _BINS_A_BLOCK))
    total = samples.new_zeros(clips, count, frames)
    for first in range(0, blocks, step):
        tile = slice(first * _BINS_A_BLOCK, (first + step) * _BINS_A_BLOCK)
        size, widest = sizes[tile, None], int(widths[bins[tile][-1]])
        steps = torch.arange(widest, device=device)
        hann = ((steps - size // 2) * (torch.pi / size)).cos_().square_().mul_(steps < size)
        # Starting each window at 0 and not around it changes only the phase of the result.
        windowed = spectrum.new_zeros(clips, len(size), frames)
        parts = torch.view_as_real(spectrum.unfold(1, widest, 1)[:, starts[tile]]).flatten(2)
        target = torch.view_as_real(windowed).flatten(2)[..., : 2 * widest]
        torch.mul(parts, hann.repeat_interleave(2, 1), out=target)
        logs = power(torch.fft.ifft(windowed, norm="forward")).add_(EPSILON).log_()
        products = folded[first : first + step] @ logs.view(clips, -1, _BINS_A_BLOCK, frames)
        for product in products.unbind(1):
            total += product
    return total.mT


def cepstra(signals: Frames, rate: int, count: int) -> Frames:
    """Each clip's [frames, count]. The transform depends on the length, so equal ones share it."""
    parts = []
    for length in np.unique(signals.lengths).tolist():
        alike = np.flatnonzero(signals.lengths == length)
        step = max(1, 2 * tile_values(signals.values.device) // length)
        for members in np.split(alike, range(step, len(alike), step)):
            samples = signals.select(members).contiguous().values.view(-1, length)
            frames = _of_equal_clips(samples, rate, count)
            lengths = [frames.shape[1]] * len(members)
            parts.append((members, Frames.packed(frames.flatten(0, 1).contiguous(), lengths)))
    return Frames.merged(parts).contiguous()
