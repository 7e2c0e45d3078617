"""Telling sounds of no known class by how weakly the best class answers to them."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

_FLAGGED_SHARE = 0.04  # of a known class's held-out clips, on average
_HIGHEST_LIMIT = 0.7  # where classes are easy, even their weakest clips answer strongly
_PLAIN_SHARE = 0.25  # of a class's held-out clips; from it on, being plain is part of that class


@dataclass(frozen=True)
class Recognition:
    """For a model whose scores are near 1 for a class's own clips, and near 0 for others."""

    typical: Tensor  # [classes] each one's median score on its own held-out clips
    limit: float  # a best score under this share of its class's typical one is unfamiliar
    is_plain: Tensor  # [classes] such as a steady hiss, for which plain sounds are familiar

    @staticmethod
    def of(
        scores: np.ndarray, labels: np.ndarray, plainness: np.ndarray, device: torch.device
    ) -> "Recognition":
        """From held-out scores [N, classes] and plainness [N]. A class without any is average."""
        right, classes = scores[np.arange(len(labels)), labels], scores.shape[1]
        by_class = [right[labels == c] if c in labels else right for c in range(classes)]
        typical = np.maximum([*map(np.median, by_class)], 1 / classes)
        strengths = scores.max(1) / typical[scores.argmax(1)]
        plain, counts = (np.bincount(labels, w, classes) for w in (plainness > 1, None))
        # Classes count equally, or a large and easy one, such as a background, would pass its
        # share of the flags on to the others.
        weakest = np.quantile(
            strengths, _FLAGGED_SHARE, method="inverted_cdf", weights=1 / counts[labels]
        )
        return Recognition(
            torch.tensor(typical, dtype=torch.float32, device=device),
            min(float(weakest), _HIGHEST_LIMIT),
            torch.tensor(plain > _PLAIN_SHARE * counts, device=device),
        )

    def is_unfamiliar(self, scores: Tensor, plainness: Tensor) -> Tensor:
        """[clips]"""
        best, labels = scores.max(1)
        return (best < self.limit * self.typical[labels]) | (plainness > 1) & ~self.is_plain[labels]
