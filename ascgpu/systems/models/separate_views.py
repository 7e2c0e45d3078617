"""A kernel ridge for each view alone. Ensembles of format version 1 are made of these only."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ascgpu.features.base import Summary
from ascgpu.solvers.ridge import KernelRidge, fit_ridge
from ascgpu.systems.base import Clips, Composite, Part, Task
from ascgpu.systems.ensemble import SuitedEnsemble
from ascgpu.systems.models import background
from ascgpu.systems.models.background import Embedding


def vectors_of(view: Summary | Embedding, clips: Clips) -> Tensor:
    return view(clips) if isinstance(view, Embedding) else clips[view].gather().view(len(clips), -1)


@dataclass(frozen=True)
class SeparateViews(Composite):
    members: dict[str, tuple[Summary | Embedding, KernelRidge]]

    def scores(self, clips: Clips) -> dict[str, Tensor]:
        return {
            name: ridge.score(vectors_of(v, clips)) for name, (v, ridge) in self.members.items()
        }

    def score_parts(self, clips: Clips) -> tuple[Tensor, dict[str, Part]]:
        """The mean of the views' scores."""
        scores = self.scores(clips)
        first, *others = scores.values()
        labels = np.arange(first.shape[1])
        return sum(others, first) / len(scores), {n: Part(s, labels) for n, s in scores.items()}

    def embed(self, clips: Clips) -> Tensor:
        """Of unit length: each view's vector as its kernel sees it, side by side."""
        projected = [
            normalize((vectors_of(view, clips).to(ridge.mean) - ridge.mean) @ ridge.projection.T)
            for view, ridge in self.members.values()
        ]
        return normalize(torch.cat(projected, 1))


def fit(system: SuitedEnsemble, task: Task) -> SeparateViews:
    members: dict[str, tuple[Summary | Embedding, KernelRidge]] = {}
    for name, view in system.separate_views.items():
        fitted, vectors = (
            (view, vectors_of(view, task.clips))
            if isinstance(view, Summary)
            else background.fit(view, task)
        )
        ridge = fit_ridge(
            vectors.to(task.device),
            task.labels,
            task.groups,
            dimensions=system.dimensions,
            shrinkage=system.shrinkage,
            gamma=system.gamma,
            ridge=system.ridge,
            seed=task.seed,
        )
        members[name] = fitted, ridge
    return SeparateViews(members)
