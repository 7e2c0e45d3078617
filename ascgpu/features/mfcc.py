"""MFCCs with deltas: as the thesis describes them, and as DCASE 2016's program computes them."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from ascgpu.core.settings import Count, Positive
from ascgpu.features.base import BandFeature, Bands, Hop, Window
from ascgpu.features.filters import dct, with_deltas
from ascgpu.features.spectrum import EPSILON, Framing

if TYPE_CHECKING:
    from torch import Tensor

    from ascgpu.core.frames import Frames
    from ascgpu.features.spectrum import Spectra


@dataclass(frozen=True, kw_only=True)
class _Cepstra(BandFeature):
    window: Window = 0.04
    hop: Hop = 0.02
    bands: Bands = 40
    coefficients: Count = 20
    reach = 9  # the deltas of deltas, and half a window
    first_gain: ClassVar[float] = 1  # of c0
    delta_gain: ClassVar[float] = 1

    def from_bands(self, bands: Frames) -> Frames:
        cepstra = dct(bands.values, self.coefficients, self.first_gain)
        return with_deltas(bands.with_values(cepstra), 2, 4, self.delta_gain)

    def from_logmel_batch(self, logmels: Frames) -> Frames:
        return self.from_bands(logmels)


@dataclass(frozen=True, kw_only=True)
class Mfcc(_Cepstra):
    """Equal to torchaudio's `MFCC(log_mels=True)` with a Hamming window, then `compute_deltas`."""

    floor: Positive = 1e-6  # added before the log
    delta_gain = 1 / 60

    @property
    def framing(self) -> Framing:
        return Framing(self.window, self.hop, "periodic_hamming", centred=True)

    def to_bands(self, spectra: Spectra) -> Tensor:
        return (spectra.mel(self.bands, "htk", squared=True) + self.floor).log_()


@dataclass(frozen=True, kw_only=True)
class MfccDcase2016(_Cepstra):
    first_gain = math.sqrt(2)

    @property
    def framing(self) -> Framing:
        return Framing(self.window, self.hop, "matlab_hann")

    def to_bands(self, spectra: Spectra) -> Tensor:
        # The program adds ε to the samples to keep silence finite; a floor does the same.
        sums = spectra.mel(self.bands, "slaney", squared=False).clamp(min=EPSILON)
        return sums.mul_(32768).log_().mul_(2)
