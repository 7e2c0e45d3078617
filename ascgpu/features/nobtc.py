"""Non-overlapped block transform coefficients, with deltas."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ascgpu.features.base import BandFeature
from ascgpu.features.elementwise import log_
from ascgpu.features.filters import dct, delta
from ascgpu.features.spectrum import Spectra, Spectrum


@dataclass(frozen=True, kw_only=True)
class Nobtc(BandFeature):
    window: float = 0.02
    hop: float = 0.01
    preemphasis: float = 0.97
    bands: int = 60
    blocks: int = 3
    floor: float = 1e-10

    @property
    def spectrum(self) -> Spectrum:
        return Spectrum(self.window, self.hop, preemphasis=self.preemphasis)

    def to_bands(self, spectra: Spectra) -> Tensor:
        energies = spectra.mel(self.bands, "htk", squared=True)
        return log_(energies + self.floor).div_(math.log(10))

    def finish(self, bands: Tensor) -> Tensor:
        blocks = bands.tensor_split(min(self.blocks, self.bands), -1)
        cepstra = torch.cat([b @ dct(b.shape[-1], b.shape[-1], b.device) for b in blocks], -1)
        return torch.cat([cepstra, delta(cepstra, 1)], -1)
