"""The report's first system: logistic fusion of branches within a channel, then of channels."""

from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor

from ascgpu.core.errors import UserError
from ascgpu.core.frames import upload
from ascgpu.core.settings import NOT_EMPTY, FoldCount, Positive, described
from ascgpu.features.base import Channel, Feature, Input
from ascgpu.features.cqcc import Cqcc
from ascgpu.features.nobtc import Nobtc
from ascgpu.features.scfc import Scfc
from ascgpu.features.short_term import ShortTerm
from ascgpu.pipeline.clips import Clips
from ascgpu.solvers.logistic import fit_without_negatives
from ascgpu.systems.base import (
    AnySystem,
    Assessment,
    Composite,
    DataFacts,
    Details,
    Model,
    OptimisticTask,
    Part,
    System,
    Task,
    fit_afresh,
)
from ascgpu.systems.svm import Svm

Branches = Annotated[
    dict[str, AnySystem],
    described("systems by name, as in +system@system.branches.x=gmm", min_length=1),
]
Scored = tuple[Model, Tensor]  # with its scores [held-out clips, classes]
# Newton's method makes some 400 small calls and waits 20 times, so a GPU pays only for many scores.
_FEW_SCORES = 1 << 18


def on_channel(settings: Any, channel: Channel) -> Any:
    """A system, with every feature in it moved to this channel."""
    if isinstance(settings, Feature):
        return replace(settings, channel=channel)
    if isinstance(settings, Fusion):
        return replace(settings, channels=(channel,))
    if isinstance(settings, dict):
        return {name: on_channel(value, channel) for name, value in settings.items()}
    if is_dataclass(settings) and not isinstance(settings, type):
        moved = {f.name: on_channel(getattr(settings, f.name), channel) for f in fields(settings)}
        return replace(settings, **moved)
    return settings


def _the_reports_branches() -> dict[str, System]:
    features = Nobtc(), Scfc(), Cqcc(), ShortTerm(preemphasis=0.97)
    names = "nobtc", "scfc", "cqcc", "short_term"
    return {name: Svm(features=feature) for name, feature in zip(names, features, strict=True)}


@dataclass(frozen=True, kw_only=True)
class Fusion(System):
    branches: Branches = field(default_factory=_the_reports_branches)
    # Mono alone, unless every file is true stereo.
    channels: Annotated[tuple[Channel, ...], NOT_EMPTY] = ("left", "right")
    inner_folds: FoldCount = 4  # on which the weights are fitted
    ridge: Positive = 1e-3
    optimistic: bool = False  # the report's protocol: weights from the test folds

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, branch in self.branches.items():
            features = filter(None, (wanted.feature for wanted in branch.inputs))
            if not isinstance(branch, Fusion) and any(f.channel != "mono" for f in features):
                raise UserError(
                    f"The channel of the branch {name} would be ignored: a fusion's channels are "
                    "in system.channels."
                )

    @property
    def inputs(self) -> tuple[Input, ...]:
        systems = [on_channel(b, c) for c in self.channels for b in self.branches.values()]
        return tuple(dict.fromkeys(wanted for system in systems for wanted in system.inputs))

    @property
    def is_optimistic(self) -> bool:
        return self.optimistic or any(b.is_optimistic for b in self.branches.values())

    def suited_to(self, data: DataFacts) -> System:
        one_channel = replace(data, stereo=False)
        return replace(
            self,
            channels=tuple(dict.fromkeys(self.channels)) if data.stereo else ("mono",),
            branches={name: b.suited_to(one_channel) for name, b in self.branches.items()},
        )

    def fit(self, task: Task) -> Model:
        return _fit(self, task)


def _combine(scores: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
    return (weights[:, None, None] * scores).cumsum(0)[-1] + offsets  # added in a fixed order


@dataclass(frozen=True)
class FusionModel(Composite):
    members: dict[str, Model]
    weights: Tensor  # [members]
    offsets: Tensor  # [classes]

    def assess(self, clips: Clips) -> Assessment:
        parts: dict[str, Part] = {}
        for name, member in self.members.items():
            inner = member.assess(clips)
            parts |= {f"{name}/{inner_name}": part for inner_name, part in inner.parts.items()}
            parts[name] = Part(inner.scores.double(), np.arange(len(self.offsets)))
        by_member = torch.stack([parts[name].scores for name in self.members])
        return Assessment(_combine(by_member, self.weights, self.offsets), parts)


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
        weights, offsets = fit_without_negatives(fitted_on, upload(truth, fitted_on.device), ridge)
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


def _fit(system: Fusion, task: Task) -> Model:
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
