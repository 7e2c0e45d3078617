"""Framing and the short-time spectrum of a ragged batch, a tile of frames at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from importlib import import_module
from types import ModuleType
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from ascgpu.audio.arrays import pcm_scale
from ascgpu.core.errors import BadFile
from ascgpu.core.frames import Frames, repeated, upload
from ascgpu.features import filters
from ascgpu.runtime import memory
from ascgpu.solvers.kernels import can_fuse

EPSILON = 2.0**-52  # MATLAB's eps, which the papers' programs add


@dataclass(frozen=True)
class Framing:
    """Window and hop are in seconds. Centred frames are those of `torch.stft`."""

    window: float
    hop: float
    taper: Literal["hamming", "periodic_hamming", "matlab_hann"] = "hamming"
    centred: bool = False
    preemphasis: float = 0.0


def fused_kernels(device: torch.device) -> ModuleType | None:
    """The Triton twins of the steps that touch every sample, or None where they cannot run."""
    return import_module("ascgpu.features.kernels") if can_fuse(device) else None


def tile_values(device: torch.device) -> int:
    """Floats to work on at a time. On a CPU, each thread's share stays in its cache."""
    if device.type == "cpu":
        return torch.get_num_threads() << 19
    # A feature's intermediate values take up to about eight tiles.
    return memory.working_bytes(device, parts=24, most=1 << 29) // 4


def as_samples(samples: Any) -> Tensor:
    """An array or a tensor as float32. Integers are PCM."""
    samples = (samples if isinstance(samples, Tensor) else torch.tensor(samples)).detach()
    if samples.is_floating_point():
        return samples.float()
    return samples / pcm_scale(samples.element_size()) - (not samples.is_signed()) * 1.0


def of_equal_lengths(
    compute_batch: Callable[[Frames, int], Frames], samples: Tensor, rate: int
) -> Tensor:
    """Samples [..., L] give [..., frames, values]."""
    lengths = np.full(samples.shape[:-1].numel(), samples.shape[-1])
    frames = compute_batch(Frames.packed(samples.contiguous().view(-1, 1), lengths), rate)
    return frames.contiguous().values.view(*samples.shape[:-1], -1, frames.width)


def emphasise(signals: Frames, factor: float) -> Frames:
    """x[n] - factor · x[n - 1], within each signal."""
    if not factor:
        return signals
    emphasised = torch.empty_like(signals.values)
    torch.mul(signals.values[:-1], -factor, out=emphasised[1:])
    emphasised.index_fill_(0, upload(signals.starts, emphasised.device), 0)
    return signals.with_values(emphasised.add_(signals.values))


def power(spectra: Tensor) -> Tensor:
    """Squared magnitudes, several times as fast as through `abs`. The spectra are overwritten."""
    squares = torch.view_as_real(spectra)
    return torch.add(*squares.mul_(squares).unbind(-1))


@dataclass
class Spectra:
    """Some frames' spectra. Features share what it returns, and so must not change that."""

    transformed: Tensor  # [T, bins] complex
    rate: int
    _values: dict[bool, Tensor] = field(default_factory=dict)
    _bands: dict[tuple[int, str, bool], Tensor] = field(default_factory=dict)

    def values(self, squared: bool) -> Tensor:
        """[T, bins]"""
        if not self._values:
            # The fused mel kernel reads the complex values, so they must then stay as they are.
            shared = fused_kernels(self.transformed.device)
            self._values[True] = power(self.transformed.clone() if shared else self.transformed)
        if squared not in self._values:
            self._values[False] = self._values[True].sqrt()
        return self._values[squared]

    def mel(self, bands: int, scale: str, squared: bool) -> Tensor:
        """[T, bands]"""
        key, device = (bands, scale, squared), self.transformed.device
        if key not in self._bands:
            if kernels := fused_kernels(device):
                bank = filters.mel_bank(self.transformed.shape[1], bands, self.rate, scale, device)
                self._bands[key] = kernels.mel(self.transformed, bank, squared)
            else:
                self._bands[key] = filters.mel(self.values(squared), bands, self.rate, scale)
        return self._bands[key]


@lru_cache(64)
def taper_of(shape: str, length: int, device: torch.device) -> Tensor:
    if shape == "matlab_hann":  # a longer Hann without its two zeros
        return torch.hann_window(length + 2, periodic=False, device=device)[1:-1].contiguous()
    return torch.hamming_window(length, periodic=shape == "periodic_hamming", device=device)


