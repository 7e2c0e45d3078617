"""Non-overlapped block transform coefficients, with deltas."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ascgpu.core.settings import Positive
from ascgpu.features.base import Bands, EmphasisedBands
from ascgpu.features.filters import block_dct, with_deltas

if TYPE_CHECKING:
    from torch import Tensor

    from ascgpu.core.frames import Frames
    from ascgpu.features.spectrum import Spectra


@dataclass(frozen=True, kw_only=True)
class Nobtc(EmphasisedBands):
    blocks: Bands = 3
    floor: Positive = 1e-10  # added before the log

    def to_bands(self, spectra: Spectra) -> Tensor:
        energies = spectra.mel(self.bands, "htk", squared=True)
        return (energies + self.floor).log_().div_(math.log(10))

    def from_bands(self, bands: Frames) -> Frames:
        cepstra = block_dct(bands.values, self.blocks)
        return with_deltas(bands.with_values(cepstra), 1, 1)
