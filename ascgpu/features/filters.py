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


def in_whole_blocks(rows: int) -> int:
    """The rows that the products work on. A lone block would be shared among the threads."""
    return max(2, -(-rows // ROW_BLOCK)) * ROW_BLOCK


def _in_blocks(rows: Tensor) -> Tensor:
    """[N, K] as [blocks, ROW_BLOCK, K], filled up with zeros."""
    count, width = rows.shape
    if count < (filled := in_whole_blocks(count)):
        rows = pad(rows, (0, 0, 0, filled - count))
    return rows.view(filled // ROW_BLOCK, ROW_BLOCK, width)


def _first_rows(blocks: Tensor, count: int) -> Tensor:
    rows = blocks.view(-1, blocks.shape[2])
    return rows if rows.shape[0] == count else rows[:count]


def row_products(rows: Tensor, weights: Tensor) -> Tensor:
    """[N, K] @ [K, M], in blocks of one shape, so that no row's rounding depends on N."""
    if not rows.is_cpu:
        return rows @ weights
    blocks = _in_blocks(rows)
    return _first_rows(torch.bmm(blocks, weights.expand(blocks.shape[0], -1, -1)), rows.shape[0])


class _SparseBank:
    """A filterbank [bins, bands] is mostly zeros: groups of bands, each with only its bins."""

    def __init__(self, bank: Tensor) -> None:
        self._groups = []
        for group in bank.flip(1).split(_BANDS_A_BLOCK, 1)[::-1]:
            used = group.any(1).nonzero()[:, 0].tolist() or [0]
            self._groups.append((used[0], group[used[0] : used[-1] + 1].flip(1).contiguous()))
        self._repeated = lru_cache(8)(self._repeated_for)

    def _repeated_for(self, blocks: int) -> list[tuple[int, int, Tensor]]:
        return [(first, len(w), w.expand(blocks, -1, -1)) for first, w in self._groups]

    def __call__(self, spectra: Tensor) -> Tensor:
        """[T, bins] gives [T, bands], as `row_products` would."""
        blocks = _in_blocks(spectra) if spectra.is_cpu else spectra[None]
        groups = self._repeated(blocks.shape[0])
        parts = [torch.bmm(blocks.narrow(2, first, bins), w) for first, bins, w in groups]
        return _first_rows(torch.cat(parts, 2), spectra.shape[0])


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


@lru_cache(64)
def _sparse_mel(bins: int, bands: int, rate: int, scale: str, device: torch.device) -> _SparseBank:
    return _SparseBank(mel_bank(bins, bands, rate, scale, device))


def mel(spectra: Tensor, bands: int, rate: int, scale: str) -> Tensor:
    """[T, bins] gives [T, bands]."""
    return _sparse_mel(spectra.shape[1], bands, rate, scale, spectra.device)(spectra)


def triangle_bank(bins: int, edges: tuple[float, ...]) -> np.ndarray:
    """[bins, bands] that each add up to 1, from edges in cycles a sample. None is empty."""
    places = np.array(edges) * 2 * (bins - 1)
    offsets, widths = np.arange(bins)[:, None] - places[1:-1], np.diff(places).clip(min=1)
    bank = np.minimum(1 + offsets / widths[:-1], 1 - offsets / widths[1:]).clip(0)
    return (bank / bank.sum(0)).astype(np.float32)


@lru_cache(16)
def _sparse_triangles(bins: int, edges: tuple[float, ...], device: torch.device) -> _SparseBank:
    return _SparseBank(upload(triangle_bank(bins, edges), device))


def triangles(spectra: Tensor, edges: tuple[float, ...]) -> Tensor:
    """[T, bins] gives [T, bands]."""
    return _sparse_triangles(spectra.shape[1], edges, spectra.device)(spectra)


@lru_cache(16)
def _rectangles(
    bins: int, bands: int, rate: int, device: torch.device
) -> tuple[_SparseBank, Tensor]:
    """The filterbank of each band's Σ w and Σ (f - centre)·w, side by side, and the centres."""
    # Whole numbers decide whether a bin lies exactly on an edge.
    position, band = np.arange(bins)[:, None] * (bands + 1), np.arange(bands)
    inside = (band * (bins - 1) <= position) & (position <= (band + 2) * (bins - 1))
    centres = (band + 1) * rate / 2 / (bands + 1)
    bank = np.stack([inside, inside * (np.linspace(0, rate / 2, bins)[:, None] - centres)], 2)
    return (
        _SparseBank(upload(bank.reshape(bins, -1).astype(np.float32), device)),
        upload(centres.astype(np.float32), device),
    )


def centroids(weights: Tensor, bands: int, rate: int) -> Tensor:
    """[T, bins] gives the weighted mean frequency in half-overlapping bands: [T, bands]."""
    bank, centres = _rectangles(weights.shape[1], bands, rate, weights.device)
    totals, moments = bank(weights).unflatten(1, (bands, 2)).unbind(2)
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
