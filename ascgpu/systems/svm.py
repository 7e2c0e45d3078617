"""A one-versus-one RBF SVM on each clip's means and deviations."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated

from ascgpu.core.errors import UserError
from ascgpu.core.settings import NOT_EMPTY, FoldCount, Positive
from ascgpu.data.splits import Fold
from ascgpu.features.base import AnyFeature, Input, Pooled
from ascgpu.features.mfcc import Mfcc
from ascgpu.systems import models
from ascgpu.systems.base import DataFacts, Model, System, Task

if TYPE_CHECKING:
    from torch import Tensor

MOST_CLIPS = 100_000  # the Gram matrix then takes 40 GB of disk
Grid = Annotated[tuple[Positive, ...], NOT_EMPTY]


@dataclass(frozen=True, kw_only=True)
class Svm(System):
    features: AnyFeature = field(default_factory=Mfcc)
    costs: Grid = (1.0, 10.0, 100.0)
    gammas: Grid = (0.1, 0.3, 1.0)  # divided by the number of pooled values
    inner_folds: FoldCount = 4  # on which the cost and γ are chosen

    @property
    def inputs(self) -> tuple[Input, ...]:
        return (Pooled(self.features),)

    def suited_to(self, data: DataFacts) -> System:
        if data.clips > MOST_CLIPS:
            raise UserError(
                f"The SVM takes up to {MOST_CLIPS} clips; use system=ensemble for more."
            )
        return self

    def fit(self, task: Task) -> Model:
        return self.fit_with_held_out(task, [])[0]

    def fit_with_held_out(self, task: Task, folds: list[Fold]) -> tuple[Model, Tensor]:
        return models.svm.fit_with_held_out(self, task, folds)
