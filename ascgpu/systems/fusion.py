"""The report's first system: logistic fusion of branches within a channel, then of channels."""

from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ascgpu.core.errors import UserError
from ascgpu.features.base import Feature, Input
from ascgpu.solvers.logistic import fit_fusion
from ascgpu.systems.base import Clips, Model, Setting, System, Task, Verdicts, decide


def on_channel(settings: Any, channel: str) -> Any:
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


def _combine(scores: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
    return torch.tensordot(weights, scores.double(), 1) + offsets


def _fit_without_negatives(scores: Tensor, labels: Tensor, ridge: float) -> tuple[Tensor, Tensor]:
    """FoCal's fit, dropping the members that it would count against their own verdicts.

    On few clips, a useless member looks reliably wrong: a held-out class is always the rarer one.
    """
    kept, weights = list(range(len(scores))), scores.new_zeros(len(scores))
    while kept:
        found, offsets = fit_fusion(scores[kept], labels, ridge=ridge)
        if found.min() >= 0:
            weights[kept] = found
            return weights, offsets
        del kept[int(found.argmin())]
    return weights + 1e-3, torch.zeros_like(offsets)


@dataclass(frozen=True)
class FusionModel(Model):
    members: dict[str, Model]
    weights: Tensor  # [members]
    offsets: Tensor  # [classes]

    def score(self, clips: Clips) -> Tensor:
        scores = torch.stack([member.score(clips).double() for member in self.members.values()])
        return _combine(scores, self.weights, self.offsets)

    def verdicts(self, clips: Clips, labels: np.ndarray) -> Verdicts:
        found: Verdicts = {}
        for name, member in self.members.items():
            found |= {f"{name}/{part}": v for part, v in member.verdicts(clips, labels).items()}
            found[name] = labels, decide(member.score(clips))
        return found


@dataclass(frozen=True, kw_only=True)
class Fusion(System):
    branches: dict[str, System]
    channels: tuple[str, ...] = ("left", "right")
    inner_folds: int = 4
    ridge: float = 1e-3
    optimistic: bool = False  # the report's protocol: weights from the test folds

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.branches or not all(isinstance(b, System) for b in self.branches.values()):
            raise UserError(
                "system.branches must hold systems, as in +system@system.branches.x=gmm."
            )

    @property
    def inputs(self) -> tuple[Input, ...]:
        systems = [on_channel(b, c) for c in self.channels for b in self.branches.values()]
        return tuple(dict.fromkeys(wanted for system in systems for wanted in system.inputs))

    @property
    def is_optimistic(self) -> bool:
        return self.optimistic or any(b.is_optimistic for b in self.branches.values())

    def suited_to(self, setting: Setting) -> System:
        one_channel = replace(setting, stereo=False)
        return replace(
            self,
            channels=tuple(dict.fromkeys(self.channels)) if setting.stereo else ("mono",),
            branches={name: b.suited_to(one_channel) for name, b in self.branches.items()},
        )

    def _fuse(
        self,
        members: dict[str, tuple[Model, Tensor]],
        truth: np.ndarray,
        task: Task,
        earlier: list[Any],
    ) -> tuple[Model, Tensor]:
        """Weigh fitted members by their scores on held-out clips, or as earlier folds did."""
        scores = torch.stack([held_out.double() for _, held_out in members.values()])
        if earlier:
            weights = scores.new_tensor([[*found["weights"].values()] for found in earlier]).mean(0)
            by_class = [[found["offsets"].get(c, 0) for c in task.classes] for found in earlier]
            offsets = scores.new_tensor(by_class).mean(0)
        elif len(truth):
            labels = torch.as_tensor(truth, device=task.device)
            weights, offsets = _fit_without_negatives(scores, labels, self.ridge)
        else:  # nothing can be held out
            weights, offsets = scores.new_ones(len(members)), scores.new_zeros(len(task.classes))
        models = {name: model for name, (model, _) in members.items()}
        details = {
            "weights": dict(zip(members, weights.tolist(), strict=True)),
            "offsets": dict(zip(task.classes, offsets.tolist(), strict=True)),
            "members": {name: model.details for name, model in models.items()},
        }
        return FusionModel(models, weights, offsets, details=details), _combine(
            scores, weights, offsets
        )

    def fit(self, task: Task) -> Model:
        peek = task.peek if self.optimistic and task.peek and len(task.peek.labels) else None
        earlier = [found for found in task.fold_details if self.optimistic and "weights" in found]
        folds = [] if peek or earlier else task.inner_folds(self.inner_folds)
        truth = peek.labels if peek else task.labels[[i for fold in folds for i in fold.test]]
        own = replace(task, fold_details=())

        def branch(system: System) -> tuple[Model, Tensor]:
            if folds:
                return system.fit_with_held_out(own, folds)
            model = system.fit(own)
            none = torch.empty(0, len(task.classes), device=task.device)
            return model, model.score(peek.clips) if peek else none

        def channel(name: str, before: list[Any]) -> tuple[Model, Tensor]:
            members = {key: branch(on_channel(b, name)) for key, b in self.branches.items()}
            return self._fuse(members, truth, task, before)

        if len(self.channels) == 1:
            return channel(self.channels[0], earlier)[0]
        channels = {
            c: channel(c, [found["members"][c] for found in earlier]) for c in self.channels
        }
        return self._fuse(channels, truth, task, earlier)[0]
