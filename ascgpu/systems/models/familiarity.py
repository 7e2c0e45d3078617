"""Telling input that is far outside the training data, whatever the classifier."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ascgpu.features.base import Pooled
from ascgpu.features.logmel import LogMel
from ascgpu.solvers.linear import squared_distances
from ascgpu.systems.base import Clips, Task
from ascgpu.systems.models.scaling import Scaling

# The bands behind the default MFCCs, so they cost next to nothing. The MFCCs themselves would not
# do: they smooth the spectrum so much that white noise looks like rain.
BAND_PROFILE = Pooled(LogMel(scale="htk", squared=True, floor=1e-6))

_MOST_KEPT = 2000
_MARGIN = 1.5
_LEAST_LIMITS = 0.8, 0.15  # for the two distances, in deviations for each value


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
        held = [torch.as_tensor(folds == fold, device=task.device) for fold in np.unique(folds)]
        usual = [_distances(known[fold], known[~fold] if len(held) > 1 else known) for fold in held]
        limits = _MARGIN * torch.cat(usual).quantile(0.99, 0)
        return Familiarity(
            BAND_PROFILE, scaling, known, limits.maximum(known.new_tensor(_LEAST_LIMITS))
        )

    def strangeness(self, clips: Clips) -> Tensor:
        """[clips]; above 1 is unfamiliar."""
        profiles = self.scaling(_profile(clips[self.pooled].gather()))
        return (_distances(profiles, self.known) / self.limits).amax(1)
