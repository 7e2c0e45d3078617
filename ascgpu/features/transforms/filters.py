"""Linear maps of frames: torchaudio's mel filterbanks and DCT, band centroids, and deltas."""

import threading
import warnings
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from ascgpu.core.errors import UserError
from ascgpu.core.frames import Frames, upload

ROW_BLOCK = 32  # rows in each product
_BANDS_A_BLOCK = 16
_warnings_in_use = threading.Lock()  # `catch_warnings` is not thread-safe


def row_products(rows: Tensor, weights: Tensor) -> Tensor:
    """[N, K] @ [K, M], in blocks of one shape, so that no row's rounding depends on N."""
    if not rows.is_cpu:
        return rows @ weights
    count = len(rows)
    blocks = max(2, -(-count // ROW_BLOCK))  # a lone block would be shared among the threads
    if count < blocks * ROW_BLOCK:
        rows = pad(rows, (0, 0, 0, blocks * ROW_BLOCK - count))
    products = torch.bmm(rows.unflatten(0, (blocks, -1)), weights.expand(blocks, -1, -1))
    return products.flatten(0, 1)[:count]


@lru_cache(64)
def mel_bank(bins: int, bands: int, rate: int, scale: str, device: torch.device) -> Tensor:
    """[bins, bands]: unit peaks on the `htk` scale, unit areas on `slaney`."""
    from torchaudio.functional import melscale_fbanks

    norm = "slaney" if scale == "slaney" else None
    # A band without a bin is only a constant column.
    with _warnings_in_use, warnings.catch_warnings(action="ignore"), torch.device("cpu"):
        return (
            melscale_fbanks(bins, 0.0, rate // 2, bands, rate, norm, scale).contiguous().to(device)
        )


def _sparse_blocks(bank: Tensor) -> list[tuple[slice, Tensor]]:
    """A filterbank [bins, bands] is mostly zeros: groups of bands, each with only its bins."""
    blocks = []
    for group in bank.flip(1).split(_BANDS_A_BLOCK, 1)[::-1]:
        used = group.any(1).nonzero()[:, 0].tolist() or [0]
        span = slice(used[0], used[-1] + 1)
        blocks.append((span, group[span].flip(1).contiguous()))
    return blocks


@lru_cache(64)
def _mel_blocks(
    bins: int, bands: int, rate: int, scale: str, device: torch.device
) -> list[tuple[slice, Tensor]]:
    return _sparse_blocks(mel_bank(bins, bands, rate, scale, device))


def _filtered(spectra: Tensor, blocks: list[tuple[slice, Tensor]]) -> Tensor:
    return torch.cat([row_products(spectra[:, span], weights) for span, weights in blocks], 1)


def mel(spectra: Tensor, bands: int, rate: int, scale: str) -> Tensor:
    """[T, bins] gives [T, bands]."""
    return _filtered(spectra, _mel_blocks(spectra.shape[1], bands, rate, scale, spectra.device))


@lru_cache(16)
def _rectangles(
    bins: int, bands: int, rate: int, device: torch.device
) -> tuple[list[tuple[slice, Tensor]], Tensor]:
    """The filterbank of each band's Σ w and Σ (f - centre)·w, side by side, and the centres."""
    # Whole numbers decide whether a bin lies exactly on an edge.
    position, band = np.arange(bins)[:, None] * (bands + 1), np.arange(bands)
    inside = (band * (bins - 1) <= position) & (position <= (band + 2) * (bins - 1))
    centres = (band + 1) * rate / 2 / (bands + 1)
    bank = np.stack([inside, inside * (np.linspace(0, rate / 2, bins)[:, None] - centres)], 2)
    return (
        _sparse_blocks(upload(bank.reshape(bins, -1).astype(np.float32), device)),
        upload(centres.astype(np.float32), device),
    )


def centroids(weights: Tensor, bands: int, rate: int) -> Tensor:
    """[T, bins] gives the weighted mean frequency in half-overlapping bands: [T, bands]."""
    blocks, centres = _rectangles(weights.shape[1], bands, rate, weights.device)
    totals, moments = _filtered(weights, blocks).unflatten(1, (bands, 2)).unbind(2)
    return centres + moments / totals.clamp(min=1e-30)


@lru_cache(64)
def _dct_basis(count: int, size: int, first_gain: float, device: torch.device) -> Tensor:
    from torchaudio.functional import create_dct

    if count > size:
        raise UserError(f"Cannot take {count} coefficients of {size} bands: lower coefficients.")
    with torch.device("cpu"):
        basis = create_dct(count, size, "ortho").contiguous()
    basis[:, 0] *= first_gain
    return basis.to(device)


def dct(values: Tensor, count: int, first_gain: float = 1) -> Tensor:
    """The first `count` orthonormal DCT-II coefficients of [T, V]: [T, count]."""
    return row_products(values, _dct_basis(count, values.shape[1], first_gain, values.device))


def block_dct(values: Tensor, blocks: int) -> Tensor:
    """A whole DCT of each of `blocks` runs of columns: [T, V] gives [T, V]."""
    parts = values.tensor_split(min(blocks, values.shape[1]), 1)
    return torch.cat([dct(part, part.shape[1]) for part in parts], 1)


def with_deltas(clips: Frames, orders: int, reach: int, gain: float = 1) -> Frames:
    """Clips that lie end to end, with their deltas and perhaps the deltas of those beside them.

    A delta is gain · Σ m·values[t + m] over m = -reach…reach, with a clip's edges replicated.
    """
    device, steps = clips.values.device, [m for m in range(-reach, reach + 1) if m]
    neighbours = clips.neighbours(steps)
    weights = upload(np.float32(gain) * np.array(steps, np.float32), device)
    weights = weights.expand(neighbours.shape).contiguous()
    columns = [clips.values]
    for _ in range(orders):
        columns.append(
            embedding_bag(neighbours, columns[-1], mode="sum", per_sample_weights=weights)
        )
    return clips.with_values(torch.cat(columns, 1))
