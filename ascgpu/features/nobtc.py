"""Non-overlapped block transform coefficients, with deltas."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ascgpu.features.base import EmphasisedBands
from ascgpu.features.elementwise import log_
from ascgpu.features.filters import dct, delta
from ascgpu.features.spectrum import Spectra


@dataclass(frozen=True, kw_only=True)
class Nobtc(EmphasisedBands):
    blocks: int = 3
    floor: float = 1e-10

    def to_bands(self, spectra: Spectra) -> Tensor:
        energies = spectra.mel(self.bands, "htk", squared=True)
        return log_(energies + self.floor).div_(math.log(10))

    def finish(self, bands: Tensor) -> Tensor:
        blocks = bands.tensor_split(min(self.blocks, self.bands), -1)
        cepstra = torch.cat([b @ dct(b.shape[-1], b.shape[-1], b.device) for b in blocks], -1)
        return torch.cat([cepstra, delta(cepstra, 1)], -1)
