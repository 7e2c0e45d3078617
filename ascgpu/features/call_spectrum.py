"""The detector's front end: a log spectrum whose time step and bands suit the calls."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated

from torch import Tensor

from ascgpu.core.frames import Frames
from ascgpu.core.settings import number
from ascgpu.features import filters
from ascgpu.features.base import BandFeature, Bands
from ascgpu.features.logmel import floored_log
from ascgpu.features.spectrum import Framing, Spectra

_USUAL_HOP, _FEWEST_SAMPLES = 0.0125, 80  # where the calls allow
_FEWEST_HOPS, _MOST_HOPS = 7, 60  # in a usual call
# In cycles a hop, so that calls at any speed look alike: at 12.5 ms, 80 Hz and 1,200 Hz.
_LOWEST, _KNEE = 1.0, 15.0
_PASSBAND = 0.9  # of half the rate, above which recorders and resamplers differ
RANGE = 1e-8  # a share of the clip's mean power, under which all is equally quiet


@dataclass(frozen=True, kw_only=True)
class CallSpectrum(BandFeature):
    """Log power in bands that are spaced as mels are. A change of gain only shifts it."""

    hop: Annotated[float, number(1e-5, 1)] | None = None  # seconds; None: to suit the calls
    window_hops: Annotated[float, number(1, 16)] = 1.7  # at 48 kHz, just under 1,024 samples
    bands: Bands = 96
    lowest: Annotated[float, number(0)] | None = None  # Hz; None: one cycle a hop
    highest: Annotated[float, number(1)] | None = None  # Hz; None: what all training files hold

    version = 2
    keeps_silence = True  # so that a frame's place tells its time

    def suited_to(self, call_seconds: float, rate: int, bandwidth: float) -> CallSpectrum:
        """With a fixed band, so that it is the same at any higher rate."""
        usual = max(_USUAL_HOP, _FEWEST_SAMPLES / rate, call_seconds / _MOST_HOPS)
        hop = self.hop or min(usual, call_seconds / _FEWEST_HOPS, 0.5)
        highest = min(self.highest or math.inf, _PASSBAND * bandwidth * rate / 2)
        return replace(self, hop=max(hop, 32 / rate), highest=highest).at_rate(rate)

    def at_rate(self, rate: int) -> CallSpectrum:
        """With a hop of whole samples."""
        return replace(self, hop=round(self.framing.hop * rate) / rate)

    @property
    def framing(self) -> Framing:
        hop = self.hop or _USUAL_HOP
        return Framing(self.window_hops * hop, hop, "matlab_hann", centred=True)

    def to_bands(self, spectra: Spectra) -> Tensor:
        return filters.triangles(spectra.values(squared=True), band_edges(self, spectra.rate))

    def from_bands(self, bands: Frames) -> Frames:
        return floored_log(bands, RANGE)


@lru_cache(16)
def band_edges(feature: CallSpectrum, rate: int) -> tuple[float, ...]:
    """[bands + 2] in cycles a sample: each band reaches from the one before to the next."""
    hop, count = feature.framing.hop, feature.bands
    knee, highest = _KNEE / hop, min(feature.highest or math.inf, rate / 2)
    lowest = min(_LOWEST / hop if feature.lowest is None else feature.lowest, 0.9 * highest)
    low, high = math.log1p(lowest / knee), math.log1p(highest / knee)
    places = (low + (high - low) * n / (count + 1) for n in range(count + 2))
    return tuple(knee * math.expm1(place) / rate for place in places)
