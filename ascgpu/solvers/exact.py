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
        deviations = lanes.frames[:, None] - lanes.pick(means)[used][:, :, None]
        squares = deviations.square()
        logs = log_densities(squares, lanes.pick(weights)[used], lanes.pick(variances)[used])
        shares = lanes.masked_(logs.softmax(1), 0)[:, :, None]  # [L, K, 1, R]
        mass = shares.sum(3)
        likelihood = torch.zeros_like(mass)
        likelihood[:, 0] = lanes.masked_(logs.logsumexp(1, keepdim=True), 0).sum(2) / LN2
        sums = [(shares @ powers)[:, :, 0] for powers in (deviations, squares)]
        lanes.add_to(totals[used], torch.cat([*sums, mass, likelihood], 2))
    return totals
