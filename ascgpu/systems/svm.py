"""A one-versus-one RBF SVM on each clip's means and deviations."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
import torch
from torch import Tensor

from ascgpu.core.errors import UserError
from ascgpu.core.frames import upload
from ascgpu.core.settings import NOT_EMPTY, FoldCount, Positive
from ascgpu.data.splits.folds import Fold
from ascgpu.features.base import AnyFeature, Input
from ascgpu.features.mfcc import Mfcc
from ascgpu.features.views import Pooled
from ascgpu.pipeline.clips import Clips
from ascgpu.solvers.svm import Machines, fit_svm
from ascgpu.systems.base import DataFacts, Model, System, Task
from ascgpu.systems.scaling import Scaling

MOST_CLIPS = 100_000  # the Gram matrix then takes 40 GB of disk
Grid = Annotated[tuple[Positive, ...], NOT_EMPTY]
_SHARPNESS = 3.0  # log-odds of a pair at the margin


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
        return _fit(self, task, folds)


def class_scores(decision: Tensor) -> Tensor:
    """Couple [..., C, C] pairwise margins into [..., C]: log 1 / (1 + Σ odds against a class)."""
    return -(decision * -_SHARPNESS).logsumexp(-1)  # the diagonal's zero gives the 1


@dataclass(frozen=True)
class SvmModel(Model):
    pooled: Pooled
    scaling: Scaling
    machines: Machines

    def score(self, clips: Clips) -> Tensor:
        x = self.scaling(clips[self.pooled].gather())
        return self.machines.decision(x, 0, class_scores)[0, 0]


def _held_out_scores(
    x: Tensor, task: Task, folds: list[Fold], costs: Sequence[float], gammas: Sequence[float]
) -> Tensor:
    """[gammas, costs, the folds' test clips, classes]"""
    subsets = np.array([np.isin(np.arange(len(x)), fold.train) for fold in folds])
    grid = fit_svm(x, task.labels, costs, gammas, subsets)
    tests = (x[upload(fold.test, x.device)] for fold in folds)
    scores = [grid.decision(test, index, class_scores) for index, test in enumerate(tests)]
    return torch.cat(scores, 2)


def _fit(system: Svm, task: Task, folds: list[Fold]) -> tuple[Model, Tensor]:
    pooled = Pooled(system.features)
    scaling = Scaling.of(task.clips[pooled], task.device)
    x = scaling(task.clips[pooled].gather())
    costs, gammas = system.costs, [gamma / x.shape[1] for gamma in system.gammas]
    best = len(gammas) // 2, len(costs) // 2
    held_out = x.new_empty(0, len(task.classes))
    searched = task.inner_folds(system.inner_folds) if len(costs) * len(gammas) > 1 else []
    if searched:
        scores = _held_out_scores(x, task, searched, costs, gammas)
        truth = task.labels[np.concatenate([fold.test for fold in searched])]
        hits = scores.argmax(3).cpu().numpy() == truth
        recall = (hits / np.bincount(truth)[truth]).sum(2).round(9)
        best = divmod(int(recall.argmax()), len(costs))  # of equals, the smoothest
        held_out = scores[best]
    gamma, cost = gammas[best[0]], costs[best[1]]
    if folds and [f.test.tolist() for f in folds] != [f.test.tolist() for f in searched]:
        held_out = _held_out_scores(x, task, folds, [cost], [gamma])[0, 0]
    machines = fit_svm(x, task.labels, [cost], [gamma])
    return SvmModel(pooled, scaling, machines, details={"C": cost, "gamma": gamma}), held_out
