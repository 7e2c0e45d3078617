"""Log mel-band magnitudes, as the DCASE 2017 baseline computes them."""

from dataclasses import dataclass

from torch import Tensor

from ascgpu.features.base import BandFeature
from ascgpu.features.elementwise import EPSILON, log_
from ascgpu.features.filters import mel
from ascgpu.features.spectrum import Spectrum


@dataclass(frozen=True, kw_only=True)
class LogMel(BandFeature):
    window: float = 0.04
    hop: float = 0.02
    bands: int = 40
    squared: bool = False  # bands of power, not of magnitudes
    floor: float = EPSILON

    @property
    def spectrum(self) -> Spectrum:
        return Spectrum(self.window, self.hop, "periodic_hamming", centred=True)

    def to_bands(self, magnitudes: Tensor, rate: int) -> Tensor:
        spectra = magnitudes.square() if self.squared else magnitudes
        return log_(mel(spectra, self.bands, rate, "slaney").add_(self.floor))

    def from_logmel(self, logmel: Tensor) -> Tensor:
        return logmel
