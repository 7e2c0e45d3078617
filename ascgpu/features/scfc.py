"""Subband centroid frequencies, in Hz."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from ascgpu.features.base import EmphasisedBands
from ascgpu.features.filters import centroids

if TYPE_CHECKING:
    from torch import Tensor

    from ascgpu.features.spectrum import Spectra


@dataclass(frozen=True, kw_only=True)
class Scfc(EmphasisedBands):
    weighting: Literal["energy", "magnitude"] = "energy"

    def to_bands(self, spectra: Spectra) -> Tensor:
        weights = spectra.values(squared=self.weighting == "energy")
        return centroids(weights, self.bands, spectra.rate)
