"""MFCCs with deltas: as the thesis describes them, and as DCASE 2016's program computes them."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ascgpu.features.base import BandFeature
from ascgpu.features.elementwise import EPSILON, log_
from ascgpu.features.filters import dct, delta
from ascgpu.features.spectrum import Spectra, Spectrum


def _with_deltas(cepstra: Tensor, gain: float) -> Tensor:
    first = delta(cepstra, 4, gain)
    return torch.cat([cepstra, first, delta(first, 4, gain)], -1)


@dataclass(frozen=True, kw_only=True)
class _Cepstra(BandFeature):
    window: float = 0.04
    hop: float = 0.02
    bands: int = 40
    coefficients: int = 20
    reach = 9  # the deltas of deltas, and half a window

    def cepstra(self, logmel: Tensor) -> Tensor:
        return logmel @ dct(self.coefficients, logmel.shape[-1], logmel.device)

    def from_logmel(self, logmel: Tensor) -> Tensor:
        return self.finish(logmel)


@dataclass(frozen=True, kw_only=True)
class Mfcc(_Cepstra):
    """Equal to torchaudio's `MFCC(log_mels=True)` with a Hamming window, then `compute_deltas`."""

    floor: float = 1e-6

    @property
    def spectrum(self) -> Spectrum:
        return Spectrum(self.window, self.hop, "periodic_hamming", centred=True)

    def to_bands(self, spectra: Spectra) -> Tensor:
        return log_(spectra.mel(self.bands, "htk", squared=True) + self.floor)

    def finish(self, bands: Tensor) -> Tensor:
        return _with_deltas(self.cepstra(bands), 1 / 60)


@dataclass(frozen=True, kw_only=True)
class MfccDcase2016(_Cepstra):
    @property
    def spectrum(self) -> Spectrum:
        return Spectrum(self.window, self.hop, "matlab_hann")

    def to_bands(self, spectra: Spectra) -> Tensor:
        # The program adds ε to the samples to keep silence finite; a floor does the same.
        sums = spectra.mel(self.bands, "slaney", squared=False).clamp(min=EPSILON)
        return log_(sums.mul_(32768)).mul_(2)

    def finish(self, bands: Tensor) -> Tensor:
        cepstra = self.cepstra(bands)
        cepstra[..., 0] *= math.sqrt(2)
        return _with_deltas(cepstra, 1)
