"""Views of a clip: a few rows each, from its frames, whatever its length."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ascgpu.core.frames import Frames, places_within, repeated, upload
from ascgpu.core.settings import Positive, number, whole
from ascgpu.features.base import AnyFeature, Feature, Input
from ascgpu.features.filters import row_products
from ascgpu.features.mfcc import Mfcc
from ascgpu.features.spectrum import of_one_clip, power, tile_values
from ascgpu.parallel import cores, each
from ascgpu.runtime.modes import in_default_modes
from ascgpu.solvers.linear import batched_inner

Step = Annotated[int, whole(1, 64)]
_QUANTILES = np.array([0.05, 0.5, 0.95])
_STEP_QUANTILES = np.array([0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99])
_CHANGING_ZONES, _SPEEDS = 15, (1, 2, 4, 8, 16)  # the speeds are frames to a mean
_SCATTER_FRAMES = 64
_PATCH_FRAMES, _PATCH_BANDS, _PATCH_STEP, _MODULATED_BANDS = 32, 16, 11, 60
_RATE_EDGES = 0, 1, 2, 4, 8, 16, 24, 28, 31, 32  # rising sweeps, then falling ones
_NEIGHBOURS = (-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1)


@dataclass(frozen=True)
class Summary(Input):
    """A few rows that describe a clip's frames. Only these are kept, not the frames.

    Define `summarise`, or `summarise_batch` for speed.
    """

    of: AnyFeature = field(default_factory=Mfcc)

    @property
    def feature(self) -> Feature:
        return self.of

    @in_default_modes
    def summarise(self, frames: Tensor) -> Tensor:
        """[frames, V] gives [rows, values]."""
        if type(self).summarise_batch is Summary.summarise_batch:
            raise NotImplementedError(f"{type(self).__name__} must define summarise")
        return of_one_clip(self.summarise_batch, frames)

    def summarise_batch(self, clips: Frames) -> Frames:
        return type(clips).of([self.summarise(frames) for frames in clips])


@dataclass(frozen=True)
class Pooled(Summary):
    """One row: each value's mean, then each value's deviation."""

    def summarise_batch(self, clips: Frames) -> Frames:
        return one_row_each(pooled, clips)


@dataclass(frozen=True)
class Percentiles(Summary):
    """Each band's quiet, usual and loud level; or those of the slopes between bands."""

    slopes: bool = False
    levelled: bool = False  # less the mean of the middle bands, so that gain does not matter

    def summarise_batch(self, clips: Frames) -> Frames:
        return one_row_each(percentiles, clips, self)


@dataclass(frozen=True)
class Covariance(Summary):
    """The matrix logarithm of the frames' covariance, in which plain distances make sense."""

    zones: Step = 64  # more bands than this are pooled
    floor: Positive = 1e-4  # added to the variances

    def summarise_batch(self, clips: Frames) -> Frames:
        return one_row_each(log_covariance, clips, self)


@dataclass(frozen=True)
class Modulation(Summary):
    """The log modulation spectrum, over time and across bands, in five regions of the bands."""

    def summarise_batch(self, clips: Frames) -> Frames:
        return one_row_each(modulation, clips)


@dataclass(frozen=True)
class Patterns(Summary):
    """Local binary patterns: how often each set of louder neighbours occurs, zone by zone."""

    frame_step: Step = 1
    band_step: Step = 1
    margin: Annotated[float, number(0)] = 0.05  # that a neighbour must lead by, in log power
    ternary: bool = False  # count the patterns of quieter neighbours too
    zones: Step = 8
    centred: bool = False  # take each band's mean away first, and with it the microphone
    averaged: Step = 1  # work on means of this many frames, which overlap by half
    quantised: bool = False  # to a byte each, in steps of 1/64, for data sets of many clips

    def summarise_batch(self, clips: Frames) -> Frames:
        return one_row_each(patterns, clips, self)


@dataclass(frozen=True)
class Changes(Summary):
    """How far 15 zones of bands rise and fall, at five speeds: percentiles of their steps."""

    def summarise_batch(self, clips: Frames) -> Frames:
        return one_row_each(changes, clips)


def _as_rows(vectors: Tensor) -> Frames:
    return Frames.packed(vectors, np.ones(len(vectors), np.int64))


