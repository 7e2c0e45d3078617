"""Zero-shot classification: a class is what CLAP makes of its name."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ascgpu.features.pretrained import Direction, Pretrained
from ascgpu.features.text import text_vectors
from ascgpu.pipeline.clips import Clips
from ascgpu.solvers.linear import inner
from ascgpu.systems.base import Model


@dataclass(frozen=True)
class NamesModel(Model):
    direction: Direction
    vectors: Tensor  # [classes, values] of unit length, less what all the names have in common

    @staticmethod
    def of(names: Sequence[str], clap: Pretrained, device: torch.device) -> NamesModel:
        vectors = text_vectors(names, clap)
        return NamesModel(Direction(clap), normalize(vectors - vectors.mean(0)).to(device))

    def score(self, clips: Clips) -> Tensor:
        """Cosines."""
        return inner(clips[self.direction].gather().to(self.vectors), self.vectors)