def _tapered_tiles(
    samples: Tensor,
    signals: np.ndarray,
    counts: np.ndarray,
    hop: int,
    taper: Tensor,
    size: int,
    tiles: Sequence[range],
) -> Iterator[Tensor]:
    """Each tile's frames, tapered and filled with zeros to `size`: [at least its frames, size].

    For each signal, which has `counts` frames, `signals` [S, 3] has an origin and its first and
    last sample in `samples` [N]. The batch's frame t starts at its signal's origin + t · hop, and
    is mirrored where it reaches past the signal.
    """
    device, length = samples.device, len(taper)
    if kernels := fused_kernels(device):
        places = repeated(signals, counts, device)
        for tile in tiles:
            yield kernels.tapered_frames(samples, places, tile, hop, taper, size)
        return
    table = signals.T.repeat(counts, 1)
    table[0] += hop * np.arange(table.shape[1])
    edges = np.flatnonzero((table[0] < table[1]) | (table[0] + length - 1 > table[2]))
    starts = upload(table[0].clip(0, len(samples) - length), device)
    if len(edges):
        start, first, last = upload(table[:, edges, None], device)
        span = last - first
        times = (torch.arange(length, device=device) + (start - first)).abs_()
        mirrored = samples.take(torch.sub(last, times.sub_(span).abs_(), out=times))
    # Whole blocks of rows spare `row_products` a copy. The rows past a tile's own are ignored.
    rows = {n: filters.in_whole_blocks(n) for n in {*map(len, tiles)}}
    buffer, windows = samples.new_zeros(max(rows.values()), size), samples.unfold(0, length, 1)
    by_length = {n: (buffer[:n, :length], buffer[:filled]) for n, filled in rows.items()}
    bounds = edges.searchsorted([(tile.start, tile.stop) for tile in tiles]).tolist()
    for tile, (low, high) in zip(tiles, bounds, strict=True):
        frames, filled = by_length[len(tile)]
        torch.index_select(windows, 0, starts[tile.start : tile.stop], out=frames)
        if low < high:
            frames.index_copy_(0, upload(edges[low:high] - tile.start, device), mirrored[low:high])
        frames.mul_(taper)
        yield filled


def map_frames(
    signals: Frames,
    rate: int,
    framing: Framing,
    work: Callable[[Tensor], Sequence[Tensor]],
    padded: bool,
    context: int = 0,
) -> list[Frames]:
    """Each result [T, values] of `work` on tapered frames [T, length], as a sequence a signal.

    `padded` frames are filled with zeros to a power of two. A tile starts `context` frames early,
    and their results are dropped.
    """
    length, hop = round(framing.window * rate), max(1, round(framing.hop * rate))
    if (shortest := signals.lengths.min()) < length:
        raise BadFile(f"is too short: {shortest} samples, and a frame takes {length}")
    size = 1 << (length - 1).bit_length()
    before = size // 2 - (size - length) // 2 if framing.centred else 0
    counts = 1 + (signals.lengths if framing.centred else signals.lengths - length) // hop
    origins, total = signals.starts - before - hop * (counts.cumsum() - counts), int(counts.sum())
    table = np.stack([origins, signals.starts, signals.starts + signals.lengths - 1], 1)

    samples = emphasise(signals, framing.preemphasis).values[:, 0]
    taper = taper_of(framing.taper, length, samples.device)
    step = max(filters.ROW_BLOCK, tile_values(samples.device) // size)
    firsts = range(0, total, step)
    tiles = [range(max(0, at - context), min(at + step, total)) for at in firsts]
    tapered = _tapered_tiles(samples, table, counts, hop, taper, size if padded else length, tiles)
    results = [
        [values[at - tile.start : len(tile)] for values in work(frames)]
        for at, tile, frames in zip(firsts, tiles, tapered, strict=True)
    ]
    return [Frames.packed(torch.cat(column), counts) for column in zip(*results, strict=True)]


def project(
    signals: Frames, rate: int, framing: Framing, heads: Sequence[Callable[[Spectra], Tensor]]
) -> list[Frames]:
    """Each head's result on the spectra, which are never held whole."""

    def work(frames: Tensor) -> list[Tensor]:
        spectra = Spectra(torch.fft.rfft(frames), rate)
        return [head(spectra) for head in heads]

    return map_frames(signals, rate, framing, work, padded=True)


def of_one_clip(batched: Callable[[Frames], Frames], frames: Any) -> Tensor:
    return batched(Frames.of(frames if isinstance(frames, Tensor) else torch.tensor(frames)))[0]
