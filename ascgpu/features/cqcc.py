"""Constant-Q cepstral coefficients: nine octaves below half the rate, 96 bins in each."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ascgpu.core.settings import Count, Share
from ascgpu.features import transforms
from ascgpu.features.base import Feature

if TYPE_CHECKING:
    from ascgpu.core.frames import Frames


@dataclass(frozen=True, kw_only=True)
class Cqcc(Feature):
    coefficients: Count = 20
    preemphasis: Share = 0.0

    def compute_batch(self, signals: Frames, rate: int) -> Frames:
        emphasised = transforms.spectrum.emphasise(signals, self.preemphasis)
        return transforms.constant_q.cepstra(emphasised, rate, self.coefficients)
