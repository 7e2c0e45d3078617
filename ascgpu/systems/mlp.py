"""The DCASE 2017 baseline: a perceptron on stacked frames, and a vote of the frames."""

from dataclasses import dataclass, field
from typing import Annotated

from ascgpu.core.settings import Count, Iterations, Positive, number, whole
from ascgpu.features.base import AnyFeature, Input
from ascgpu.features.logmel import LogMel
from ascgpu.systems import models
from ascgpu.systems.base import Model, System, Task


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
        return models.mlp.fit(self, task)
