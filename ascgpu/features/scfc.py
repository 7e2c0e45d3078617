"""Subband centroid frequencies, in Hz."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from ascgpu.features.base import EmphasisedBands
from ascgpu.features.spectrum import Spectra
from ascgpu.solvers.linear import inner


@lru_cache(16)
def _rectangles(bins: int, bands: int, rate: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Weights [2·bands, bins] for each band's Σ w and Σ (f - centre)·w, and the centres."""
    # Whole numbers decide whether a bin lies exactly on an edge.
    position, band = np.arange(bins) * (bands + 1), np.arange(bands)[:, None]
    inside = (band * (bins - 1) <= position) & (position <= (band + 2) * (bins - 1))
    centres = (band + 1) * rate / 2 / (bands + 1)
    weights = np.concatenate([inside, inside * (np.linspace(0, rate / 2, bins) - centres)])
    return (
        torch.tensor(weights, dtype=torch.float32, device=device),
        torch.tensor(centres[:, 0], dtype=torch.float32, device=device),
    )


@dataclass(frozen=True, kw_only=True)
class Scfc(EmphasisedBands):
    weighting: str = "energy"

    def to_bands(self, spectra: Spectra) -> Tensor:
        values = spectra.values(squared=self.weighting == "energy")
        weights, centres = _rectangles(values.shape[-1], self.bands, spectra.rate, values.device)
        totals, moments = inner(values.flatten(0, -2), weights).chunk(2, 1)
        return (centres + moments / totals.clamp(min=1e-30)).view(*values.shape[:-1], -1)
