"""Framing and the short-time spectrum, in tiles, for any number of consumers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import torch
from torch import Tensor

from ascgpu.core.errors import BadFile
from ascgpu.features.elementwise import magnitude
from ascgpu.features.filters import mel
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


@dataclass
class Spectra:
    """Some frames' spectra. Features share what it returns, and so must not change that."""

    magnitudes: Tensor  # [..., T, bins]
    rate: int
    _power: Tensor | None = None
    _bands: dict[tuple[int, str, bool], Tensor] = field(default_factory=dict)

    def values(self, squared: bool) -> Tensor:
        if not squared:
            return self.magnitudes
        if self._power is None:
            self._power = self.magnitudes.square()
        return self._power

    def mel(self, bands: int, scale: str, squared: bool) -> Tensor:
        if (bands, scale, squared) not in self._bands:
            self._bands[bands, scale, squared] = mel(self.values(squared), bands, self.rate, scale)
        return self._bands[bands, scale, squared]


@dataclass(frozen=True)
class Spectrum:
    """Window and hop are in seconds. Centred frames are those of `torch.stft`."""

    window: float
    hop: float
    shape: str = "hamming"
    centred: bool = False
    preemphasis: float = 0.0

    def map_frames(
        self,
        samples: Tensor,
        rate: int,
        work: Callable[[Tensor], Sequence[Tensor]],
        padded: bool,
        context: int = 0,
    ) -> list[Tensor]:
        """Each result of `work` on tapered frames [..., T, length], a tile at a time, joined.

        `padded` frames are filled with zeros to a power of two. A tile starts `context` frames
        early, and their results are dropped.
        """
        total, length, hop = (
            samples.shape[-1],
            round(self.window * rate),
            max(1, round(self.hop * rate)),
        )
        if total < length:
            raise BadFile(f"is too short: {total} samples, and a frame takes {length}")
        size = 1 << (length - 1).bit_length()
        before = size // 2 - (size - length) // 2 if self.centred else 0
        count = 1 + (total if self.centred else total - length) // hop
        samples, taper = (
            emphasise(samples, self.preemphasis),
            _taper(self.shape, length, samples.device),
        )
        step = max(1, _TILE_SAMPLES[samples.device.type] * total // (samples.numel() * length))

        def tile(first: int) -> Sequence[Tensor]:
            lead = min(first, context)
            start = (first - lead) * hop - before
            stop = (min(first + step, count) - 1) * hop - before + length
            stretch = samples[..., max(start, 0) : stop]
            if start < 0 or stop > total:  # the signal is mirrored at its ends
                head = samples[..., 1 : max(1, 1 - start)]
                tail = samples[..., min(total, 2 * total - stop) - 1 : -1]
                stretch = torch.cat([head.flip(-1), stretch, tail.flip(-1)], -1)
            frames = stretch.unfold(-1, length, hop)
            tapered = frames.new_empty(*frames.shape[:-1], size if padded else length)
            torch.mul(frames, taper, out=tapered[..., :length])
            tapered[..., length:].zero_()
            return [own[..., lead:, :] for own in work(tapered)] if lead else work(tapered)

        parts = each(tile, range(0, count, step))
        return [torch.cat(column, -2) for column in zip(*parts, strict=True)]

    def project(
        self, samples: Tensor, rate: int, heads: Sequence[Callable[[Spectra], Tensor]]
    ) -> list[Tensor]:
        """Each head's result on the spectra, which are never held whole."""

        def work(frames: Tensor) -> list[Tensor]:
            spectra = Spectra(magnitude(torch.fft.rfft(frames)), rate)
            return [head(spectra) for head in heads]

        return self.map_frames(samples, rate, work, padded=True)
