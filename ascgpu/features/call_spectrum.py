"""The detector's front end: a log spectrum whose time step and bands suit the calls."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Annotated

from torch import Tensor

from ascgpu.core.frames import Frames
from ascgpu.core.settings import number
from ascgpu.features import filters
from ascgpu.features.base import BandFeature, Bands
from ascgpu.features.logmel import floored_log
from ascgpu.features.spectrum import Framing, Spectra

_USUAL_HOP, _FEWEST_SAMPLES = 0.01, 256  # where the calls allow
_FEWEST_HOPS, _MOST_HOPS = 5, 60  # in a usual call
_WINDOW = 1.6  # hops
# In cycles a hop, so that calls at any speed look alike: at 10 ms, 100 Hz and 700 Hz.
_LOWEST, _KNEE = 1.0, 7.0
RANGE = 1e-8  # a share of the clip's mean power, under which all is equally quiet


@dataclass(frozen=True, kw_only=True)
class CallSpectrum(BandFeature):
    """Log power in bands that are spaced as mels are. A change of gain only shifts it."""

    hop: Annotated[float, number(5e-5, 1)] | None = None  # seconds; None: to suit the calls
    bands: Bands = 64
    lowest: Annotated[float, number(0)] | None = None  # Hz; None: one cycle a hop
    highest: Annotated[float, number(1)] | None = None  # Hz; None: half the rate

    keeps_silence = True  # so that a frame's place tells its time

    def suited_to(self, call_seconds: float, rate: int) -> CallSpectrum:
        """With a hop of whole samples."""
        usual = max(_USUAL_HOP, _FEWEST_SAMPLES / rate, call_seconds / _MOST_HOPS)
        hop = self.hop or min(usual, call_seconds / _FEWEST_HOPS, 0.5)
        return replace(self, hop=max(32, round(hop * rate)) / rate)

    @property
    def framing(self) -> Framing:
        hop = self.hop or _USUAL_HOP
        return Framing(_WINDOW * hop, hop, "matlab_hann", centred=True)

    def edges(self, rate: int) -> tuple[float, ...]:
        """[bands + 2] in cycles a sample: each band reaches from the one before to the next."""
        knee, highest = _KNEE / self.framing.hop, min(self.highest or math.inf, rate / 2)
        lowest = _LOWEST / self.framing.hop if self.lowest is None else self.lowest
        low, high = math.log1p(min(lowest, 0.9 * highest) / knee), math.log1p(highest / knee)
        places = (low + (high - low) * n / (self.bands + 1) for n in range(self.bands + 2))
        return tuple(knee * math.expm1(place) / rate for place in places)

    def to_bands(self, spectra: Spectra) -> Tensor:
        return filters.triangles(spectra.values(squared=True), self.edges(spectra.rate))

    def from_bands(self, bands: Frames) -> Frames:
        return floored_log(bands, RANGE)
