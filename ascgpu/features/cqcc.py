"""Constant-Q cepstral coefficients: nine octaves below half the rate, 96 bins in each."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from ascgpu.features.base import Feature
from ascgpu.features.elementwise import EPSILON, log_, magnitude
from ascgpu.features.spectrum import emphasise
from ascgpu.parallel import each

_PER_OCTAVE, _OCTAVES, _FIRST_OCTAVE_SAMPLES = 96, 9, 16
_TILE_VALUES = {"cpu": 1 << 19, "cuda": 1 << 27}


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


@dataclass(frozen=True, kw_only=True)
class Cqcc(Feature):
    coefficients: int = 20
    preemphasis: float = 0.0

    def compute(self, samples: Tensor, rate: int) -> Tensor:
        length, device = samples.shape[-1], samples.device
        centres, bandwidths = _bins(rate)
        widths = np.maximum(4, np.floor(bandwidths * length / rate + 0.5)).astype(np.int64)
        firsts = (centres * length / rate).astype(np.int64) - widths // 2
        frames = int(widths[-1])
        spectrum = torch.fft.rfft(emphasise(samples, self.preemphasis).double())
        spectrum = (spectrum * (2 / length)).to(torch.complex64)
        # In a very short clip a window can reach past either end, where the spectrum is mirrored.
        below, above = spectrum[..., 1:3], spectrum[..., -frames - 1 : length % 2 - 1 or None]
        spectrum = torch.cat([below.flip(-1).conj(), spectrum, above.flip(-1).conj()], -1)
        folded = _spline_and_dct(rate, self.coefficients, device)

        def work(bins: slice) -> Tensor:
            own = torch.as_tensor(widths[bins], device=device)[:, None]
            widest = int(widths[bins][-1])
            steps = torch.arange(widest, device=device)
            hann = ((steps - own // 2) * (torch.pi / own)).cos_().square_().mul_(steps < own)
            starts = torch.as_tensor(firsts[bins] + below.shape[-1], device=device)
            # Starting each window at 0 and not around it changes only the phase of the result.
            padded = spectrum.new_zeros(*spectrum.shape[:-1], len(own), frames)
            torch.mul(
                spectrum.unfold(-1, widest, 1)[..., starts, :], hann, out=padded[..., :widest]
            )
            power = magnitude(torch.fft.ifft(padded, norm="forward")).square_()
            return folded[:, bins] @ log_(power.add_(EPSILON))

        step = max(16, _TILE_VALUES[device.type] // (frames * samples[..., 0].numel()))
        parts = each(work, [slice(first, first + step) for first in range(0, len(centres), step)])
        return sum(parts[1:], parts[0]).mT.contiguous()
