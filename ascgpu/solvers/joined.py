"""Kernel ridge on several views of each point at once, joined end to end."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ascgpu.solvers.linear import inner
from ascgpu.solvers.ridge import kernel_scores, solve_exactly, solve_ridge, within_class_whitener

_MOST_EXACT, _SAMPLED_CENTRES = 8000, 4000


@dataclass(frozen=True)
class Joining:
    """Evens out what varies within a class in each of V views, and gives them equal lengths."""

    means: tuple[Tensor, ...]  # [R] each
    whiteners: tuple[Tensor, ...]  # [R, R] each

    @staticmethod
    def of(
        views: Sequence[Tensor], labels: np.ndarray, groups: np.ndarray, shrinkage: float
    ) -> "Joining":
        means = [inner(x.new_full((1, len(x)), 1 / len(x)), x.T)[0] for x in views]
        whiteners = [
            within_class_whitener(x - mean, labels, groups, shrinkage)
            for x, mean in zip(views, means, strict=True)
        ]
        return Joining(tuple(means), tuple(whiteners))

    def __call__(self, views: Sequence[Tensor]) -> Tensor:
        """V of [N, R] give [N, V · R] of unit length."""
        parts = zip(views, self.means, self.whiteners, strict=True)
        units = [normalize(inner(x - mean, whitener), dim=1) for x, mean, whitener in parts]
        return torch.cat(units, 1).div_(math.sqrt(len(units)))


@dataclass(frozen=True)
class JoinedRidge:
    joining: Joining
    centres: Tensor  # [M, V · R], of unit length
    weights: Tensor  # [M, outputs]
    gamma: float

    def score(self, views: Sequence[Tensor]) -> Tensor:
        """[N, outputs]"""
        return kernel_scores(self.joining(views), self.centres, self.weights, self.gamma)


def fit_joined(
    views: Sequence[Tensor],
    labels: np.ndarray,
    groups: np.ndarray,
    *,
    shrinkage: float,
    gamma: float,
    ridge: float,
    seed: int,
) -> tuple[JoinedRidge, np.ndarray]:
    """Its outputs are near 1 - 1/classes for the right class and near -1/classes for the others.

    Also returns which of the points are its centres.
    """
    joining = Joining.of(views, labels, groups, shrinkage)
    units = joining(views)
    most = len(units) if len(units) <= _MOST_EXACT else _SAMPLED_CENTRES
    chosen, weights = solve_ridge(units, labels, np.ones(len(units)), gamma, ridge, most, seed)
    centres = units if most == len(units) else units[torch.as_tensor(chosen, device=units.device)]
    return JoinedRidge(joining, centres, weights, gamma), chosen


def with_detector(
    model: JoinedRidge, known: np.ndarray, strangers: Sequence[Tensor], ridge: float
) -> JoinedRidge:
    """With one more output, near 1 for points like the `strangers` and near 0 for the others.

    Those others are the centres `known`. The new output reuses the kernels to them.
    """
    added, rows = model.joining(strangers), torch.as_tensor(known, device=model.centres.device)
    units = torch.cat([model.centres[rows], added])
    is_stranger = (torch.arange(len(units), device=units.device) >= len(known)).float()
    solved = solve_exactly(units, is_stranger[:, None], ridge, model.gamma)[:, 0]
    weights = torch.nn.functional.pad(model.weights, (0, 1, 0, len(added)))
    weights[rows, -1], weights[len(model.centres) :, -1] = solved.split([len(known), len(added)])
    return JoinedRidge(model.joining, torch.cat([model.centres, added]), weights, model.gamma)
