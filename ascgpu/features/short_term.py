"""Ten short-term time and frequency features, in the order of `NAMES`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ascgpu.core.settings import Share
from ascgpu.features import transforms
from ascgpu.features.base import Feature, Framing, Hop, Window

if TYPE_CHECKING:
    from ascgpu.core.frames import Frames

NAMES = (
    "zero_crossing_rate",
    "energy",
    "energy_entropy",
    "centroid",
    "spread",
    "spectral_entropy",
    "flux",
    "roll_off",
    "harmonic_ratio",
    "fundamental",
)


@dataclass(frozen=True, kw_only=True)
class ShortTerm(Feature):
    window: Window = 0.02
    hop: Hop = 0.01
    preemphasis: Share = 0.0

    @property
    def shortest(self) -> float:
        return self.window

    def compute_batch(self, signals: Frames, rate: int) -> Frames:
        framing = Framing(self.window, self.hop, preemphasis=self.preemphasis)
        return transforms.short_term.describe(signals, rate, framing)
