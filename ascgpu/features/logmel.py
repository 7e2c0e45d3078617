"""Log mel-band spectrograms: the DCASE 2017 baseline's, and the ensemble's front end."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from ascgpu.core.frames import Frames
from ascgpu.core.settings import Positive
from ascgpu.features.base import BandFeature, Bands, Hop, Window
from ascgpu.features.spectrum import EPSILON, Framing, Spectra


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


@dataclass(frozen=True, kw_only=True)
class FieldLogMel(BandFeature):
    """Log mel-band power that a change of gain only shifts, as its floor follows the clip's level.

    The taper is Hann's, because Hamming's leaks loud bands into those that a microphone weakens.
    """

    window: Window = 0.04
    hop: Hop = 0.02
    bands: Bands = 60
    floor: Positive = 1e-8  # as a share of the clip's mean power
    copes_with_low_rates = True  # an ensemble learns that from its copies

    @property
    def framing(self) -> Framing:
        return Framing(self.window, self.hop, "matlab_hann", centred=True)

    def to_bands(self, spectra: Spectra) -> Tensor:
        return spectra.mel(self.bands, "slaney", squared=True)

    def from_bands(self, bands: Frames) -> Frames:
        return floored_log(bands, self.floor)

    def from_logmel_batch(self, logmels: Frames) -> Frames:
        return logmels


def mean_power(clips: Frames) -> Tensor:
    return clips.means().mean(1, keepdim=True)


def floored_log(power: Frames, floor: float) -> Frames:
    """Of clips that lie end to end: log(power + floor · the clip's mean power)."""
    floors = mean_power(power).mul_(floor).add_(1e-30)
    return power.with_values((power.values + power.spread(floors)).log_())
