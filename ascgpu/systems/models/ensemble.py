"""Training kernel ridge on each view, and averaging the views' scores."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ascgpu.features.base import Summary
from ascgpu.solvers.ridge import KernelRidge, fit_ridge
from ascgpu.systems.base import Clips, Composite, Part, Task
from ascgpu.systems.ensemble import Ensemble
from ascgpu.systems.models import background
from ascgpu.systems.models.background import Embedding


def _vectors(view: Summary | Embedding, clips: Clips) -> Tensor:
    return view(clips) if isinstance(view, Embedding) else clips[view].gather().view(len(clips), -1)


@dataclass(frozen=True)
class EnsembleModel(Composite):
    members: dict[str, tuple[Summary | Embedding, KernelRidge]]

    def score_parts(self, clips: Clips) -> tuple[Tensor, dict[str, Part]]:
        scores = {
            name: ridge.score(_vectors(v, clips)) for name, (v, ridge) in self.members.items()
        }
        first, *others = scores.values()
        total = sum(others, first)
        if others:
            scores |= {f"all but {name}": total - alone for name, alone in scores.items()}
        labels = np.arange(total.shape[1])
        return total / len(self.members), {name: Part(s, labels) for name, s in scores.items()}

    def embed(self, clips: Clips) -> Tensor:
        """Of unit length: each view's vector as its kernel sees it, side by side."""
        projected = [
            normalize((_vectors(view, clips).to(ridge.mean) - ridge.mean) @ ridge.projection.T)
            for view, ridge in self.members.values()
        ]
        return normalize(torch.cat(projected, 1))


def fit(system: Ensemble, task: Task) -> EnsembleModel:
    members: dict[str, tuple[Summary | Embedding, KernelRidge]] = {}
    for name, view in system.used_views.items():
        fitted, vectors = (
            (view, _vectors(view, task.clips))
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
    return EnsembleModel(members)
