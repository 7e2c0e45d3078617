"""Weighing a fusion's members by their scores on held-out clips."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ascgpu.core.frames import upload
from ascgpu.features.base import Channel
from ascgpu.solvers.logistic import fit_fusion
from ascgpu.systems.base import Clips, Composite, Details, Model, Part, System, Task
from ascgpu.systems.fusion import Fusion, on_channel
from ascgpu.systems.models.fitting import fit_afresh
from ascgpu.systems.optimistic import OptimisticTask

Scored = tuple[Model, Tensor]  # with its scores [held-out clips, classes]
# Newton's method makes some 400 small calls and waits 20 times, so a GPU pays only for many scores.
_FEW_SCORES = 1 << 18


def _combine(scores: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
    return (weights[:, None, None] * scores).cumsum(0)[-1] + offsets  # added in a fixed order


def _fit_without_negatives(scores: Tensor, labels: Tensor, ridge: float) -> tuple[Tensor, Tensor]:
    """FoCal's fit, dropping the members that it would count against their own decisions.

    On few clips, a useless member looks reliably wrong: a held-out class is always the rarer one.
    """
    kept, weights = list(range(len(scores))), scores.new_zeros(len(scores))
    while kept:
        kept_weights, offsets = fit_fusion(scores[kept], labels, ridge=ridge)
        if kept_weights.min() >= 0:
            weights[kept] = kept_weights
            return weights, offsets
        del kept[int(kept_weights.argmin())]
    return weights + 1e-3, torch.zeros_like(offsets)


@dataclass(frozen=True)
class FusionModel(Composite):
    members: dict[str, Model]
    weights: Tensor  # [members]
    offsets: Tensor  # [classes]

    def score_parts(self, clips: Clips) -> tuple[Tensor, dict[str, Part]]:
        parts: dict[str, Part] = {}
        for name, member in self.members.items():
            scores, inner = member.score_parts(clips)
            parts |= {f"{name}/{inner_name}": part for inner_name, part in inner.items()}
            parts[name] = Part(scores.double(), np.arange(len(self.offsets)))
        by_member = torch.stack([parts[name].scores for name in self.members])
        return _combine(by_member, self.weights, self.offsets), parts


def _fuse(
    members: dict[str, Scored], truth: np.ndarray, task: Task, ridge: float, folds: list[Details]
) -> Scored:
    """Weights from the members' held-out scores, or the mean of those that `folds` found."""
    scores = torch.stack([held_out.double() for _, held_out in members.values()])
    if folds:
        weights = scores.new_tensor([[*fold["weights"].values()] for fold in folds]).mean(0)
        by_class = [[fold["offsets"].get(name, 0) for name in task.classes] for fold in folds]
        offsets = scores.new_tensor(by_class).mean(0)
    elif len(truth):
        fitted_on = scores.cpu() if scores.numel() <= _FEW_SCORES else scores
        weights, offsets = _fit_without_negatives(fitted_on, upload(truth, fitted_on.device), ridge)
    else:  # nothing can be held out
        weights, offsets = scores.new_ones(len(members)), scores.new_zeros(len(task.classes))
    models = {name: model for name, (model, _) in members.items()}
    details = {
        "weights": dict(zip(members, weights.tolist(), strict=True)),
        "offsets": dict(zip(task.classes, offsets.tolist(), strict=True)),
        "members": {name: model.details for name, model in models.items()},
    }
    weights, offsets = weights.to(scores.device), offsets.to(scores.device)
    model = FusionModel(models, weights, offsets, details=details)
    return model, _combine(scores, weights, offsets)


def fit(system: Fusion, task: Task) -> Model:
    test, fold_details = None, []
    if isinstance(task, OptimisticTask):
        if system.optimistic:
            test = task.test if task.test and len(task.test.labels) else None
            fold_details = [details for details in task.fold_details if "weights" in details]
        task = OptimisticTask.of(task, task.test)
    folds = [] if test or fold_details else task.inner_folds(system.inner_folds)
    truth = test.labels if test else task.labels[[i for fold in folds for i in fold.test]]

    def branch(member: System) -> Scored:
        if folds:
            return member.fit_with_held_out(task, folds)
        model = fit_afresh(member, task)
        nothing = torch.empty(0, len(task.classes), device=task.device)
        return model, model.score(test.clips).detach() if test else nothing

    def channel(name: Channel, details: list[Details]) -> Scored:
        members = {key: branch(on_channel(b, name)) for key, b in system.branches.items()}
        return _fuse(members, truth, task, system.ridge, details)

    if len(system.channels) == 1:
        return channel(system.channels[0], fold_details)[0]
    channels: dict[str, Scored] = {
        name: channel(name, [details["members"][name] for details in fold_details])
        for name in system.channels
    }
    return _fuse(channels, truth, task, system.ridge, fold_details)[0]
