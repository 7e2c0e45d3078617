"""Ten short-term time and frequency features, in the order of `NAMES`."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ascgpu.core.frames import Frames, upload
from ascgpu.core.settings import Share
from ascgpu.features.base import Feature, Hop, Window
from ascgpu.features.spectrum import EPSILON, Framing, map_frames, power
from ascgpu.solvers.linear import argmax

NAMES = (
    "zero_crossing_rate",
    "energy",
    "energy_entropy",
    "centroid",
    "spread",
    "spectral_entropy",
    "flux",
    "roll_off",
    "harmonic_ratio",
    "fundamental",
)
_LONGEST_PERIOD = 0.016


@dataclass(frozen=True, kw_only=True)
class ShortTerm(Feature):
    window: Window = 0.02
    hop: Hop = 0.01
    preemphasis: Share = 0.0

    @property
    def shortest(self) -> float:
        return self.window

    def compute_batch(self, signals: Frames, rate: int) -> Frames:
        framing = Framing(self.window, self.hop, preemphasis=self.preemphasis)
        return _describe(signals, rate, framing)


def _crossing_rate(values: Tensor) -> Tensor:
    signs = values.sign()
    return (signs.diff().abs_().sum(1) + signs[:, 0].abs()) / (2 * values.shape[1])


def _entropy(squares: Tensor, total: Tensor) -> Tensor:
    """Of the shares of the energy in ten equal blocks."""
    blocks = squares[:, : squares.shape[1] // 10 * 10].unflatten(1, (10, -1))
    shares = blocks.sum(2) / (total[:, None] + EPSILON)
    return -(shares * (shares + EPSILON).log2()).sum(1)


def _harmonics(x: Tensor, squares: Tensor, rate: int) -> tuple[Tensor, Tensor]:
    """The harmonic ratio and the fundamental of tapered frames [T, N]."""
    length = x.shape[1]
    lags = min(round(_LONGEST_PERIOD * rate), length - 1)
    size = -(-(length + lags) // 64) * 64
    correlation = torch.fft.irfft(power(torch.fft.rfft(x, size)), size)
    at_zero, correlation = correlation[:, :1], correlation[:, 1 : lags + 1]
    lag = torch.arange(1, lags + 1, dtype=x.dtype, device=x.device)
    # Beyond the span of the non-zero samples the true value is 0, and round-off has a sign.
    sounding = squares.sign()
    span = length - 1 - argmax(sounding.flip(1)) - argmax(sounding)
    correlation = correlation * torch.le(lag, span.float(), out=torch.empty_like(correlation))
    falls = correlation.sign().clamp_(max=0).diff().neg_()  # 1 where it turns negative
    crossing = argmax(falls)
    start = torch.where(falls.gather(1, crossing) > 0, crossing + 2.0, math.inf)
    energies = squares.cumsum(1)[:, length - 1 - lags : length - 1].flip(1)
    ratios = correlation.div_(energies.sqrt_().mul_(at_zero.sqrt()).add_(EPSILON))
    ratios.mul_(torch.ge(lag, start, out=energies))
    best = argmax(ratios)
    ratio, fundamental = ratios.gather(1, best)[:, 0], rate / (best[:, 0] + 1)
    steady = _crossing_rate(ratios) <= 0.15
    return ratio * steady, fundamental * (steady & (fundamental <= 5000) & (ratio >= 0.1))


def _describe_frames(x: Tensor, rate: int) -> Tensor:
    """Tapered frames [T, N] give [T, 10]. Each frame's flux is from the row before it."""
    length, bins = x.shape[1], x.shape[1] // 2
    squares = x.square()
    energy = squares.sum(1)
    spectra = power(torch.fft.rfft(x)[:, :bins]).sqrt_().div_(length)
    shares = spectra / (spectra.sum(1, keepdim=True) + bins * EPSILON)
    frequencies = torch.arange(1, bins + 1, device=x.device) / bins
    centroid = (shares * frequencies).sum(1)
    spread = (frequencies - centroid[:, None]).square_().mul_(shares).sum(1).sqrt_()
    flux = torch.zeros_like(energy)
    flux[1:] = shares.diff(dim=0).square_().sum(1)
    running = spectra.square_().cumsum(1)
    roll_off = torch.searchsorted(running, 0.9 * running[:, -1:], right=True)[:, 0] / bins
    columns = [_crossing_rate(x), energy / length, _entropy(squares, energy), centroid, spread]
    columns += [_entropy(spectra, running[:, -1]), flux, roll_off]
    values = torch.stack([*columns, *_harmonics(x, squares, rate)], 1)
    return values.masked_fill_(energy[:, None] <= EPSILON**2, 0)


def _describe(signals: Frames, rate: int, framing: Framing) -> Frames:
    """Each clip's [frames, 10]. The flux of a clip's first frame is 0."""
    (frames,) = map_frames(
        signals, rate, framing, lambda x: [_describe_frames(x, rate)], padded=False, context=1
    )
    flux = frames.values[:, NAMES.index("flux")]
    flux.index_fill_(0, upload(frames.starts, flux.device), 0)
    return frames
