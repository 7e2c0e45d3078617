"""The recommended system: kernel ridge on each of several views of a clip, with scores averaged.

The average has no weights to fit, so it cannot overfit a few hundred recordings.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ascgpu.core.errors import UserError, listing
from ascgpu.features.base import Input, Summary
from ascgpu.parallel import each
from ascgpu.solvers.ridge import KernelRidge, fit_ridge
from ascgpu.systems.background import BackgroundView, Embedding
from ascgpu.systems.base import Clips, Model, Setting, System, Task, Verdicts, decide

View = Summary | BackgroundView


def _vectors(view: Summary | Embedding, clips: Clips) -> Tensor:
    return view(clips) if isinstance(view, Embedding) else clips[view].gather().view(len(clips), -1)


@dataclass(frozen=True)
class EnsembleModel(Model):
    members: dict[str, tuple[Summary | Embedding, KernelRidge]]

    def _scores(self, clips: Clips) -> Tensor:
        """[views, clips, classes]"""
        return torch.stack(each(lambda m: m[1].score(_vectors(m[0], clips)), self.members.values()))

    def score(self, clips: Clips) -> Tensor:
        return self._scores(clips).mean(0)

    def verdicts(self, clips: Clips, labels: np.ndarray) -> Verdicts:
        scores = dict(zip(self.members, self._scores(clips), strict=True))
        if len(scores) > 1:
            total = torch.stack([*scores.values()]).sum(0)
            scores |= {f"all but {name}": total - own for name, own in scores.items()}
        return {name: (labels, decide(own)) for name, own in scores.items()}


@dataclass(frozen=True, kw_only=True)
class Ensemble(System):
    views: dict[str, View]
    use: tuple[str, ...]  # the names of those that take part
    dimensions: int = 256
    shrinkage: float = 0.003
    gamma: float = 0.7
    ridge: float = 0.03

    def __post_init__(self) -> None:
        super().__post_init__()
        if unknown := [name for name in self.use if not isinstance(self.views.get(name), View)]:
            raise UserError(
                f"No view {listing(unknown)}; system.views has {listing(self.views, 30)}."
            )

    @property
    def inputs(self) -> tuple[Input, ...]:
        views = [self.views[name] for name in self.use]
        return tuple(view if isinstance(view, Summary) else view.of for view in views)

    def suited_to(self, setting: Setting) -> System:
        """Without the views that such data cannot give."""

        def possible(view: View) -> bool:
            needs_stereo = view.of.channel != "mono"
            return (
                setting.stereo
                if needs_stereo
                else setting.input == "audio" or not view.of.needs_audio
            )

        return replace(self, use=tuple(n for n in self.use if possible(self.views[n])) or self.use)

    def fit(self, task: Task) -> Model:
        def member(name: str) -> tuple[Summary | Embedding, KernelRidge]:
            view = self.views[name]
            fitted = view if isinstance(view, Summary) else view.fit(task)
            return fitted, fit_ridge(
                _vectors(fitted, task.clips).to(task.device),
                task.labels,
                task.groups,
                dimensions=self.dimensions,
                shrinkage=self.shrinkage,
                gamma=self.gamma,
                ridge=self.ridge,
                seed=task.seed,
            )

        slowest_first = sorted(self.use, key=lambda name: isinstance(self.views[name], Summary))
        members = dict(zip(slowest_first, each(member, slowest_first), strict=True))
        return EnsembleModel({name: members[name] for name in self.use})
