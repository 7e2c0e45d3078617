"""The total-variability model, which sums a clip's GMM statistics up in one short i-vector."""

import torch
from torch import Tensor

from ascgpu.solvers.factorise import inverse_root
from ascgpu.solvers.linear import batched_inner, inner
from ascgpu.solvers.ridge import principal_axes

_CLIPS = 256  # whose covariances are held at once


def _inverses(matrices: Tensor) -> Tensor:
    roots = inverse_root(matrices)
    return batched_inner(roots.mT, roots.mT)


def posteriors(loadings: Tensor, mass: Tensor, sums: Tensor) -> tuple[Tensor, Tensor]:
    """The i-vectors [N, R] and their covariances [N, R, R].

    loadings [K, D, R]; mass [N, K] and sums [N, K, D] as `Mixtures.statistics` gives them.
    """
    rank = loadings.shape[2]
    precisions = inner(mass, batched_inner(loadings.mT, loadings.mT).flatten(1).T).view(
        -1, rank, rank
    )
    precisions.diagonal(dim1=1, dim2=2).add_(1)
    covariances = _inverses(precisions)
    evidence = inner(sums.flatten(1), loadings.flatten(0, 1).T)
    return batched_inner(covariances, evidence[:, None])[:, :, 0], covariances


def fit_loadings(mass: Tensor, sums: Tensor, rank: int, seed: int, iterations: int = 3) -> Tensor:
    """Loadings [K, D, R] by EM, from the principal axes of the adapted means."""
    shifts = (sums / (mass[..., None] + 2)).flatten(1)
    axes = principal_axes(shifts, rank, seed)
    coordinates = inner(shifts, axes)
    spread, rotation = torch.linalg.eigh(inner(coordinates.T, coordinates.T) / len(shifts))
    loadings = inner(axes.T, (rotation * spread.clamp(min=0).sqrt()).T).view(*sums.shape[1:], -1)
    rank = loadings.shape[2]
    for _ in range(iterations):
        moments, cross = loadings.new_zeros(len(loadings), rank, rank), torch.zeros_like(loadings)
        moments.diagonal(dim1=1, dim2=2).add_(1e-3)
        for some_mass, some_sums in zip(mass.split(_CLIPS), sums.split(_CLIPS), strict=True):
            vectors, covariances = posteriors(loadings, some_mass, some_sums)
            second = covariances.baddbmm_(vectors[:, :, None], vectors[:, None])
            moments += inner(some_mass.T, second.flatten(1).T).view_as(moments)
            cross += inner(some_sums.flatten(1).T, vectors.T).view_as(cross)
        loadings = batched_inner(cross.double(), _inverses(moments.double())).float()
    return loadings
