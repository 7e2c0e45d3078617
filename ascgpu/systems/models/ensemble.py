"""Training the ensemble's ridges, and blending their scores."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ascgpu.features.augmentation import FieldLogMel
from ascgpu.features.base import Summary
from ascgpu.features.transforms.augmentation import plain_sounds
from ascgpu.solvers.joined import JoinedRidge, fit_joined, with_detector
from ascgpu.solvers.linear import inner
from ascgpu.solvers.ridge import principal_axes
from ascgpu.systems.base import Clips, Composite, Part, Task
from ascgpu.systems.ensemble import ROBUST_ONLY, SuitedEnsemble
from ascgpu.systems.models import separate_views
from ascgpu.systems.models.separate_views import SeparateViews

_MOST_FOR_AXES = 2000  # clips
_MOST_AGAINST_PLAIN = 2500  # clips and copies
_PLAIN = 0.3  # the detector's output from which a clip is plain noise or a plain tone


@dataclass(frozen=True)
class Reduction:
    """A view on its principal axes."""

    view: Summary
    mean: Tensor  # [D]
    axes: Tensor  # [R, D]

    @staticmethod
    def of(view: Summary, task: Task, dimensions: int) -> "Reduction":
        sample = np.random.default_rng(task.seed).permutation(len(task.labels))[:_MOST_FOR_AXES]
        x = separate_views.vectors_of(view, task.clips.select(np.sort(sample))).to(task.device)
        mean = inner(x.new_full((1, len(x)), 1 / len(x)), x.T)[0]
        return Reduction(view, mean, principal_axes(x.sub_(mean), dimensions, task.seed))

    def __call__(self, rows: Tensor) -> Tensor:
        """The view's rows for N clips give [N, R]. They are overwritten."""
        return inner(rows.to(self.mean).view(-1, len(self.mean)).sub_(self.mean), self.axes)


@dataclass(frozen=True)
class JoinedViews:
    """Two ridges on the views of the field front end."""

    reductions: tuple[Reduction, ...]
    robust: JoinedRidge  # has learned from copies too; its last output detects plain sounds
    matched: JoinedRidge | None  # has learned from the clips alone
    matched_views: tuple[int, ...]

    def reduced(self, clips: Clips) -> list[Tensor]:
        return [reduce(clips[reduce.view].gather()) for reduce in self.reductions]

    def scores(self, clips: Clips) -> tuple[dict[str, Tensor], Tensor]:
        """[clips, classes] by ridge, and how plain each clip is."""
        views = self.reduced(clips)
        outputs = self.robust.score(views)
        scores = {"robust": outputs[:, :-1]}
        if self.matched:
            scores["matched"] = self.matched.score([views[view] for view in self.matched_views])
        return scores, outputs[:, -1] / _PLAIN


@lru_cache(64)
def _of_plain_sounds(view: Summary, bands: int, rate: int, device: torch.device) -> Tensor:
    assert isinstance(view.of, FieldLogMel)
    return view.summarise_batch(plain_sounds(view.of, bands, rate, device)).gather()


def _fit_joined_views(system: SuitedEnsemble, task: Task) -> JoinedViews:
    named, count, clips = system.joined_views, system.copy_count, len(task.labels)
    reductions = [Reduction.of(view, task, system.dimensions) for view in named.values()]
    originals = [reduce(task.clips[reduce.view].gather()) for reduce in reductions]
    everything = [
        torch.cat([x, reduce(task.clips[system.copies_of(reduce.view)].gather())]) if count else x
        for x, reduce in zip(originals, reductions, strict=True)
    ]
    owners = np.concatenate([np.arange(clips), np.arange(clips).repeat(count)])

    def fitted(
        views: list[Tensor], rows: np.ndarray, shrinkage: float
    ) -> tuple[JoinedRidge, np.ndarray]:
        return fit_joined(
            views,
            task.labels[rows],
            task.groups[rows],  # a copy is in its clip's group
            shrinkage=shrinkage,
            gamma=system.gamma,
            ridge=system.ridge,
            seed=task.seed,
        )

    robust, centres = fitted(everything, owners, system.shrinkage)
    # Plain sounds are told from the clips and from their first copies, which are in noise.
    known = np.flatnonzero((centres < clips) | ((centres - clips) % max(1, count) == 0))
    known = np.sort(np.random.default_rng(task.seed).permutation(known)[:_MOST_AGAINST_PLAIN])
    plain = [
        reduce(
            _of_plain_sounds(
                reduce.view, system.bands_of(reduce.view), system.rate, task.device
            ).clone()
        )
        for reduce in reductions
    ]
    robust = with_detector(robust, known, plain, system.ridge)
    places = tuple(place for place, name in enumerate(named) if name not in ROBUST_ONLY)
    if not (places and system.matched_share):
        return JoinedViews(tuple(reductions), robust, None, ())
    matched, _ = fitted(
        [originals[place] for place in places], owners[:clips], system.shrinkage / 3
    )
    return JoinedViews(tuple(reductions), robust, matched, places)


@dataclass(frozen=True)
class BlendModel(Composite):
    joined: JoinedViews | None
    separate: SeparateViews | None
    shares: dict[str, float]  # of each ridge in the blend
    boosts: Tensor  # [classes] which make up for how ridge shrinks a rare class's scores

    def _by_ridge(self, clips: Clips) -> tuple[dict[str, Tensor], Tensor | None]:
        scores, plainness = self.joined.scores(clips) if self.joined else ({}, None)
        scores |= self.separate.scores(clips) if self.separate else {}
        chance = 1 / len(self.boosts)
        return {name: (part + chance) * self.boosts for name, part in scores.items()}, plainness

    def _blend(self, scores: dict[str, Tensor]) -> Tensor:
        first, *others = (share * scores[name] for name, share in self.shares.items())
        return sum(others, first)

    def score_parts(self, clips: Clips) -> tuple[Tensor, dict[str, Part]]:
        (scores, plainness), labels = self._by_ridge(clips), np.arange(len(self.boosts))
        parts = {name: Part(part, labels, plainness) for name, part in scores.items()}
        return self._blend(scores), parts

    def embed(self, clips: Clips) -> Tensor:
        """Of unit length: the views as the ridges see them, side by side."""
        parts = [self.joined.robust.joining(self.joined.reduced(clips))] if self.joined else []
        parts += [self.separate.embed(clips)] if self.separate else []
        return normalize(torch.cat(parts, 1))


def fit(system: SuitedEnsemble, task: Task) -> BlendModel:
    joined = _fit_joined_views(system, task) if system.joined_views else None
    separate = separate_views.fit(system, task) if system.separate_views else None
    weights = dict.fromkeys(system.separate_views, system.separate_weight)
    if joined:
        share = system.matched_share if joined.matched else 0
        weights = {"robust": 1 - share} | ({"matched": share} if share else {}) | weights
    shares = {name: weight / sum(weights.values()) for name, weight in weights.items()}
    clips = np.bincount(task.labels, task.shares)
    tiles = np.bincount(task.labels) / clips  # more of one clip raise a score, but teach little
    boosts = (clips.mean() / clips) ** system.rarity * tiles.mean() / tiles
    return BlendModel(joined, separate, shares, torch.tensor(boosts, device=task.device).float())
