"""Telling input that is far outside the training data, whatever the classifier."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ascgpu.features.base import Pooled
from ascgpu.solvers.linear import squared_distances
from ascgpu.systems.base import Clips, Task
from ascgpu.systems.scaling import Scaling

_MOST_KEPT = 2000
_MARGIN = 1.5


def _profile(pooled: Tensor) -> Tensor:
    """Means, and log deviations: a sound far steadier than any known is as odd as a wilder one."""
    means, deviations = pooled.chunk(2, 1)
    return torch.cat([means, (deviations + 1e-6).log()], 1)


@dataclass(frozen=True)
class Familiarity:
    pooled: Pooled
    scaling: Scaling
    known: Tensor  # [M, values] profiles of training clips
    limit: float

    @staticmethod
    def of(task: Task, pooled: Pooled) -> Familiarity:
        """The limit is well past how far training clips lie from the nearest other recording."""
        kept = np.sort(np.random.default_rng(0).permutation(len(task.labels))[:_MOST_KEPT])
        profiles = _profile(task.clips[pooled].select(kept).gather())
        scaling = Scaling.of(profiles, task.device)
        known = scaling(profiles)
        groups = torch.as_tensor(task.groups[kept], device=task.device)
        distances = squared_distances(known, known).masked_fill(groups[:, None] == groups, 1e30)
        return Familiarity(
            pooled, scaling, known, _MARGIN * float(distances.amin(1).sqrt().quantile(0.99))
        )

    def strangeness(self, clips: Clips) -> Tensor:
        """[clips]; above 1 is unfamiliar."""
        profiles = self.scaling(_profile(clips[self.pooled].gather()))
        return squared_distances(profiles, self.known).amin(1).sqrt() / max(self.limit, 1e-6)
