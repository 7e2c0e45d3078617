"""What a feature is. Features are frozen settings: equal ones are computed and cached once."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from ascgpu.core.kinds import Checked
from ascgpu.features.spectrum import Spectra, Spectrum
from ascgpu.parallel import each, serial_ops


@dataclass(frozen=True, kw_only=True)
class Feature(Checked):
    """Frames from one channel of a recording."""

    channel: str = "mono"
    reach: ClassVar[int] = 2  # a frame depends on this many frames' sound on either side

    def compute(self, samples: Tensor, rate: int) -> Tensor:
        """[..., L] float32 samples give [..., frames, values]."""
        raise NotImplementedError

    def from_logmel(self, logmel: Tensor) -> Tensor:
        """[frames, bands] gives [frames, values]. Only features that can start there define it."""
        raise NotImplementedError

    @property
    def needs_audio(self) -> bool:
        return type(self).from_logmel is Feature.from_logmel

    @serial_ops()
    def __call__(self, samples: Tensor, rate: int) -> Tensor:
        """The frames of one signal [L], or of a batch [..., L], on the samples' device."""
        samples = samples.detach().float()
        if samples.ndim == 1 or not samples.is_cpu:
            return self.compute(samples, rate)
        rows = each(lambda row: self.compute(row, rate), samples.flatten(0, -2))
        return torch.stack(rows).unflatten(0, samples.shape[:-1])


@dataclass(frozen=True, kw_only=True)
class BandFeature(Feature):
    """A feature that reduces a spectrum to bands. Those with equal spectra share the transform."""

    @property
    def spectrum(self) -> Spectrum:
        raise NotImplementedError

    def to_bands(self, spectra: Spectra) -> Tensor:
        """A tile of T frames gives [..., T, bands]."""
        raise NotImplementedError

    def finish(self, bands: Tensor) -> Tensor:
        """A whole clip's bands give its frames."""
        return bands

    def compute(self, samples: Tensor, rate: int) -> Tensor:
        return self.finish(self.spectrum.project(samples, rate, [self.to_bands])[0])


@dataclass(frozen=True, kw_only=True)
class EmphasisedBands(BandFeature):
    """The report's framing, by which NOBTC and SCFC share one spectrum."""

    window: float = 0.02
    hop: float = 0.01
    preemphasis: float = 0.97
    bands: int = 60

    @property
    def spectrum(self) -> Spectrum:
        return Spectrum(self.window, self.hop, preemphasis=self.preemphasis)


@dataclass(frozen=True)
class Summary(Checked):
    """A few rows that describe a clip's frames. Only these are kept, not the frames."""

    of: Feature

    def summarise(self, frames: Tensor) -> Tensor:
        """[frames, V] gives [rows, values]."""
        raise NotImplementedError


@dataclass(frozen=True)
class Pooled(Summary):
    """One row: each value's mean, then each value's deviation."""

    def summarise(self, frames: Tensor) -> Tensor:
        mean = frames.mean(0)
        return torch.cat([mean, (frames - mean).square_().mean(0).sqrt_()])[None]


Input = Feature | Summary


def feature_of(wanted: Input) -> Feature:
    return wanted.of if isinstance(wanted, Summary) else wanted
