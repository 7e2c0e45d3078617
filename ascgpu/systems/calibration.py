"""Turning scores into probabilities, in a way that never changes a label."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ascgpu.solvers.logistic import fit_fusion

# Below 1, a wide lead counts for less than in proportion. That suits likelihoods, whose gaps are
# far wider for some clips than for others.
_POWERS = 1.0, 0.75, 0.5
_MOST_CLIPS = 30_000  # more tell nothing new of two numbers


def _behind(scores: Tensor, power: float) -> Tensor:
    return (scores.amax(1, keepdim=True) - scores.double()) ** power


@dataclass(frozen=True)
class Calibration:
    """softmax(-factor · (best score - score)^power)"""

    factor: float = 1.0
    power: float = 1.0

    @staticmethod
    def of(scores: np.ndarray, labels: np.ndarray) -> Calibration:
        """The one that best explains held-out scores [N, C]."""
        if not len(labels):
            return Calibration()
        step = -(-len(labels) // _MOST_CLIPS)
        scores, labels = scores[::step], labels[::step]
        truth, losses = torch.from_numpy(labels), {}
        for power in _POWERS:
            behind = _behind(torch.from_numpy(scores), power)
            # A wild clip would otherwise flatten everyone's probabilities.
            behind = behind.clamp(max=3 * float(behind.amax(1).median()))
            # A few clips without a mistake are no proof of certainty, hence the ridge.
            weights, _ = fit_fusion(-behind[None], truth, ridge=0.02 / len(labels), offsets=False)
            factor = max(float(weights[0]), 1e-6 / max(float(behind.max()), 1e-6))
            loss = torch.nn.functional.cross_entropy(-factor * behind, truth)
            losses[Calibration(factor, power)] = float(loss)
        return min(losses, key=losses.__getitem__)

    def __call__(self, scores: Tensor | np.ndarray) -> np.ndarray:
        behind = _behind(torch.as_tensor(scores, device="cpu"), self.power)
        return (-self.factor * behind).softmax(1).numpy()
