"""Calinski-Harabasz and Davies-Bouldin indices of every solution of a clustering at once."""

import torch
from torch import Tensor

from ascgpu.runtime.modes import in_default_modes
from ascgpu.solvers.kmeans import Clustering


def _gaps(clustering: Clustering) -> Tensor:
    """Distances [P, S, K, K] between filled clusters' centres; infinite for any other pair."""
    centres, filled = clustering.centres.double(), clustering.sizes > 0
    gaps = torch.cdist(centres, centres, compute_mode="donot_use_mm_for_euclid_dist")
    gaps.diagonal(dim1=2, dim2=3).fill_(torch.inf)
    return gaps.masked_fill(~(filled[..., None] & filled[..., None, :]), torch.inf)


def _sound(clustering: Clustering) -> Tensor:
    """[P, S]: at least two clusters, fewer than frames, and none empty or coincident."""
    counts = clustering.counts
    return (
        ((clustering.sizes > 0).sum(2) == counts)
        & (counts > 1)
        & (counts < clustering.sizes.sum(2))
        & (_gaps(clustering).amin((2, 3)) > 0)
    )


@in_default_modes
def calinski_harabasz(clustering: Clustering) -> Tensor:
    """[P, S]; the highest is best. A degenerate solution gets -inf."""
    sizes, centres, counts = clustering.sizes, clustering.centres.double(), clustering.counts
    total = sizes.sum(2)
    mean = (centres * sizes[..., None]).sum(2, keepdim=True) / total[..., None, None]
    between = (sizes * (centres - mean).square().sum(3)).sum(2)
    index = between / clustering.inertia.clamp(min=1e-30) * (total - counts) / (counts - 1)
    return index.masked_fill(~_sound(clustering), -torch.inf)


@in_default_modes
def davies_bouldin(clustering: Clustering) -> Tensor:
    """[P, S]; the lowest is best. A degenerate solution gets +inf."""
    radii = clustering.spreads / clustering.sizes.clamp(min=1)
    worst = ((radii[..., None] + radii[..., None, :]) / _gaps(clustering)).amax(3)
    return (worst.sum(2) / clustering.counts).masked_fill(~_sound(clustering), torch.inf)
