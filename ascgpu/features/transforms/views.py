"""One vector for each clip of a ragged batch of frames."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ascgpu.core.frames import Frames, places_within, upload
from ascgpu.data import copies
from ascgpu.features.transforms.filters import row_products
from ascgpu.features.transforms.spectrum import power, tile_values
from ascgpu.features.views import Covariance, Patterns, Percentiles
from ascgpu.parallel import cores, each
from ascgpu.solvers.linear import batched_inner

_QUANTILES = np.array([0.05, 0.5, 0.95])
_STEP_QUANTILES = np.array([0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99])
_CHANGING_ZONES, _SPEEDS = 15, (1, 2, 4, 8, 16)  # the speeds are frames to a mean
_SCATTER_FRAMES = 64
_PATCH_FRAMES, _PATCH_BANDS, _PATCH_STEP, _MODULATED_BANDS = 32, 16, 11, 60
_RATE_EDGES = 0, 1, 2, 4, 8, 16, 24, 28, 31, 32  # rising sweeps, then falling ones
_NEIGHBOURS = (-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1)


def of_one_clip(batched: Callable[[Frames], Frames], frames: Any) -> Tensor:
    return batched(Frames.of(frames if isinstance(frames, Tensor) else torch.tensor(frames)))[0]


def _as_rows(vectors: Tensor) -> Frames:
    return Frames.packed(vectors, np.ones(len(vectors), np.int64))


def one_row_each(view: Callable[..., Tensor], clips: Frames, *settings: Any) -> Frames:
    """`view(clips, *settings)` gives [clips, values]. It gets as many clips as suit the device."""
    groups = clips.in_groups(tile_values(torch.device("cpu")) // clips.width)
    return _as_rows(torch.cat([view(group.contiguous(), *settings) for group in groups]))


def fingerprints(clips: Frames) -> Frames:
    clips = clips.contiguous()
    prints = copies.fingerprints(clips.values.cpu().numpy(), clips.lengths)
    return _as_rows(upload(prints, clips.values.device))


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
    owners, places = places_within(counts)
    spans = Frames(clips.values, clips.starts[owners] + places * steps[owners], sizes[owners])
    return Frames.packed(spans.means(), counts)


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
    times, lengths = np.arange(_SCATTER_FRAMES), blocks.lengths[:, None]
    dense = clips.take(blocks.starts[:, None] + np.minimum(times, lengths - 1))
    dense = dense.masked_fill_(upload(times >= lengths, device)[..., None], 0).mT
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
    times = places[:, None] * (_PATCH_FRAMES // 2) + np.arange(_PATCH_FRAMES)
    lengths = clips.lengths[owners, None]
    across = clips.with_values(row_products(clips.values, _across_bands(device)))
    patches = across.take(clips.starts[owners, None] + np.minimum(times, lengths - 1))
    if clips.lengths.min() < _PATCH_FRAMES:  # a short clip is filled with zeros
        patches.masked_fill_(upload(times >= lengths, device)[..., None], 0)
    patches = torch.view_as_complex(patches.unflatten(2, (-1, 2)))  # [patches, 32, regions · 9]
    taper = torch.hann_window(_PATCH_FRAMES, device=device)
    spectra = power(torch.fft.fft(patches.mT * taper))  # [patches, regions · 9, rates]
    means = Frames.packed(spectra.flatten(1), counts).means().view(len(clips), 5, -1, _PATCH_FRAMES)
    rates = [band.mean(3) for band in means.tensor_split(_RATE_EDGES[1:-1], 3)]
    return (torch.stack(rates, 2) + 1e-2).log().flatten(1)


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
    first_bins = np.repeat(np.arange(len(clips)) * (view.zones + 1), clips.lengths)
    by_row, by_band = (upload(256 * bins.astype(np.int32), device) for bins in (first_bins, zones))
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
        counts = torch.bincount(bins.view(-1), minlength=256 * (view.zones + 1) * len(clips))
        histograms.append(counts.view(len(clips), -1)[:, :-256])
    return (torch.cat(histograms, 1) / upload(clips.lengths, device)[:, None]).sqrt_()
