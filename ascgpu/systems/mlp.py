"""The DCASE 2017 baseline: a perceptron on stacked frames, and a vote of the frames."""

from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
import torch
from torch import Tensor

from ascgpu.core.frames import Frames, places_within, upload
from ascgpu.core.settings import Count, Iterations, Positive, number, whole
from ascgpu.features.base import AnyFeature, Feature, Input
from ascgpu.features.logmel import LogMel
from ascgpu.pipeline.clips import Clips
from ascgpu.solvers.perceptron import Trainer, logits
from ascgpu.systems.base import Model, System, Task
from ascgpu.systems.scaling import Scaling

_ROWS = 1 << 13
_STALE_FRAMES = 3_000_000  # on a large set, patience ends after this many frames without a gain


@dataclass(frozen=True, kw_only=True)
class Mlp(System):
    features: AnyFeature = field(default_factory=LogMel)
    context: Annotated[int, whole(0, 50)] = 2  # frames on either side
    layers: Count = 2
    units: Count = 50
    dropout: Annotated[float, number(0, 0.95)] = 0.2
    batch: Iterations = 256
    learning_rate: Positive = 1e-3
    epochs: Iterations = 200
    patience: Iterations = 10

    @property
    def inputs(self) -> tuple[Input, ...]:
        return (self.features,)

    def fit(self, task: Task) -> Model:
        return _fit(self, task)


def _stacked(frames: Frames, clips: np.ndarray, times: np.ndarray, context: int) -> Tensor:
    """These frames, with neighbours and edges replicated: [len(times), 2·context + 1, D]."""
    around = times[:, None] + np.arange(-context, context + 1)
    return frames.take(frames.starts[clips, None] + around.clip(0, frames.lengths[clips, None] - 1))


@dataclass(frozen=True)
class MlpModel(Model):
    features: Feature
    scaling: Scaling
    context: int
    layers: tuple[tuple[Tensor, Tensor], ...]

    def _vote_shares(self, frames: Frames) -> Tensor:
        clips, times = places_within(frames.lengths)
        chances = []
        for first in range(0, len(clips), 2 * _ROWS):
            rows = slice(first, first + 2 * _ROWS)
            x = self.scaling(_stacked(frames, clips[rows], times[rows], self.context))
            chances.append(logits(self.layers, x.flatten(1)).softmax(1))
        by_frame = torch.cat(chances)
        votes = by_frame == by_frame.amax(1, keepdim=True)
        ties = by_frame / upload(2 * frames.lengths[clips, None], by_frame.device)
        return Frames.packed(votes + ties, frames.lengths).means()

    def score(self, clips: Clips) -> Tensor:
        """The log of each class's share of the votes. Mean probabilities break ties."""
        groups = clips[self.features].in_groups(_ROWS)
        return (torch.cat([*map(self._vote_shares, groups)]) + 0.01).log()


def _training_and_validation(task: Task) -> tuple[Task, Task]:
    """About a tenth of each class, in whole recordings, tells when to stop."""
    counts = [len(np.unique(task.groups[task.labels == c])) for c in range(len(task.classes))]
    for fold in task.inner_folds(int(np.clip(np.median(counts), 2, 10))):
        if len(np.unique(task.labels[fold.train])) == len(task.classes):
            return task.select(fold.train), task.select(fold.test)
    return task, task


def _fit(system: Mlp, task: Task) -> MlpModel:
    training, validation = _training_and_validation(task)
    scaling = Scaling.of(task.clips[system.features], task.device)
    frames = scaling.packed(training.clips[system.features])
    inputs = frames.width * (2 * system.context + 1)
    sizes = [inputs, *[system.units] * system.layers, len(task.classes)]
    random = torch.Generator(task.device).manual_seed(task.seed)
    trainer = Trainer(sizes, system.learning_rate, system.dropout, random)
    clips, times = places_within(frames.lengths)
    shuffle, step = np.random.default_rng(task.seed), system.batch * max(1, _ROWS // system.batch)
    history: list[float] = []
    for epoch in range(system.epochs):
        for rows in np.split(shuffle.permutation(len(clips)), range(step, len(clips), step)):
            x = _stacked(frames, clips[rows], times[rows], system.context).flatten(1)
            labels = upload(training.labels[clips[rows]], task.device)
            trainer.train(x.to(task.device), labels, system.batch)
        layers = tuple((w.detach().clone(), b.detach().clone()) for w, b in trainer.layers)
        model = MlpModel(
            system.features, scaling, system.context, layers, details={"watched": history}
        )
        scores = model.score(validation.clips)
        # The share of right frames moves smoothly; the share of right clips soon stands still.
        shares = scores.exp().cpu().numpy()[np.arange(len(scores)), validation.labels]
        history.append(round(float(shares.mean()), 3))
        if np.argmax(history) == epoch:
            best = model
        stale = epoch - np.argmax(history)
        if stale >= system.patience or stale * len(clips) >= _STALE_FRAMES:
            break
    return best
