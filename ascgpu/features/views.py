"""Views of a clip: one vector each, from its frames, whatever its length."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ascgpu.features.base import Summary
from ascgpu.features.elementwise import magnitude

_MOST_COVARIED = 64
_PATCH_FRAMES, _PATCH_BANDS, _PATCH_STEP, _MODULATED_BANDS = 32, 16, 11, 60
_RATE_EDGES = 0, 1, 2, 4, 8, 16, 24, 28, 31, 32  # rising sweeps, then falling ones
_NEIGHBOURS = (-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1)


def _with_bands(frames: Tensor, bands: int) -> Tensor:
    return (
        frames
        if frames.shape[1] == bands
        else functional.adaptive_avg_pool1d(frames[None], bands)[0]
    )


@dataclass(frozen=True)
class Percentiles(Summary):
    """Each band's quiet, usual and loud level; or those of the slopes between bands."""

    slopes: bool = False

    def summarise(self, frames: Tensor) -> Tensor:
        values = frames.diff(dim=1) if self.slopes and frames.shape[1] > 1 else frames
        # NumPy's sort is vectorised; torch's, on a CPU, is not.
        ordered = (
            torch.from_numpy(np.sort(values.numpy(), 0)) if values.is_cpu else values.sort(0)[0]
        )
        return ordered[[round(q * (len(values) - 1)) for q in (0.05, 0.5, 0.95)]].view(1, -1)


@dataclass(frozen=True)
class Covariance(Summary):
    """The matrix logarithm of the frames' covariance, in which plain distances make sense."""

    def summarise(self, frames: Tensor) -> Tensor:
        frames = _with_bands(frames, min(_MOST_COVARIED, frames.shape[1]))
        centred = frames - frames.mean(0)
        spread, axes = torch.linalg.eigh((centred.T @ centred).double() / len(frames))
        logarithm = (axes * (spread.clamp(min=0) + 1e-4).log()) @ axes.T
        rows, columns = torch.triu_indices(len(axes), len(axes), device=frames.device)
        return (logarithm[rows, columns] * torch.where(rows == columns, 1, math.sqrt(2)))[None]


@dataclass(frozen=True)
class Modulation(Summary):
    """The log modulation spectrum, over time and across bands, in five regions of the bands."""

    def summarise(self, frames: Tensor) -> Tensor:
        frames = _with_bands(frames - frames.mean(0), _MODULATED_BANDS)
        frames = functional.pad(frames, (0, 0, 0, max(0, _PATCH_FRAMES - len(frames))))
        patches = frames.unfold(0, _PATCH_FRAMES, _PATCH_FRAMES // 2).unfold(
            1, _PATCH_BANDS, _PATCH_STEP
        )
        over_time = torch.hann_window(_PATCH_FRAMES, device=frames.device)
        across = torch.hann_window(_PATCH_BANDS + 2, False, device=frames.device)[1:-1]
        power = magnitude(torch.fft.rfft2(patches * over_time.outer(across))).square_().mean(0)
        rates = [own.mean(1) for own in power.tensor_split(_RATE_EDGES[1:-1], 1)]
        return (torch.stack(rates, 1) + 1e-2).log().view(1, -1)


@dataclass(frozen=True)
class Patterns(Summary):
    """Local texture: how often each pattern of eight louder neighbours occurs, zone by zone.

    With `ternary`, patterns of quieter neighbours are counted too.
    """

    frame_step: int = 1
    band_step: int = 1
    margin: float = 0.05  # by how much a neighbour must differ, in natural-log power
    ternary: bool = False
    zones: int = 8

    def summarise(self, frames: Tensor) -> Tensor:
        (count, bands), down, across = frames.shape, self.frame_step, self.band_step
        padded = functional.pad(frames[None], (across, across, down, down), "replicate")[0]
        zones = torch.arange(bands, dtype=torch.int32, device=frames.device) * self.zones // bands
        histograms, differs = [], torch.empty_like(frames)
        for compare, sign in ((torch.gt, 1), (torch.lt, -1))[: 1 + self.ternary]:
            codes, limit = torch.zeros_like(frames), frames + sign * self.margin
            for bit, (t, b) in enumerate(_NEIGHBOURS):
                neighbour = padded.narrow(0, (1 + t) * down, count).narrow(
                    1, (1 + b) * across, bands
                )
                codes.add_(compare(neighbour, limit, out=differs), alpha=1 << bit)
            places = codes.int().add_(256 * zones).flatten()
            histograms.append(torch.bincount(places, minlength=256 * self.zones))
        return (torch.cat(histograms) / count).sqrt()[None]
