"""Views of a clip against a background GMM, which is fitted to the training clips."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ascgpu.core.frames import Frames
from ascgpu.core.kinds import Checked
from ascgpu.features.base import Feature
from ascgpu.parallel import each
from ascgpu.solvers.gmm import Mixtures, fit_gmm
from ascgpu.solvers.ivector import fit_loadings, posteriors
from ascgpu.solvers.ridge import means_by, whitener
from ascgpu.systems.base import Clips, Task
from ascgpu.systems.scaling import Scaling

_TRAINING_FRAMES = 100_000
_ITERATIONS = 15
_CLIPS = 32  # at a time
_INDEPENDENT_FRAMES = 100  # what a clip counts as: its frames are far from independent

Statistics = tuple[Tensor, Tensor, Tensor]  # see `Mixtures.statistics`


@dataclass(frozen=True, kw_only=True)
class BackgroundView(Checked):
    of: Feature
    components: int = 64
    centred: bool = False  # take each clip's mean frame away first

    def vectors(
        self, statistics: Statistics, weights: Tensor, learned: tuple[Tensor, ...]
    ) -> Tensor:
        """[N, values], from the statistics and the background's weights [K, 1]."""
        raise NotImplementedError

    def learn(self, batches: Iterator[Statistics], task: Task) -> tuple[Tensor, ...]:
        return ()

    def _prepared(self, clip: Tensor) -> Tensor:
        return clip - clip.mean(0) if self.centred else clip

    def statistics(self, background: Mixtures, frames: Frames, first: int) -> Statistics:
        some = frames.select(np.arange(first, min(first + _CLIPS, len(frames))))
        return background.statistics([*map(self._prepared, some)] if self.centred else some)

    def fit(self, task: Task) -> Embedding:
        frames, rng = task.clips[self.of], np.random.default_rng(task.seed)
        step = math.ceil(frames.lengths.sum() / _TRAINING_FRAMES)
        some = torch.cat([self._prepared(clip)[rng.integers(step) :: step] for clip in frames])
        scaling = Scaling.of(some, task.device)
        background, _ = fit_gmm(
            scaling(some), self.components, iterations=_ITERATIONS, seed=task.seed
        )
        background = scaling.undone(background)
        batches = (self.statistics(background, frames, n) for n in range(0, len(frames), _CLIPS))
        return Embedding(self, background, self.learn(batches, task))


@dataclass(frozen=True)
class Embedding:
    view: BackgroundView
    background: Mixtures
    learned: tuple[Tensor, ...]

    def __call__(self, clips: Clips) -> Tensor:
        """[clips, values]"""
        frames, weights = clips[self.view.of], self.background.weights[0, :, None]

        def some(first: int) -> Tensor:
            statistics = self.view.statistics(self.background, frames, first)
            return self.view.vectors(statistics, weights, self.learned)

        return torch.cat(each(some, range(0, len(frames), _CLIPS)))


@dataclass(frozen=True, kw_only=True)
class Supervector(BackgroundView):
    """How far MAP adaptation to the clip moves each component's mean."""

    relevance: float = 16

    def vectors(
        self, statistics: Statistics, weights: Tensor, learned: tuple[Tensor, ...]
    ) -> Tensor:
        mass, sums, _ = statistics
        return (sums / (mass[..., None] + self.relevance) * weights.sqrt()).flatten(1)


@dataclass(frozen=True, kw_only=True)
class Fisher(BackgroundView):
    """The likelihood's gradients by means and deviations, with a signed root, of unit length."""

    def vectors(
        self, statistics: Statistics, weights: Tensor, learned: tuple[Tensor, ...]
    ) -> Tensor:
        mass, sums, squares = statistics
        gradients = torch.cat([sums, (squares - mass[..., None]) / math.sqrt(2)], 2)
        gradients = (gradients / (weights + 1e-9).sqrt()).flatten(1)
        return normalize(gradients.sign() * gradients.abs().sqrt(), dim=1)


def _discounted(statistics: Statistics) -> tuple[Tensor, Tensor]:
    mass, sums, _ = statistics
    share = (_INDEPENDENT_FRAMES / mass.sum(1, keepdim=True)).clamp(max=1)
    return mass * share, sums * share[..., None]


@dataclass(frozen=True, kw_only=True)
class IVector(BackgroundView):
    """Length-normalised i-vectors; with `lda`, whitened within classes and reduced by LDA."""

    dimensions: int = 100
    lda: bool = False

    def learn(self, batches: Iterator[Statistics], task: Task) -> tuple[Tensor, ...]:
        mass, sums = map(torch.cat, zip(*map(_discounted, batches), strict=True))
        loadings = fit_loadings(mass, sums, self.dimensions, task.seed)
        if not self.lda:
            return (loadings,)
        parts = zip(mass.split(256), sums.split(256), strict=True)
        units = normalize(torch.cat([posteriors(loadings, *part)[0] for part in parts]), dim=1)
        centres = means_by(units, task.labels)
        white = whitener(units - centres, 1e-3, units.square().sum())
        between = (centres - units.mean(0)) @ white.T
        axes = torch.linalg.eigh(between.T @ between).eigenvectors[:, 1 - len(task.classes) :]
        return loadings, (white.T @ axes).contiguous()

    def vectors(
        self, statistics: Statistics, weights: Tensor, learned: tuple[Tensor, ...]
    ) -> Tensor:
        units = normalize(posteriors(learned[0], *_discounted(statistics))[0], dim=1)
        return units @ learned[1] if self.lda else units
