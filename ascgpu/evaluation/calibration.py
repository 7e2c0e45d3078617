"""Turning scores into probabilities with one factor, which never changes a label."""

import numpy as np
import torch

from ascgpu.solvers.logistic import fit_fusion


def sharpness(scores: np.ndarray, labels: np.ndarray) -> float:
    """The factor for which softmax(factor · scores) best explains held-out [N, C] scores."""
    if not len(labels):
        return 1.0
    behind = scores.max(1, keepdims=True) - scores
    # A wild clip would otherwise flatten everyone's probabilities.
    behind = np.minimum(behind, 3 * np.median(behind.max(1)))
    weights, _ = fit_fusion(
        torch.from_numpy(-behind)[None],
        torch.from_numpy(labels),
        ridge=0.02 / len(labels),  # a few clips without a mistake are no proof of certainty
        offsets=False,
    )
    return max(float(weights[0]), 1e-6 / max(behind.max(), 1e-6))


def probabilities(scores: np.ndarray, factor: float) -> np.ndarray:
    return (torch.from_numpy(scores) * factor).softmax(1).numpy()