def one_row_each(view: Callable[..., Tensor], clips: Frames, *settings: Any) -> Frames:
    """`view(clips, *settings)` gives [clips, values]. It gets as many clips as suit the device."""
    groups = clips.in_groups(tile_values(torch.device("cpu")) // clips.width)
    return _as_rows(torch.cat([view(group.contiguous(), *settings) for group in groups]))


def pooled(clips: Frames) -> Tensor:
    means = clips.means()
    centred = clips.centred(means)
    centred.values.square_()
    return torch.cat([means, centred.means().sqrt_()], 1)


def _sorted(values: Tensor) -> Tensor:
    """Along the last axis. NumPy's sort is vectorised; torch's, on a CPU, is not."""
    if not values.is_cpu:
        return values.sort()[0]
    lanes = values.contiguous().flatten(0, -2)
    each(np.ndarray.sort, np.array_split(lanes.numpy(), cores()))
    return lanes.view(values.shape)


def _quantiles(clips: Frames, shares: np.ndarray) -> Tensor:
    """[clips, shares · values]"""
    vectors = clips.values.new_empty(len(clips), len(shares) * clips.width)
    for members, dense in clips.padded(math.inf):
        ranks = np.round(shares * (clips.lengths[members, None, None] - 1)).astype(np.int64)
        picked = _sorted(dense.mT).take_along_dim(upload(ranks, dense.device), 2)
        vectors[upload(members, dense.device)] = picked.mT.flatten(1)
    return vectors


def percentiles(clips: Frames, view: Percentiles) -> Tensor:
    if view.slopes and clips.width > 1:
        clips = clips.with_values(clips.values.diff(dim=1))
    vectors = _quantiles(clips, _QUANTILES)
    if view.levelled:
        middle = slice(clips.width // 10, max(1, clips.width * 6 // 10))
        vectors -= clips.means()[:, middle].mean(1, keepdim=True)
    return vectors


@lru_cache(16)
def _pooling(bands: int, zones: int, device: torch.device) -> Tensor:
    return functional.adaptive_avg_pool1d(torch.eye(bands, device=device)[None], zones)[0]


def _with_bands(clips: Frames, bands: int) -> Frames:
    if clips.width == bands:
        return clips
    pooling = _pooling(clips.width, bands, clips.values.device)
    return clips.with_values(row_products(clips.values, pooling))


def _averaged(clips: Frames, size: int) -> Frames:
    """Means of `size` frames, which overlap by half. A clip too short for that stays as it is."""
    if size == 1:
        return clips
    sizes = np.where(clips.lengths >= 2 * size, size, 1)
    steps = np.maximum(1, sizes // 2)
    counts = (clips.lengths - sizes) // steps + 1
    device = clips.values.device
    windows = Frames.packed(clips.values, counts)
    by_clip = np.stack([clips.starts - windows.starts * steps, steps, sizes - 1], 1)
    origins, strides, lasts = repeated(by_clip, counts, device).T
    firsts = origins + strides * torch.arange(len(strides), device=device)
    rows = firsts[:, None] + torch.arange(size, device=device).minimum(lasts[:, None])
    return windows.with_values(functional.embedding_bag(rows, clips.values, mode="mean"))


def changes(clips: Frames) -> Tensor:
    zones, parts = _with_bands(clips, _CHANGING_ZONES), []
    for size in _SPEEDS:
        slow = _averaged(zones, size)
        lags = np.minimum(min(size, 2), slow.lengths - 1)
        before, after = (
            Frames(slow.values, slow.starts + at, slow.lengths - lags) for at in (0, lags)
        )
        steps = slow.take(after.rows()).sub_(slow.take(before.rows()))
        parts.append(_quantiles(Frames.packed(steps, before.lengths), _STEP_QUANTILES))
    steps = 3 * torch.cat(parts, 1)
    return steps.sign() * (steps.abs() + (steps.square() + 1).sqrt_()).log_()  # asinh


def _logarithms(matrices: Tensor, floor: float) -> Tensor:
    """Of symmetric float64 [N, D, D]. NumPy's would wake its own threads, which starve torch's."""
    spread, axes = torch.linalg.eigh(matrices)
    return (axes * spread.clamp_(min=0).add_(floor).log_()[:, None]) @ axes.mT


def log_covariance(clips: Frames, view: Covariance) -> Tensor:
    clips = _with_bands(clips, min(view.zones, clips.width)).centred()
    device, width = clips.values.device, clips.width
    # In blocks of one length, so that a clip's sums do not depend on the clips beside it.
    owners, blocks = clips.chunks(_SCATTER_FRAMES)
    dense = blocks.dense(_SCATTER_FRAMES, 0).mT
    counts = np.bincount(owners)
    scatters = Frames.packed(batched_inner(dense, dense).flatten(1), counts).means().double()
    covariances = (scatters * upload(counts / clips.lengths, device)[:, None]).view(
        -1, width, width
    )
    rows, columns = torch.triu_indices(width, width, device=device)
    upper = _logarithms(covariances, view.floor)[:, rows, columns]
    return (upper * torch.where(rows == columns, 1, math.sqrt(2))).float()


@lru_cache(8)
def _across_bands(device: torch.device) -> Tensor:
    """The tapered Fourier transform of each region of bands: [bands, regions · 9 · 2 parts]."""
    taper = np.hanning(_PATCH_BANDS + 2)[1:-1]
    waves = np.fft.rfft(np.diag(taper))  # [bands of a region, 9]
    firsts = range(0, _MODULATED_BANDS - _PATCH_BANDS + 1, _PATCH_STEP)
    basis = np.zeros((_MODULATED_BANDS, len(firsts), waves.shape[1]), np.complex64)
    for region, first in enumerate(firsts):
        basis[first : first + _PATCH_BANDS, region] = waves
    return upload(basis.view(np.float32).reshape(_MODULATED_BANDS, -1), device)


def modulation(clips: Frames) -> Tensor:
    clips, device = _with_bands(clips.centred(), _MODULATED_BANDS), clips.values.device
    counts = 1 + np.maximum(0, clips.lengths - _PATCH_FRAMES) // (_PATCH_FRAMES // 2)
    owners, places = places_within(counts)
    firsts = places * (_PATCH_FRAMES // 2)
    across = row_products(clips.values, _across_bands(device))
    patches = Frames(across, clips.starts[owners] + firsts, clips.lengths[owners] - firsts).dense(
        _PATCH_FRAMES, 0
    )
    patches = torch.view_as_complex(patches.unflatten(2, (-1, 2)))  # [patches, 32, regions · 9]
    taper = torch.hann_window(_PATCH_FRAMES, device=device)
    spectra = power(torch.fft.fft(patches.mT * taper))  # [patches, regions · 9, rates]
    means = Frames.packed(spectra.flatten(1), counts).means().view(len(clips), 5, -1, _PATCH_FRAMES)
    rates = [band.mean(3) for band in means.tensor_split(_RATE_EDGES[1:-1], 3)]
    return (torch.stack(rates, 2) + 1e-2).log().flatten(1)


def _counts(bins: Tensor, size: int) -> Tensor:
    """`bincount`, which on a GPU would wait for the highest bin."""
    if bins.is_cpu:
        return torch.bincount(bins, minlength=size)
    return bins.new_zeros(size).index_add_(0, bins, bins.new_ones(1).expand(len(bins)))


def patterns(clips: Frames, view: Patterns) -> Tensor:
    clips = _averaged(clips.centred() if view.centred else clips, view.averaged)
    bands, across, device = clips.width, view.band_step, clips.values.device
    # With its edges repeated, and a spare row at either end, each neighbour is a shift of the flat
    # array. What is computed for those edges is not counted.
    width, size = bands + 2 * across, len(clips.values) * (bands + 2 * across)
    edges = (clips.values[:, at].expand(-1, across) for at in (slice(1), slice(-1, None)))
    padded = torch.cat([next(edges), clips.values, next(edges)], 1)
    rows = functional.pad(clips.neighbours([-view.frame_step, 0, view.frame_step]).T, (1, 1))
    in_time = [padded.index_select(0, some).view(-1) for some in rows]
    # A code counts on from the first bin of its clip and zone; the edges have a zone of their own.
    zones = np.pad(np.arange(bands) * view.zones // bands, across, constant_values=view.zones)
    first_bins = (256 * (view.zones + 1) * np.arange(len(clips))).astype(np.int32)
    by_row = repeated(first_bins, clips.lengths, device)
    by_band = upload(256 * zones.astype(np.int32), device)
    histograms, (limit, differs, codes) = [], padded.new_empty(3, size)
    for compare, sign in ((torch.gt, 1), (torch.lt, -1))[: 1 + view.ternary]:
        torch.add(padded.view(-1), sign * view.margin, out=limit)
        for bit, (time, band) in enumerate(_NEIGHBOURS):
            neighbours = in_time[1 + time].narrow(0, width + band * across, size)
            compare(neighbours, limit, out=differs if bit else codes)
            if bit:
                codes.add_(differs, alpha=1 << bit)
        bins = differs.view(torch.int32).view(-1, width).copy_(codes.view(-1, width))
        bins.add_(by_band).add_(by_row[:, None])
        counts = _counts(bins.view(-1), 256 * (view.zones + 1) * len(clips))
        histograms.append(counts.view(len(clips), -1)[:, :-256])
    shares = torch.cat(histograms, 1) / upload(clips.lengths, device)[:, None]
    roots = shares.add_(2.0**-100).sqrt_().sub_(2.0**-50)  # exact, and a root of 0 is slow on a CPU
    return roots.mul_(64).add_(0.5).clamp_(max=255).to(torch.uint8) if view.quantised else roots
