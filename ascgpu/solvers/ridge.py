"""Kernel ridge on vectors whose variation within a class has been evened out."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ascgpu.parallel import serial_ops
from ascgpu.solvers.linear import inner

MOST_CENTRES = 3000  # beyond this, the kernel is taken to a sample of the points
_ROWS = 4096


def principal_axes(x: Tensor, count: int, seed: int) -> Tensor:
    """Orthonormal rows [R, D] that span most of centred [N, D], by one randomised power step."""
    if x.shape[1] <= count:
        return torch.eye(x.shape[1], device=x.device)
    if len(x) > count:
        normal = np.random.default_rng(seed).standard_normal((count, len(x)), np.float32)
        sketch = inner(torch.as_tensor(normal, device=x.device), x.T)
        x = inner(torch.linalg.qr(inner(x, sketch)).Q.T, x.T)
    return torch.linalg.qr(x.T).Q.T.contiguous()


def means_by(x: Tensor, keys: np.ndarray) -> Tensor:
    """For each row of [N, D], the mean of the rows that have its key."""
    _, places, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    order, lengths = (torch.as_tensor(a, device=x.device) for a in (places.argsort(), sizes))
    means = torch.segment_reduce(x[order], "mean", lengths=lengths)
    return means[torch.as_tensor(places, device=x.device)]


def _inverse_root(matrix: Tensor) -> Tensor:
    identity = torch.eye(len(matrix), dtype=matrix.dtype, device=matrix.device)
    return torch.linalg.solve_triangular(torch.linalg.cholesky(matrix), identity, upper=False)


def whitener(deviations: Tensor, shrinkage: float, scale: Tensor) -> Tensor:
    """W [D, D] for which x @ W.T has the scatter of [N, D] deviations evened out.

    Directions with under `shrinkage` of the total scatter are left about as they are.
    """
    scatter = (deviations.T @ deviations).double()
    scatter.diagonal().add_(shrinkage * scatter.trace() + 1e-6 * scale + 1e-20)
    return _inverse_root(scatter).float()


def _kernel(a: Tensor, b: Tensor, gamma: float) -> Tensor:
    """Of unit vectors, whose mean squared distance is about 2."""
    return inner(a, b).sub_(1).mul_(gamma / math.log(2)).exp2_()


def _nystroem(
    units: Tensor, centres: Tensor, targets: Tensor, balance: Tensor, gamma: float, ridge: float
) -> Tensor:
    """Weighted ridge regression of all [N, classes] targets on the kernels of a few centres."""
    among = _kernel(centres, centres, gamma)
    among.diagonal().add_(1e-2)
    basis = _inverse_root(among)
    system = torch.eye(len(centres), device=units.device) * ridge
    moments = targets.new_zeros(len(centres), targets.shape[1])
    parts = (own.split(_ROWS) for own in (units, targets, balance.sqrt()))
    for some, wanted, share in zip(*parts, strict=True):
        mapped = inner(basis, _kernel(some, centres, gamma)).mul_(share)
        system += inner(mapped, mapped)
        moments += mapped @ (wanted * share[:, None])
    return basis.T @ torch.linalg.solve(system, moments)


@dataclass(frozen=True)
class KernelRidge:
    mean: Tensor  # [D]
    projection: Tensor  # [R, D]
    centres: Tensor  # [M, R], of unit length
    weights: Tensor  # [M, classes]
    gamma: float

    def score(self, x: Tensor) -> Tensor:
        """[N, D] gives [N, classes], near 1 for the right class and near 0 for the others."""
        units = normalize(inner(x.to(self.mean) - self.mean, self.projection), dim=1)
        return torch.cat(
            [_kernel(u, self.centres, self.gamma) @ self.weights for u in units.split(_ROWS)]
        )


@serial_ops()
def fit_ridge(
    x: Tensor,
    labels: np.ndarray,
    groups: np.ndarray,
    *,
    dimensions: int = 256,
    shrinkage: float = 0.003,
    gamma: float = 0.7,
    ridge: float = 0.03,
    seed: int = 0,
) -> KernelRidge:
    """Fit [N, D] vectors. What varies between the groups of one class is damped the most."""
    mean = x.mean(0)
    x = x - mean
    axes = principal_axes(x, dimensions, seed)
    x = inner(x, axes)
    classes = int(labels.max()) + 1
    of_group = means_by(x, groups * classes + labels)
    white = whitener(
        of_group - means_by(x, labels) + 0.5 * (x - of_group), shrinkage, x.square().sum()
    )
    units = normalize(inner(x, white), dim=1)

    sizes = np.bincount(labels)
    targets = x.new_tensor(np.eye(classes)[labels] - 1 / classes)
    balance = x.new_tensor(sizes[sizes > 0].mean() / sizes[labels])  # classes count equally
    if len(units) <= MOST_CENTRES:
        centres, system = units, _kernel(units, units, gamma)
        system.diagonal().add_(ridge / balance)
        weights = torch.cholesky_solve(targets, torch.linalg.cholesky(system))
    else:
        turns = np.random.default_rng(seed).random(len(units)) * np.sqrt(sizes[labels])
        centres = units[torch.as_tensor(np.sort(turns.argsort()[:MOST_CENTRES]), device=x.device)]
        weights = _nystroem(units, centres, targets, balance, gamma, ridge)
    return KernelRidge(mean, inner(white, axes.T), centres, weights.contiguous(), gamma)
