"""Framing and the short-time spectrum, in tiles, for any number of consumers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from ascgpu.errors import BadFile
from ascgpu.features.elementwise import magnitude
from ascgpu.parallel import each

_TILE_SAMPLES = {"cpu": 1 << 19, "cuda": 1 << 27}


@lru_cache(64)
def _taper(shape: str, length: int, device: torch.device) -> Tensor:
    if shape == "matlab_hann":  # a longer Hann without its two zeros
        return torch.hann_window(length + 2, periodic=False, device=device)[1:-1]
    return torch.hamming_window(length, periodic=shape == "periodic_hamming", device=device)


def emphasise(samples: Tensor, factor: float) -> Tensor:
    """x[n] - factor · x[n - 1]"""
    if not factor:
        return samples
    emphasised = samples.clone()
    emphasised[..., 1:].sub_(samples[..., :-1], alpha=factor)
    return emphasised


@dataclass(frozen=True)
class Spectrum:
    """Window and hop are in seconds. Centred frames are those of `torch.stft`."""

    window: float
    hop: float
    shape: str = "hamming"
    centred: bool = False
    preemphasis: float = 0.0

    def length(self, rate: int) -> int:
        return round(self.window * rate)

    def fft_size(self, rate: int) -> int:
        return 1 << (self.length(rate) - 1).bit_length()

    def taper(self, rate: int, device: torch.device) -> Tensor:
        return _taper(self.shape, self.length(rate), device)

    def frames(self, samples: Tensor, rate: int) -> Tensor:
        """[..., L] gives a view [..., T, length], not yet tapered."""
        length, size = self.length(rate), self.fft_size(rate)
        if samples.shape[-1] < length:
            raise BadFile(f"too short: {samples.shape[-1]} samples, and a frame takes {length}")
        samples = emphasise(samples, self.preemphasis)
        if self.centred:
            before = size // 2 - (size - length) // 2
            ends = samples[..., 1 : before + 1], samples[..., before - length - 1 : -1]
            samples = torch.cat([ends[0].flip(-1), samples, ends[1].flip(-1)], -1)
        return samples.unfold(-1, length, max(1, round(self.hop * rate)))

    def tile_frames(self, frames: Tensor) -> int:
        """How many of [..., T, length] to take at a time."""
        return max(1, _TILE_SAMPLES[frames.device.type] // frames[..., 0, :].numel())

    def project(
        self, samples: Tensor, rate: int, heads: Sequence[Callable[[Tensor, int], Tensor]]
    ) -> list[Tensor]:
        """Each head's result on the magnitudes [..., T, bins], which are never held whole."""
        taper, size = self.taper(rate, samples.device), self.fft_size(rate)

        def work(frames: Tensor) -> list[Tensor]:
            padded = frames.new_empty(*frames.shape[:-1], size)
            torch.mul(frames, taper, out=padded[..., : len(taper)])
            padded[..., len(taper) :] = 0
            magnitudes = magnitude(torch.fft.rfft(padded))
            return [head(magnitudes, rate) for head in heads]

        frames = self.frames(samples, rate)
        parts = each(work, frames.split(self.tile_frames(frames), -2))
        return [torch.cat(column, -2) for column in zip(*parts, strict=True)]
