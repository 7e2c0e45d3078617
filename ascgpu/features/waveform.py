"""The samples themselves, for a network that has a front end of its own."""

from dataclasses import dataclass

from ascgpu.core.frames import Frames
from ascgpu.features.base import Feature


@dataclass(frozen=True, kw_only=True)
class Waveform(Feature):
    """A frame for each sample, with one value."""

    def compute_batch(self, signals: Frames, rate: int) -> Frames:
        return signals
