"""Log mel-band magnitudes, as the DCASE 2017 baseline computes them."""

from dataclasses import dataclass

from torch import Tensor

from ascgpu.features.base import BandFeature
from ascgpu.features.elementwise import EPSILON, log_
from ascgpu.features.spectrum import Spectra, Spectrum


@dataclass(frozen=True, kw_only=True)
class LogMel(BandFeature):
    window: float = 0.04
    hop: float = 0.02
    bands: int = 40
    scale: str = "slaney"
    squared: bool = False  # bands of power, not of magnitudes
    floor: float = EPSILON

    @property
    def spectrum(self) -> Spectrum:
        return Spectrum(self.window, self.hop, "periodic_hamming", centred=True)

    def to_bands(self, spectra: Spectra) -> Tensor:
        return log_(spectra.mel(self.bands, self.scale, self.squared) + self.floor)

    def from_logmel(self, logmel: Tensor) -> Tensor:
        return logmel
