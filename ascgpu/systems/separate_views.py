"""A kernel ridge for each view alone. Ensembles of format version 1 are made of these only."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ascgpu.features.views import Summary
from ascgpu.pipeline.clips import Clips
from ascgpu.solvers.ridge import KernelRidge
from ascgpu.systems.background import Embedding
from ascgpu.systems.base import Assessment, Composite, Part


def vectors_of(view: Summary | Embedding, clips: Clips) -> Tensor:
    return view(clips) if isinstance(view, Embedding) else clips[view].gather().view(len(clips), -1)


@dataclass(frozen=True)
class SeparateViews(Composite):
    members: dict[str, tuple[Summary | Embedding, KernelRidge]]

    def scores(self, clips: Clips) -> dict[str, Tensor]:
        return {
            name: ridge.score(vectors_of(v, clips)) for name, (v, ridge) in self.members.items()
        }

    def assess(self, clips: Clips) -> Assessment:
        """The mean of the views' scores."""
        scores = self.scores(clips)
        first, *others = scores.values()
        labels = np.arange(first.shape[1])
        parts = {name: Part(part, labels) for name, part in scores.items()}
        return Assessment(sum(others, first) / len(scores), parts)

    def embed(self, clips: Clips) -> Tensor:
        """Of unit length: each view's vector as its kernel sees it, side by side."""
        projected = [
            normalize((vectors_of(view, clips).to(ridge.mean) - ridge.mean) @ ridge.projection.T)
            for view, ridge in self.members.values()
        ]
        return normalize(torch.cat(projected, 1))
