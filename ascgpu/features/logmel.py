"""Log mel-band magnitudes, as the DCASE 2017 baseline computes them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from ascgpu.core.settings import Positive
from ascgpu.features.base import EPSILON, BandFeature, Bands, Framing, Hop, Window

if TYPE_CHECKING:
    from torch import Tensor

    from ascgpu.core.frames import Frames
    from ascgpu.features.transforms.spectrum import Spectra


@dataclass(frozen=True, kw_only=True)
class LogMel(BandFeature):
    window: Window = 0.04
    hop: Hop = 0.02
    bands: Bands = 40
    scale: Literal["slaney", "htk"] = "slaney"
    squared: bool = False  # bands of power, not of magnitudes
    floor: Positive = EPSILON  # added before the log

    @property
    def framing(self) -> Framing:
        return Framing(self.window, self.hop, "periodic_hamming", centred=True)

    def to_bands(self, spectra: Spectra) -> Tensor:
        return (spectra.mel(self.bands, self.scale, self.squared) + self.floor).log_()

    def from_logmel_batch(self, logmels: Frames) -> Frames:
        return logmels
