"""Views that each have a kernel ridge to themselves, such as those against a background GMM.

Ensembles of format version 1 are made of these alone.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ascgpu.core.frames import Frames, places_within
from ascgpu.core.settings import Count, Positive, Settings
from ascgpu.features.base import AnyFeature
from ascgpu.features.mfcc import Mfcc
from ascgpu.features.views import Summary
from ascgpu.pipeline.clips import Clips
from ascgpu.solvers.gmm import Mixtures, fit_gmm
from ascgpu.solvers.ivector import fit_loadings, posteriors
from ascgpu.solvers.ridge import KernelRidge, means_by, whitener
from ascgpu.systems.base import Assessment, Composite, Part, Task
from ascgpu.systems.scaling import Scaling

_TRAINING_FRAMES = 100_000
_ITERATIONS = 15
_ROWS, _CLIPS = 1 << 16, 256  # at a time
_INDEPENDENT_FRAMES = 100  # what a clip counts as: its frames are far from independent


@dataclass(frozen=True, kw_only=True)
class BackgroundView(Settings):
    of: AnyFeature = field(default_factory=Mfcc)
    components: Count = 64
    centred: bool = False  # take each clip's mean frame away first


@dataclass(frozen=True, kw_only=True)
class Supervector(BackgroundView):
    """How far MAP adaptation to the clip moves each component's mean."""

    relevance: Positive = 16.0


@dataclass(frozen=True, kw_only=True)
class Fisher(BackgroundView):
    """The likelihood's gradients by means and deviations, with a signed root, of unit length."""


@dataclass(frozen=True, kw_only=True)
class IVector(BackgroundView):
    """Length-normalised i-vectors; with `lda`, whitened within classes and reduced by LDA."""

    dimensions: Count = 100
    lda: bool = False


class Statistics(NamedTuple):
    """Of N clips, with responsibilities r and u = (x - μ) / σ."""

    mass: Tensor  # [N, K] Σ r
    sums: Tensor  # [N, K, D] Σ r·u
    squares: Tensor  # [N, K, D] Σ r·u²


def _statistics(view: BackgroundView, background: Mixtures, clips: Frames) -> Iterator[Statistics]:
    for group in clips.in_groups(_ROWS, _CLIPS):
        yield Statistics(*background.statistics(group.centred() if view.centred else group))


def supervectors(statistics: Statistics, weights: Tensor, relevance: float) -> Tensor:
    shifts = statistics.sums / (statistics.mass[..., None] + relevance)
    return (shifts * weights[:, None].sqrt()).flatten(1)


def fisher_vectors(statistics: Statistics, weights: Tensor) -> Tensor:
    by_deviations = (statistics.squares - statistics.mass[..., None]) / math.sqrt(2)
    gradients = torch.cat([statistics.sums, by_deviations], 2) / (weights[:, None] + 1e-9).sqrt()
    return normalize((gradients.sign() * gradients.abs().sqrt()).flatten(1), dim=1)


def _discounted(statistics: Statistics) -> tuple[Tensor, Tensor]:
    share = (_INDEPENDENT_FRAMES / statistics.mass.sum(1, keepdim=True)).clamp(max=1)
    return statistics.mass * share, statistics.sums * share[..., None]


def _ivectors(loadings: Tensor, mass: Tensor, sums: Tensor) -> Tensor:
    parts = zip(mass.split(_CLIPS), sums.split(_CLIPS), strict=True)
    return normalize(torch.cat([posteriors(loadings, *part)[0] for part in parts]), dim=1)


def _discriminant_axes(units: Tensor, task: Task) -> Tensor:
    centres = means_by(units, task.labels)
    white = whitener(units - centres, 1e-3, units.square().sum())
    between = (centres - units.mean(0)) @ white.T
    axes = torch.linalg.eigh(between.T @ between).eigenvectors[:, 1 - len(task.classes) :]
    return (white.T @ axes).contiguous()


@dataclass(frozen=True)
class Embedding:
    view: BackgroundView
    background: Mixtures
    learned: tuple[Tensor, ...]  # an i-vector's loadings, and perhaps its LDA

    def _vectors(self, statistics: Statistics) -> Tensor:
        weights = self.background.weights[0]
        if isinstance(self.view, Supervector):
            return supervectors(statistics, weights, self.view.relevance)
        if isinstance(self.view, Fisher):
            return fisher_vectors(statistics, weights)
        units = _ivectors(self.learned[0], *_discounted(statistics))
        return units @ self.learned[1] if self.learned[1:] else units

    def __call__(self, clips: Clips) -> Tensor:
        """[clips, values]"""
        batches = _statistics(self.view, self.background, clips[self.view.of])
        return torch.cat([*map(self._vectors, batches)])


def _fit_background(view: BackgroundView, task: Task) -> Mixtures:
    clips = task.clips[view.of]
    step = math.ceil(clips.lengths.sum() / _TRAINING_FRAMES)
    firsts = np.random.default_rng(task.seed).integers(step, size=len(clips))
    owners, places = places_within(np.maximum(0, -(-(clips.lengths - firsts) // step)))
    sample = clips.take(clips.starts[owners] + firsts[owners] + step * places)
    if view.centred:
        sample -= clips.with_values(clips.means()).take(owners)
    scaling = Scaling.of(sample, task.device)
    mixture, _ = fit_gmm(scaling(sample), view.components, iterations=_ITERATIONS, seed=task.seed)
    return scaling.unscaled(mixture)


def fit(view: BackgroundView, task: Task) -> tuple[Embedding, Tensor]:
    """Also the training clips' vectors."""
    background = _fit_background(view, task)
    if not isinstance(view, IVector):
        embedding = Embedding(view, background, ())
        return embedding, embedding(task.clips)
    batches = map(_discounted, _statistics(view, background, task.clips[view.of]))
    mass, sums = map(torch.cat, zip(*batches, strict=True))
    loadings = fit_loadings(mass, sums, view.dimensions, task.seed)
    units = _ivectors(loadings, mass, sums)
    if not view.lda:
        return Embedding(view, background, (loadings,)), units
    axes = _discriminant_axes(units, task)
    return Embedding(view, background, (loadings, axes)), units @ axes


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
