"""Fitting any system to any task, also one that lacks classes."""

from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ascgpu.data.splits import Fold
from ascgpu.systems.base import Clips, Composite, Model, Part, System, Task
from ascgpu.systems.optimistic import honest


@dataclass(frozen=True)
class OnlyClass(Model):
    zero: Tensor  # [1]

    def score(self, clips: Clips) -> Tensor:
        return self.zero.expand(len(clips), 1)


@dataclass(frozen=True)
class SomeClasses(Composite):
    """A model that knows only some of the classes. The others never win."""

    model: Model
    known: tuple[int, ...]
    classes: int

    def score_parts(self, clips: Clips) -> tuple[Tensor, dict[str, Part]]:
        scores, parts = self.model.score_parts(clips)
        low, high = scores.aminmax(dim=1, keepdim=True)
        padded = (2 * low - high - 1).repeat(1, self.classes)
        padded[:, list(self.known)] = scores
        places = np.searchsorted(self.known, range(self.classes)).clip(max=len(self.known) - 1)
        return padded, {name: replace(p, labels=p.labels[places]) for name, p in parts.items()}


def fit_afresh(system: System, task: Task) -> Model:
    """Fit a copy, so that a torch module among the settings carries nothing from fold to fold."""
    model = deepcopy(system).fit(task)
    for value in vars(model).values():
        if isinstance(value, torch.nn.Module):
            value.eval()
    return model


def fit(system: System, task: Task) -> Model:
    known = np.unique(task.labels)
    if len(known) == len(task.classes) > 1:
        return fit_afresh(system, task)
    lone = OnlyClass(torch.zeros(1, device=task.device))
    model = fit_afresh(system, task.among(known)) if len(known) > 1 else lone
    return SomeClasses(model, tuple(known.tolist()), len(task.classes), details=model.details)


def fit_with_held_out(system: System, task: Task, folds: list[Fold]) -> tuple[Model, Tensor]:
    scores = [
        fit(system, honest(task).select(fold.train)).score(task.clips.select(fold.test)).detach()
        for fold in folds
    ]
    return fit_afresh(system, task), torch.cat(scores)
