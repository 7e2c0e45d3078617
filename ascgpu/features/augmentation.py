"""The ensemble's front end, and altered copies of a clip for training."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from ascgpu.core.settings import INSTANCE, Positive, whole
from ascgpu.features import transforms
from ascgpu.features.base import BandFeature, Bands, Feature, Framing, Hop, Input, Summary, Window

if TYPE_CHECKING:
    from torch import Tensor

    from ascgpu.core.frames import Frames
    from ascgpu.features.transforms.spectrum import Spectra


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
        return transforms.augmentation.floored_log(bands, self.floor)

    def from_logmel_batch(self, logmels: Frames) -> Frames:
        return logmels


@dataclass(frozen=True)
class Copies(Input):
    """A view of `count` copies of a clip, as through other microphones and in noise: a row each.

    A copy depends on nothing but its own clip, so it is cached and serves every fold.
    """

    of: Annotated[Summary, INSTANCE]
    count: Annotated[int, whole(1, 3)] = 3
    rate: int = 44100  # of the audio behind the frames, which shapes the noise in a band

    @property
    def for_training_only(self) -> bool:
        return True

    @property
    def feature(self) -> Feature:
        return self.of.feature
