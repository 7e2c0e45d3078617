"""Diagonal Gaussians as linear functions of [z, z²], so that one product evaluates them all.

Here z = x - shift, with the shift near the frames' mean.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

LN2 = math.log(2)
IMPOSSIBLE = -1e30  # the log-weight of an unused component; -inf would make NaN of a difference
STARVED = 1e-3  # a component with less than this share of one frame is dropped
# Expanding (z - μ)² / σ² loses about 1e-6 · μ² / σ² in float32, and 1e-14 · μ² / σ² in float64.
# These are the largest such ratios that each is trusted with.
FLOAT32_REACH, FLOAT64_REACH = 3e4, 1e11


class EmState(NamedTuple):
    """P mixtures of K components between two EM updates."""

    weights: Tensor  # [P, K] float64
    means: Tensor  # [P, K, D] float64, relative to the shift
    variances: Tensor  # [P, K, D] float64
    linear: Tensor  # [P, K, 2D] their `linear_form`, in the E-step's precision
    bias: Tensor  # [P, K]
    likelihood: Tensor  # [P] float64, a frame, before the last update; NaN if none was made
    active: Tensor  # [P] bool: not converged


def linear_form(
    weights: Tensor, means: Tensor, variances: Tensor, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """Coefficients [P, K, 2D] of [z, z²], and offsets [P, K], of the log2 weighted densities."""
    variances = variances.double()
    scaled = means / variances
    volume = (means * scaled + (2 * math.pi * variances).log()).sum(2)
    bias = ((weights.log() - 0.5 * volume) / LN2).clamp(min=IMPOSSIBLE)
    return (torch.cat([scaled, -0.5 / variances], 2) / LN2).to(dtype), bias.to(dtype)


def reach(weights: Tensor, means: Tensor, variances: Tensor) -> Tensor:
    """[P]: each mixture's largest μ² / σ², which says how many digits the linear form needs."""
    ratios = (means.square() / variances).amax(2).masked_fill(weights == 0, 0)
    return ratios.amax(1).nan_to_num(torch.inf)
