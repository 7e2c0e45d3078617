"""The DCASE 2017 baseline: a perceptron on stacked frames, and a vote of the frames."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ascgpu.core.frames import Frames
from ascgpu.features.base import Feature, Input
from ascgpu.features.logmel import LogMel
from ascgpu.parallel import each
from ascgpu.solvers.perceptron import Trainer, logits
from ascgpu.systems.base import Clips, Model, System, Task
from ascgpu.systems.scaling import Scaling

_ROWS = 1 << 13
_STALE_FRAMES = 3_000_000  # on a large set, patience ends after this many frames without a gain


def _stacked(frames: Frames, clips: np.ndarray, times: np.ndarray, context: int) -> Tensor:
    """These frames, with neighbours and edges replicated: [len(times), 2·context + 1, D]."""
    around = times[:, None] + np.arange(-context, context + 1)
    rows = frames.starts[clips, None] + np.clip(around, 0, frames.lengths[clips, None] - 1)
    index = torch.as_tensor(rows.ravel(), device=frames.values.device)
    return frames.values.index_select(0, index).view(len(times), -1, frames.width)


@dataclass(frozen=True)
class MlpModel(Model):
    features: Feature
    scaling: Scaling
    context: int
    layers: tuple[tuple[Tensor, Tensor], ...]

    def score(self, clips: Clips) -> Tensor:
        """The log of each class's share of the votes. Mean probabilities break ties."""
        frames = clips[self.features]

        def vote(clip: int) -> Tensor:
            count, tallies = int(frames.lengths[clip]), []
            for first in range(0, count, _ROWS):
                times = np.arange(first, min(count, first + _ROWS))
                x = _stacked(frames, np.full(len(times), clip), times, self.context)
                chances = logits(self.layers, self.scaling(x).flatten(1)).softmax(1)
                votes = (chances == chances.amax(1, keepdim=True)).sum(0)
                tallies.append(votes + chances.sum(0) / (2 * count))
            return (torch.stack(tallies).sum(0) / count + 0.01).log()

        return torch.stack(each(vote, range(len(frames))))


@dataclass(frozen=True, kw_only=True)
class Mlp(System):
    features: Feature = field(default_factory=LogMel)
    context: int = 2
    layers: int = 2
    units: int = 50
    dropout: float = 0.2
    batch: int = 256
    learning_rate: float = 1e-3
    epochs: int = 200
    patience: int = 10

    @property
    def inputs(self) -> tuple[Input, ...]:
        return (self.features,)

    def fit(self, task: Task) -> Model:
        # About a tenth of each class, in whole recordings, tells when to stop.
        counts = [len(np.unique(task.groups[task.labels == c])) for c in range(len(task.classes))]
        folds = task.inner_folds(int(np.clip(np.median(counts), 2, 10)))
        whole = [f for f in folds if len(np.unique(task.labels[f.train])) == len(task.classes)]
        training, watched = (
            (task.select(whole[0].train), task.select(whole[0].test)) if whole else (task, task)
        )

        scaling = Scaling.of(task.clips[self.features], task.device)
        frames = scaling.packed(training.clips[self.features])
        inputs = frames.width * (2 * self.context + 1)
        sizes = [inputs, *[self.units] * self.layers, len(task.classes)]
        random = torch.Generator(task.device).manual_seed(task.seed)
        trainer = Trainer(sizes, self.learning_rate, self.dropout, random)
        clip_of = np.repeat(np.arange(len(frames)), frames.lengths)
        shuffle, step = np.random.default_rng(task.seed), self.batch * max(1, _ROWS // self.batch)

        def examples(rows: np.ndarray) -> tuple[Tensor, Tensor]:
            clips = clip_of[rows]
            x = _stacked(frames, clips, rows - frames.starts[clips], self.context).flatten(1)
            return x.to(task.device), torch.as_tensor(training.labels[clips], device=task.device)

        history: list[float] = []
        for epoch in range(self.epochs):
            first, *rest = np.split(
                shuffle.permutation(len(clip_of)), range(step, len(clip_of), step)
            )
            ready = examples(first)
            for rows in rest:  # the steps are serial, but another core can fetch the next frames
                jobs: list[Callable[[], Any]] = [
                    partial(trainer.train, *ready, self.batch),
                    partial(examples, rows),
                ]
                _, ready = each(operator.call, jobs)
            trainer.train(*ready, self.batch)
            layers = tuple((weights.clone(), biases.clone()) for weights, biases in trainer.layers)
            model = MlpModel(
                self.features, scaling, self.context, layers, details={"watched": history}
            )
            scores = model.score(watched.clips)
            # The share of right frames moves smoothly; the share of right clips soon stands still.
            shares = scores.exp().cpu().numpy()[np.arange(len(scores)), watched.labels]
            history.append(round(float(shares.mean()), 3))
            if np.argmax(history) == epoch:
                best = model
            stale = epoch - np.argmax(history)
            if stale >= self.patience or stale * len(clip_of) >= _STALE_FRAMES:
                break
        return best
