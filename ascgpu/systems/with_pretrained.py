"""The ensemble beside a ridge on a pretrained network's frames, and beside CLAP's class names.

No fixed share suits both events and scenes, so it is fitted to the scores on inner folds.
"""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ascgpu.core.settings import INSTANCE
from ascgpu.data.splits.folds import Fold
from ascgpu.features.base import Input
from ascgpu.features.pretrained import Direction, LoudestTile, Pretrained
from ascgpu.features.text import knows_text
from ascgpu.features.views import Pooled
from ascgpu.pipeline.clips import Clips
from ascgpu.solvers.linear import inner
from ascgpu.solvers.logistic import fit_without_negatives
from ascgpu.solvers.ridge import MOST_CENTRES
from ascgpu.systems.base import AnySystem, Assessment, Composite, Model, Part, System, Task, fit
from ascgpu.systems.names import NamesModel
from ascgpu.systems.tiled import fit_tiled, tiled_inputs

SHARE = "pretrained_share"  # among a model's details
_INNER_FOLDS = 3
_USUAL_SHARE, _USUAL_CLIPS = 0.7, 20  # a prior on the ridge's share, and the clips it counts as
_NEIGHBOURS = 3
_NAMES_FACTOR = 10  # on the cosines to the names, before their softmax


def _embedded(model: Model, clips: Clips) -> Tensor:
    vectors = model.embed(clips)
    assert vectors is not None
    return vectors


@dataclass(frozen=True)
class PretrainedBlend(Composite):
    own: Model
    ridge: Model
    share: float  # of the ridge
    known: Tensor  # [M, values] training clips, as the ridge sees them
    names: NamesModel | None
    names_weight: float

    def assess(self, clips: Clips) -> Assessment:
        own = self.own.assess(clips)
        by_part = {"ensemble": own.scores, "pretrained": self.ridge.score(clips)}
        scores = torch.lerp(own.scores, by_part["pretrained"], self.share)
        if self.names:
            by_part["names"] = self.names.score(clips)
            scores += self.names_weight * (_NAMES_FACTOR * by_part["names"]).softmax(1)
        # Equal for all classes, so it changes no probability. It lowers an unfamiliar clip's best.
        cosines = inner(_embedded(self.ridge, clips), self.known)
        scores += cosines.topk(min(_NEIGHBOURS, len(self.known))).values.mean(1, keepdim=True)
        parts = {name: Part(part, np.arange(scores.shape[1])) for name, part in by_part.items()}
        novelty = scores.new_zeros(len(scores)) if own.novelty is None else own.novelty
        return Assessment(scores, own.parts | parts, novelty)

    def embed(self, clips: Clips) -> Tensor:
        """Of unit length: both members' vectors, side by side."""
        return normalize(torch.cat([_embedded(m, clips) for m in (self.own, self.ridge)], 1))


def _names_weight(names: NamesModel, task: Task) -> float:
    """It fades as clips are added. Names that label them no better than chance get none."""
    chance, classes = 1 / len(task.classes), len(task.classes)
    is_right = names.score(task.clips).argmax(1).cpu().numpy() == task.labels
    recall = float(np.mean(np.bincount(task.labels, is_right) / np.bincount(task.labels)))
    return max(0.0, recall - chance) / (1 - chance) * classes / (2 * len(task.labels))


@dataclass(frozen=True, kw_only=True)
class WithPretrained(System):
    own: AnySystem
    ridge: AnySystem  # on the pooled frames of `feature`
    feature: Annotated[Pretrained, INSTANCE]
    tile: float | None = None  # seconds, where the classes differ in the length of their clips

    @property
    def _loudest(self) -> LoudestTile | None:
        return LoudestTile(**vars(self.feature), seconds=self.tile) if self.tile else None

    @property
    def _has_names(self) -> bool:
        return bool(self.feature.hash) and knows_text(self.feature.checkpoint)

    @property
    def inputs(self) -> tuple[Input, ...]:
        more = self._loudest, Direction(self.feature) if self._has_names else None
        return (*tiled_inputs(self.own, self.tile), *self.ridge.inputs, *filter(None, more))

    def tiling_itself(self, seconds: float) -> System:
        return replace(self, tile=seconds)

    def _members(self, task: Task) -> tuple[Model, Model]:
        """From whole clips the ridge would learn length. It learns from tiles, and scores clips."""
        clips = task.clips
        if loudest := self._loudest:
            clips = replace(clips, inputs={Pooled(self.feature): clips[loudest]})
        return fit_tiled(self.own, task, self.tile), fit(self.ridge, replace(task, clips=clips))

    def _share(self, task: Task) -> float:
        def held_out(fold: Fold) -> Tensor:
            members, test = self._members(task.select(fold.train)), task.clips.select(fold.test)
            return torch.stack([member.score(test) for member in members])

        if not (folds := task.inner_folds(_INNER_FOLDS)):
            return _USUAL_SHARE
        scores = torch.cat([*map(held_out, folds)], 1).cpu().double()  # [2, clips, classes]
        truth = torch.from_numpy(task.labels[np.concatenate([fold.test for fold in folds])])
        weights, _ = fit_without_negatives(scores, truth, 0.02 / len(truth), offsets=False)
        shares = [float(weights[1] / weights.sum()), _USUAL_SHARE]
        return float(np.average(shares, weights=[len(truth), _USUAL_CLIPS]))

    def fit(self, task: Task) -> Model:
        (own, ridge), share = self._members(task), self._share(task)
        sample = np.random.default_rng(task.seed).permutation(len(task.labels))[:MOST_CENTRES]
        known = _embedded(ridge, task.clips.select(np.sort(sample)))
        names = NamesModel.of(task.classes, self.feature, task.device) if self._has_names else None
        weight = _names_weight(names, task) if names else 0.0
        details = own.details | {SHARE: share, "names_weight": weight}
        return PretrainedBlend(own, ridge, share, known, names, weight, details=details)
