"""The DCASE 2017 baseline: a perceptron on stacked frames, and a vote of the frames."""

import math
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Annotated

import torch
from torch import Tensor, nn

from ascgpu.core.frames import Frames, upload
from ascgpu.core.settings import Count, Iterations, Positive, number, whole
from ascgpu.features.base import AnyFeature, Feature
from ascgpu.features.logmel import LogMel
from ascgpu.pipeline.clips import Clips
from ascgpu.systems.base import Model, Task
from ascgpu.systems.network import Network
from ascgpu.systems.scaling import Scaling

_ROWS = 1 << 13


@dataclass(frozen=True, kw_only=True)
class Mlp(Network):
    features: AnyFeature = field(default_factory=LogMel)
    context: Annotated[int, whole(0, 50)] = 2  # frames on either side
    layers: Count = 2
    units: Count = 50
    dropout: Annotated[float, number(0, 0.95)] = 0.2
    batch: Iterations = 256
    learning_rate: Positive = 3e-3
    weight_decay: Annotated[float, number(0)] = 0.0
    mixup: Annotated[float, number(0)] = 0.0
    mixed_precision: bool = False  # its products are too small to gain
    patience: Iterations | None = None  # stop after this many epochs without a lower loss

    usual_steps = 6000
    usual_epochs = 30

    def build(self, width: int, classes: int) -> nn.Module:
        sizes = [width * (2 * self.context + 1), *[self.units] * self.layers]
        module = nn.Sequential(nn.Flatten())
        for inputs, outputs in pairwise(sizes):
            module.extend([nn.Linear(inputs, outputs), nn.ReLU(), nn.Dropout(self.dropout)])
        return module.append(nn.Linear(self.units, classes))

    def crop(self, task: Task) -> int:
        return 2 * self.context + 1

    def frames_scored(self, mask: Tensor) -> int:
        return len(mask)

    def steps_an_epoch(self, task: Task) -> float:
        return float(task.clips[self.features].lengths.sum()) / self.batch

    def has_converged(self, losses: Tensor, steps_an_epoch: float) -> bool:
        steps = math.ceil(steps_an_epoch)
        if not self.patience or not len(losses) or len(losses) % steps:
            return False
        by_epoch = losses.view(-1, steps).mean(1)
        return len(by_epoch) - 1 - int(by_epoch.argmin()) >= self.patience

    def fit(self, task: Task) -> Model:
        scaling = Scaling.of(task.clips[self.features], task.device)
        scaled = task.clips.inputs | {self.features: scaling.packed(task.clips[self.features])}
        module, details = self.train(replace(task, clips=replace(task.clips, inputs=scaled)))
        state = [*self.stored(module).values()]
        layers = tuple((w.T.contiguous(), b) for w, b in zip(state[::2], state[1::2], strict=True))
        return MlpModel(self.features, scaling, self.context, layers, details=details)


@dataclass(frozen=True)
class MlpModel(Model):
    features: Feature
    scaling: Scaling
    context: int
    layers: tuple[tuple[Tensor, Tensor], ...]  # weights [inputs, outputs] and biases [outputs]

    def _votes(self, stacked: Tensor, lengths: Tensor | int) -> Tensor:
        """[..., 2·context + 1, D] gives [..., classes]. Probabilities break a clip's ties."""
        x = self.scaling(stacked).flatten(-2)
        for depth, (weights, biases) in enumerate(self.layers):
            x = nn.functional.linear(x.relu() if depth else x, weights.float().T, biases.float())
        chances = x.softmax(-1)
        return (chances == chances.amax(-1, keepdim=True)).float() + chances / (2 * lengths)

    def _vote_shares(self, frames: Frames) -> Tensor:
        rows = frames.neighbours(range(-self.context, self.context + 1))
        lengths = frames.spread(upload(frames.lengths[:, None], self.scaling.mean.device))
        parts = zip(rows.split(2 * _ROWS), lengths.split(2 * _ROWS), strict=True)
        votes = [self._votes(frames.take(some), own_lengths) for some, own_lengths in parts]
        return Frames.packed(torch.cat(votes), frames.lengths).means()

    def score(self, clips: Clips) -> Tensor:
        """The log of each class's share of the votes."""
        groups = clips[self.features].in_groups(_ROWS)
        return (torch.cat([*map(self._vote_shares, groups)]) + 0.01).log()

    def score_alike(self, frames: Tensor) -> Tensor:
        """`score` for [clips, frames, width] on the CPU, in a form that can be exported."""
        length = frames.shape[1]
        around = torch.arange(length)[:, None] + torch.arange(-self.context, self.context + 1)
        votes = self._votes(frames[:, around.clamp(0, length - 1)], length)
        return (votes.mean(1) + 0.01).log()
