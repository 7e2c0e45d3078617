"""Kernel ridge after PCA and within-class covariance normalisation (WCCN)."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ascgpu.core.frames import upload
from ascgpu.runtime import memory
from ascgpu.runtime.modes import in_default_modes
from ascgpu.solvers.factorise import Cholesky, inverse_root, orthonormal
from ascgpu.solvers.linear import exp2_, inner

MOST_CENTRES = 3000  # beyond this, the kernel is taken to a sample of the points
_ROWS = 1024
_MOST_STEPS, _RESIDUAL = 200, 1e-2  # of conjugate gradients


def principal_axes(x: Tensor, count: int, seed: int) -> Tensor:
    """Orthonormal rows [R, D] that span most of centred [N, D], by one randomised power step."""
    if x.shape[1] <= count:
        return torch.eye(x.shape[1], device=x.device)
    if len(x) > count:
        normal = np.random.default_rng(seed).standard_normal((count, len(x)), np.float32)
        sketch = inner(upload(normal, x.device), x.T)
        x = inner(orthonormal(inner(orthonormal(sketch), x)), x.T)
    return orthonormal(x)


def means_by(x: Tensor, keys: np.ndarray) -> Tensor:
    """For each row of [N, D], the mean of the rows that have its key."""
    _, places, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    order, lengths = (upload(a, x.device) for a in (places.argsort(), sizes))
    means = torch.segment_reduce(x[order], "mean", lengths=lengths, unsafe=True)
    return means[upload(places, x.device)]


def whitener(deviations: Tensor, shrinkage: float, scale: Tensor) -> Tensor:
    """W [D, D] for which x @ W.T whitens the scatter of [N, D] deviations.

    Directions with under `shrinkage` of the total scatter are left about as they are.
    """
    scatter = inner(deviations.T, deviations.T).double()
    scatter.diagonal().add_(shrinkage * scatter.trace() + 1e-6 * scale + 1e-20)
    return inverse_root(scatter).float()


def kernel(a: Tensor, b: Tensor, gamma: float) -> Tensor:
    """Of unit vectors, whose mean squared distance is about 2."""
    rate = gamma / math.log(2)
    return exp2_(inner(a * rate, b).sub_(rate))


def _conjugate_gradients(
    system: Callable[[Tensor], Tensor], precondition: Callable[[Tensor], Tensor], right: Tensor
) -> Tensor:
    """Solve system(X) = `right` [M, C], column by column, given a rough inverse of the system."""
    solution, residual = torch.zeros_like(right), right.clone()
    direction = precondition(residual)
    error = first_error = (residual * direction).sum(0)
    for _ in range(_MOST_STEPS):
        image = system(direction)
        step = (error / (direction * image).sum(0)).nan_to_num(0, 0, 0)
        solution += step * direction
        residual -= step * image
        guess, last_error = precondition(residual), error
        error = (residual * guess).sum(0)
        if error.sum() <= _RESIDUAL**2 * first_error.sum():
            break
        direction = guess + (error / last_error).nan_to_num(0, 0, 0) * direction
    return solution


def _nystroem(
    units: Tensor,
    centres: Tensor,
    targets: Tensor,
    balance: Tensor,
    represented: Tensor,
    gamma: float,
    ridge: float,
) -> Tensor:
    """Ridge regression of all [N, classes] targets, weighted by `balance` [N], on M centres.

    Forming its normal equations would take N·M² products, so they are solved by iteration. The
    centres, each standing for `represented` [M] of the weight, give a rough inverse of them.
    """
    kernels = memory.allocate((len(units), len(centres)), centres.device).split(_ROWS)
    for block, some in zip(kernels, units.split(_ROWS), strict=True):
        block.copy_(kernel(some.to(centres), centres, gamma))
    among = kernel(centres, centres, gamma)
    among.diagonal().add_(1e-2)
    factor = Cholesky(among)

    def gathered(values: Callable[[Tensor, slice], Tensor]) -> Tensor:
        """Σ kernels.T @ (balance · values), over blocks that are read from memory once."""
        total = targets.new_zeros(targets.shape[1], len(centres))
        for first, block in zip(range(0, len(units), _ROWS), kernels, strict=True):
            rows, block = slice(first, first + _ROWS), block.to(centres.device)
            total += inner((values(block, rows) * balance[rows, None]).T, block.T)
        return total.T

    def system(weights: Tensor) -> Tensor:
        return gathered(lambda block, _: inner(block, weights.T)) + ridge * inner(among, weights.T)

    def precondition(residual: Tensor) -> Tensor:
        return factor.solve(factor.solve(residual) / represented[:, None])

    return _conjugate_gradients(system, precondition, gathered(lambda _, rows: targets[rows]))


def kernel_scores(units: Tensor, centres: Tensor, weights: Tensor, gamma: float) -> Tensor:
    """[N, outputs], from unit vectors [N, R], centres [M, R] and their weights [M, outputs]."""
    return torch.cat(
        [inner(kernel(some, centres, gamma), weights.T) for some in units.split(_ROWS)]
    )


def solve_exactly(units: Tensor, targets: Tensor, ridge: Tensor | float, gamma: float) -> Tensor:
    """The weights [N, outputs] of all points as centres."""
    system = units.new_zeros(len(units), len(units))
    for first in range(0, len(units), _ROWS):  # the factorisation reads the lower triangle only
        stop = first + _ROWS
        system[first:stop, :stop] = kernel(units[first:stop], units[:stop], gamma)
    system.diagonal().add_(ridge)
    return Cholesky(system).solve(targets).contiguous()


def solve_ridge(
    units: Tensor,
    labels: np.ndarray,
    balance: np.ndarray,
    gamma: float,
    ridge: float,
    most_centres: int,
    seed: int,
    device: torch.device,
) -> tuple[np.ndarray, Tensor]:
    """Which of the points [N, R] are centres, and their weights. `balance` [N] weighs points."""
    sizes = np.bincount(labels)

    def floats(values: np.ndarray) -> Tensor:
        return upload(values.astype(np.float32), device)

    targets, weighing = floats(np.eye(len(sizes))[labels] - 1 / len(sizes)), floats(balance)
    if len(units) <= most_centres:
        weights = solve_exactly(units.to(device), targets, ridge / weighing, gamma)
        return np.arange(len(units)), weights
    rarity = np.sqrt(sizes[labels])  # of being drawn: small classes get more than their share
    lots = np.random.default_rng(seed).random(len(units)) * rarity
    chosen = np.sort(lots.argsort()[:most_centres])
    centres = units[upload(chosen, units.device)].to(device)
    stands_for = balance * rarity
    weights = _nystroem(units, centres, targets, weighing, floats(stands_for[chosen]), gamma, ridge)
    return chosen, weights.contiguous()


def within_class_whitener(
    x: Tensor, labels: np.ndarray, groups: np.ndarray, shrinkage: float
) -> Tensor:
    """For centred [N, R]. What varies between the groups of one class is damped the most."""
    of_group = means_by(x, groups * (labels.max() + 1) + labels)
    deviations = of_group - means_by(x, labels) + 0.5 * (x - of_group)
    return whitener(deviations, shrinkage, x.square().sum(1).double().sum().float())


@dataclass(frozen=True)
class KernelRidge:
    mean: Tensor  # [D]
    projection: Tensor  # [R, D]
    centres: Tensor  # [M, R], of unit length
    weights: Tensor  # [M, classes]
    gamma: float

    @in_default_modes
    def score(self, x: Tensor) -> Tensor:
        """[N, D] gives [N, classes], near 1 for the right class and near 0 for the others."""
        units = normalize(inner(x.to(self.mean) - self.mean, self.projection), dim=1)
        return kernel_scores(units, self.centres, self.weights, self.gamma)


@in_default_modes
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
    whitening = within_class_whitener(x, labels, groups, shrinkage)
    units = normalize(inner(x, whitening), dim=1)
    sizes = np.bincount(labels)
    balance = sizes[sizes > 0].mean() / sizes[labels]  # classes count equally
    chosen, weights = solve_ridge(
        units, labels, balance, gamma, ridge, MOST_CENTRES, seed, x.device
    )
    centres = units[upload(chosen, x.device)]
    return KernelRidge(mean, inner(whitening, axes.T), centres, weights, gamma)
