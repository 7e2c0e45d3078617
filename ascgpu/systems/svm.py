"""A one-versus-one RBF SVM on each clip's means and deviations."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from ascgpu.core.errors import UserError
from ascgpu.data.splits import Fold
from ascgpu.features.base import Feature, Input, Pooled
from ascgpu.features.mfcc import Mfcc
from ascgpu.solvers.svm import Machines, fit_svm
from ascgpu.systems.base import Clips, Model, Setting, System, Task
from ascgpu.systems.scaling import Scaling

MOST_CLIPS = 100_000  # the Gram matrix then takes 40 GB of disk
_SHARPNESS = 3.0  # log-odds of a pair at the margin


def class_scores(decision: Tensor) -> Tensor:
    """Couple [..., C, C] pairwise margins into [..., C]: log 1 / (1 + Σ odds against a class)."""
    return -(decision * -_SHARPNESS).logsumexp(-1)  # the diagonal's zero gives the 1


@dataclass(frozen=True)
class SvmModel(Model):
    pooled: Pooled
    scaling: Scaling
    machines: Machines

    def score(self, clips: Clips) -> Tensor:
        return self.machines.decision(self.scaling(clips[self.pooled].gather()), 0, class_scores)[
            0, 0
        ]


@dataclass(frozen=True, kw_only=True)
class Svm(System):
    features: Feature = field(default_factory=Mfcc)
    costs: tuple[float, ...] = (1, 10, 100)
    gammas: tuple[float, ...] = (0.1, 0.3, 1)  # over the number of pooled values
    inner_folds: int = 4

    @property
    def inputs(self) -> tuple[Input, ...]:
        return (Pooled(self.features),)

    def suited_to(self, setting: Setting) -> System:
        if setting.clips > MOST_CLIPS:
            raise UserError(
                f"The SVM takes up to {MOST_CLIPS} clips; use system=ensemble for more."
            )
        return self

    def fit(self, task: Task) -> Model:
        searching = len(self.costs) * len(self.gammas) > 1
        return self.fit_with_held_out(
            task, task.inner_folds(self.inner_folds) if searching else []
        )[0]

    def fit_with_held_out(self, task: Task, folds: list[Fold]) -> tuple[Model, Tensor]:
        pooled = Pooled(self.features)
        scaling = Scaling.of(task.clips[pooled], task.device)
        x = scaling(task.clips[pooled].gather())
        gammas = [gamma / x.shape[1] for gamma in self.gammas]
        at = len(gammas) // 2, len(self.costs) // 2
        held_out = x.new_empty(0, len(task.classes))
        if folds:
            subsets = np.array([np.isin(np.arange(len(x)), fold.train) for fold in folds])
            grid = fit_svm(x, task.labels, self.costs, gammas, subsets)
            scores = torch.cat(
                [
                    grid.decision(x[fold.test], index, class_scores)
                    for index, fold in enumerate(folds)
                ],
                2,
            )
            truth = task.labels[np.concatenate([fold.test for fold in folds])]
            hits = scores.argmax(3).cpu().numpy() == truth
            recall = (hits / np.bincount(truth)[truth]).sum(2).round(9)
            at = divmod(int(recall.argmax()), len(self.costs))  # of equals, the smoothest
            held_out = scores[at]
        gamma, cost = gammas[at[0]], self.costs[at[1]]
        machines = fit_svm(x, task.labels, [cost], [gamma])
        return SvmModel(pooled, scaling, machines, details={"C": cost, "gamma": gamma}), held_out
