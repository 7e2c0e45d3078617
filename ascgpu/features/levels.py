"""A coarse spectrogram that keeps time, by which the edges of events are placed."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from torch.nn.functional import adaptive_avg_pool1d

from ascgpu.core.frames import Frames
from ascgpu.features.augmentation import FieldLogMel
from ascgpu.features.base import Feature, Summary
from ascgpu.features.logmel import LogMel

_BANDS = 10


@dataclass(frozen=True)
class Levels(Summary):
    """A row for every `frames` frames: the mean power in a few wide bands, in dB.

    Digital silence stays in, whereas it is cut from all other inputs.
    """

    frames: int = 5

    def summarise_batch(self, clips: Frames) -> Frames:
        power = clips.values.clamp(-60, 60).exp_()
        owners, steps = clips.with_values(power).chunks(self.frames)
        bands = adaptive_avg_pool1d(steps.means()[None], min(_BANDS, clips.width))[0]
        return Frames.packed(10 * bands.log10(), np.bincount(owners))


def log_power_among(features: Iterable[Feature]) -> LogMel | FieldLogMel:
    """One that is computed anyway, if there is one."""
    for feature in features:
        if feature.channel == "mono" and (
            isinstance(feature, FieldLogMel) or (isinstance(feature, LogMel) and feature.squared)
        ):
            return feature
    return LogMel(scale="htk", squared=True, floor=1e-6)  # which shares the MFCC's spectrum
