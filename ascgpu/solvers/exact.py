"""The E-step from plain differences x - μ, for components too narrow for any linear form.

It is right at every scale, and about ten times as slow.
"""

import math

import numpy as np
import torch
from torch import Tensor

from ascgpu.core.frames import Frames
from ascgpu.solvers.densities import LN2
from ascgpu.solvers.kernels.lanes import in_lanes

_ROWS = 128  # of a lane, which is held once for each component


def log_densities(squares: Tensor, weights: Tensor, variances: Tensor) -> Tensor:
    """(x - μ)² [..., K, R, D] gives the log weighted densities [..., K, R]."""
    variances = variances.double()
    offsets = weights.double().log() - 0.5 * (2 * math.pi * variances).log().sum(-1)
    return offsets[..., None] - 0.5 * (squares @ variances.reciprocal()[..., None])[..., 0]


def statistics(
    frames: Frames, weights: Tensor, means: Tensor, variances: Tensor, counts: np.ndarray
) -> Tensor:
    """Like `tiled.gmm_statistics`, but z is x - μ for each component's own mean [P or 1, K, D].

    A sequence whose count of components [P] is 0 is left out.
    """
    means, width = means.double(), frames.width
    totals = means.new_zeros(len(frames), means.shape[1], 2 * width + 2)
    for lanes in in_lanes(frames, counts, _ROWS, lambda size: 4 * size * width, means.device):
        used = slice(None), slice(lanes.size)
        sums = means.new_zeros(len(lanes), lanes.size, 2 * width + 2)
        mixtures = (lanes.pick(part[used]) for part in (weights, means, variances))
        by_lane = *mixtures, lanes.real(sums.dtype), sums
        for x, weight, mean, variance, real, out in lanes.batches(*by_lane):
            deviations = x[:, None] - mean[:, :, None]
            squares = deviations.square()
            logs = log_densities(squares, weight, variance)
            shares = (logs.softmax(1) * real)[:, :, None]  # [B, K, 1, R]
            moments = [(shares @ powers)[:, :, 0] for powers in (deviations, squares)]
            out[..., :-1] = torch.cat([*moments, shares.sum(3)], 2)
            out[:, 0, -1] = (logs.logsumexp(1) * real[:, 0]).sum(1) / LN2
        lanes.add_to(totals[used], sums)
    return totals
