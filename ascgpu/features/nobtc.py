"""Non-overlapped block transform coefficients, with deltas."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ascgpu.core.settings import Positive
from ascgpu.features import transforms
from ascgpu.features.base import Bands, EmphasisedBands

if TYPE_CHECKING:
    from torch import Tensor

    from ascgpu.core.frames import Frames
    from ascgpu.features.transforms.spectrum import Spectra


@dataclass(frozen=True, kw_only=True)
class Nobtc(EmphasisedBands):
    blocks: Bands = 3
    floor: Positive = 1e-10  # added before the log

    def to_bands(self, spectra: Spectra) -> Tensor:
        energies = spectra.mel(self.bands, "htk", squared=True)
        return (energies + self.floor).log_().div_(math.log(10))

    def from_bands(self, bands: Frames) -> Frames:
        cepstra = transforms.filters.block_dct(bands.values, self.blocks)
        return transforms.filters.with_deltas(bands.with_values(cepstra), 1, 1)
