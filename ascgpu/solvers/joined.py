"""Kernel ridge on several views of each point at once, joined end to end."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ascgpu.core.frames import upload
from ascgpu.runtime import memory
from ascgpu.solvers.linear import inner
from ascgpu.solvers.ridge import (
    kernel_scores,
    solve_exactly,
    solve_ridge,
    within_class_whitener,
)

MOST_EXACT = 8000  # points; more are solved by Nyström's method, on a sample of centres
_SAMPLED_CENTRES = 2000


@dataclass(frozen=True)
class Joining:
    """Within-class covariance normalisation (WCCN) of each of V views, joined at equal lengths."""

    means: tuple[Tensor, ...]  # [R] each
    whiteners: tuple[Tensor, ...]  # [R, R] each

    @staticmethod
    def of(
        views: Sequence[Tensor], labels: np.ndarray, groups: np.ndarray, shrinkage: float
    ) -> Joining:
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


class JoinedPoints:
    """The N training points of a ridge. They come in blocks, and the first one fits the WCCN."""

    def __init__(self, labels: np.ndarray, groups: np.ndarray, shrinkage: float) -> None:
        self._labels, self._groups, self._shrinkage, self._filled = labels, groups, shrinkage, 0

    def add(self, views: Sequence[Tensor]) -> None:
        """V of [points, R]"""
        rows = slice(self._filled, self._filled + len(views[0]))
        if not self._filled:
            self._joining = Joining.of(
                views, self._labels[rows], self._groups[rows], self._shrinkage
            )
            shape = len(self._labels), sum(x.shape[1] for x in views)
            self._units = memory.allocate(shape, views[0].device)
        self._units[rows], self._filled = self._joining(views), rows.stop

    def fit(self, gamma: float, ridge: float, seed: int) -> tuple[JoinedRidge, np.ndarray]:
        """The ridge, and which of the points are its centres.

        Its outputs are near 1 - 1/classes for the right class and near -1/classes for the others.
        """
        units, device = self._units, self._joining.means[0].device
        most = len(units) if len(units) <= MOST_EXACT else _SAMPLED_CENTRES
        balance = np.ones(len(units))
        chosen, weights = solve_ridge(
            units, self._labels, balance, gamma, ridge, most, seed, device
        )
        centres = units[upload(chosen, units.device)].to(device)
        return JoinedRidge(self._joining, centres, weights, gamma), chosen


def with_detector(
    model: JoinedRidge, known: np.ndarray, strangers: Sequence[Tensor], ridge: float
) -> JoinedRidge:
    """With one more output, near 1 for points like the `strangers` and near 0 for the others.

    Those others are the centres `known`. The new output reuses the kernels to them.
    """
    added, rows = model.joining(strangers), upload(known, model.centres.device)
    units = torch.cat([model.centres[rows], added])
    is_stranger = (torch.arange(len(units), device=units.device) >= len(known)).float()
    solved = solve_exactly(units, is_stranger[:, None], ridge, model.gamma)[:, 0]
    weights = torch.nn.functional.pad(model.weights, (0, 1, 0, len(added)))
    weights[rows, -1], weights[len(model.centres) :, -1] = solved.split([len(known), len(added)])
    return JoinedRidge(model.joining, torch.cat([model.centres, added]), weights, model.gamma)
