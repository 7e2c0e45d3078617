"""Open-set recognition: telling the clips that are of none of a model's classes."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ascgpu.core.frames import upload
from ascgpu.features.logmel import LogMel
from ascgpu.features.views import Pooled
from ascgpu.pipeline.clips import Clips
from ascgpu.solvers.linear import squared_distances
from ascgpu.systems.base import Assessment, Task
from ascgpu.systems.scaling import Scaling

# The bands behind the default MFCCs, so they cost next to nothing. The MFCCs themselves would not
# do: they smooth the spectrum so much that white noise looks like rain.
BAND_PROFILE = Pooled(LogMel(scale="htk", squared=True, floor=1e-6))
_MOST_KEPT = 2000
_MARGIN = 1.5
_LEAST_LIMITS = 0.8, 0.15  # for the two distances, in deviations for each value
_FLAGGED_SHARE = 0.04  # of a known class's held-out clips, on average
_HIGHEST_LIMIT = 0.7  # where classes are easy, even their weakest clips answer strongly
_PLAIN_SHARE = 0.25  # of a class's held-out clips; from it on, being plain is part of that class


def _profile(pooled: Tensor) -> Tensor:
    """Means, and log deviations: a sound far steadier than any known is as odd as a wilder one."""
    means, deviations = pooled.chunk(2, 1)
    return torch.cat([means, (deviations + 1e-3).log()], 1)


def _distances(profiles: Tensor, known: Tensor) -> Tensor:
    """[N, 2]: to the nearest known profile, and to the range that the known ones span."""
    nearest = squared_distances(profiles, known).amin(1).sqrt()
    beyond = (profiles - profiles.clamp(known.amin(0), known.amax(0))).norm(dim=1)
    return torch.stack([nearest, beyond], 1) / math.sqrt(known.shape[1])


@dataclass(frozen=True)
class Familiarity:
    pooled: Pooled
    scaling: Scaling
    known: Tensor  # [M, values] profiles of training clips
    limits: Tensor  # [2]

    @staticmethod
    def of(task: Task) -> Familiarity:
        """The limits are well past how far training clips lie from the other recordings."""
        kept = np.sort(np.random.default_rng(0).permutation(len(task.labels))[:_MOST_KEPT])
        profiles = _profile(task.clips[BAND_PROFILE].select(kept).gather())
        scaling = Scaling.of(profiles, task.device)
        known = scaling(profiles)
        folds = np.unique(task.groups[kept], return_inverse=True)[1] % 20
        usual = []
        for fold in np.unique(folds):
            others = folds != fold if folds.any() else folds == fold
            held, rest = (
                upload(np.flatnonzero(rows), task.device) for rows in (folds == fold, others)
            )
            usual.append(_distances(known[held], known[rest]))
        limits = _MARGIN * torch.cat(usual).quantile(0.99, 0)
        return Familiarity(
            BAND_PROFILE, scaling, known, limits.maximum(known.new_tensor(_LEAST_LIMITS))
        )

    def is_unfamiliar(self, clips: Clips, assessment: Assessment) -> Tensor:
        """[clips]"""
        profiles = self.scaling(_profile(clips[self.pooled].gather()))
        return (_distances(profiles, self.known) / self.limits).amax(1) > 1


@dataclass(frozen=True)
class Recognition:
    """For a model whose scores are high for a class's own clips, and much nearer 0 for others."""

    typical: Tensor  # [classes] each one's median score on its own held-out clips
    limit: float  # a best score under this share of its class's typical one is unfamiliar
    is_plain: Tensor  # [classes] such as a steady hiss, for which plain sounds are familiar

    @staticmethod
    def of(
        scores: np.ndarray, labels: np.ndarray, novelty: np.ndarray, device: torch.device
    ) -> Recognition:
        """From held-out scores [N, classes] and novelty [N]. A class without any is average."""
        right, classes = scores[np.arange(len(labels)), labels], scores.shape[1]
        by_class = [right[labels == c] if c in labels else right for c in range(classes)]
        typical = np.maximum([*map(np.median, by_class)], 1 / classes)
        strengths = scores.max(1) / typical[scores.argmax(1)]
        plain, counts = (np.bincount(labels, w, classes) for w in (novelty > 1, None))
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

    def is_unfamiliar(self, clips: Clips, assessment: Assessment) -> Tensor:
        """[clips]"""
        assert assessment.novelty is not None
        (best, labels), novelty = assessment.scores.max(1), assessment.novelty
        return (best < self.limit * self.typical[labels]) | (novelty > 1) & ~self.is_plain[labels]


@dataclass(frozen=True)
class NoRejection:
    """Where no clip was held out, nothing shows how far a class reaches."""

    def is_unfamiliar(self, clips: Clips, assessment: Assessment) -> Tensor:
        return assessment.scores.new_zeros(len(clips), dtype=torch.bool)


OpenSet = Familiarity | Recognition | NoRejection
