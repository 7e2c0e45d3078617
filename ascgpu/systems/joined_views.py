"""The ensemble's views of the field front end, reduced and joined for two ridges."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ascgpu.core.frames import Frames
from ascgpu.features.views import Summary
from ascgpu.pipeline.clips import Clips
from ascgpu.solvers.joined import JoinedRidge
from ascgpu.solvers.linear import inner
from ascgpu.solvers.ridge import principal_axes
from ascgpu.systems import separate_views
from ascgpu.systems.base import Task

_CACHED_ROWS = 512
_MOST_FOR_AXES = 2000  # clips
_PLAIN = 0.3  # the detector's output from which a clip is plain noise or a plain tone


@dataclass(frozen=True)
class Reduction:
    """A view after PCA."""

    view: Summary
    mean: Tensor  # [D]
    axes: Tensor  # [R, D]

    @staticmethod
    def of(view: Summary, task: Task, dimensions: int) -> Reduction:
        sample = np.random.default_rng(task.seed).permutation(len(task.labels))[:_MOST_FOR_AXES]
        x = separate_views.vectors_of(view, task.clips.select(np.sort(sample))).to(
            task.device, torch.float32
        )
        mean = inner(x.new_full((1, len(x)), 1 / len(x)), x.T)[0]
        return Reduction(view, mean, principal_axes(x.sub_(mean), dimensions, task.seed))

    def __call__(self, clips: Frames) -> Tensor:
        """The view's rows for N clips, or for their N copies, give [N, R]."""
        blocks = (block.gather().to(self.mean) for block in clips.in_groups(_CACHED_ROWS))
        return torch.cat(
            [inner(x.view(-1, len(self.mean)).sub_(self.mean), self.axes) for x in blocks]
        )


@dataclass(frozen=True)
class JoinedViews:
    """Two ridges on the views of the field front end."""

    reductions: tuple[Reduction, ...]
    robust: JoinedRidge  # has learned from copies too; its last output detects plain sounds
    matched: JoinedRidge | None  # has learned from the clips alone
    matched_views: tuple[int, ...]

    def reduced(self, clips: Clips) -> list[Tensor]:
        return [reduce(clips[reduce.view]) for reduce in self.reductions]

    def scores(self, clips: Clips) -> tuple[dict[str, Tensor], Tensor]:
        """[clips, classes] by ridge, and how plain each clip is."""
        views = self.reduced(clips)
        outputs = self.robust.score(views)
        scores = {"robust": outputs[:, :-1]}
        if self.matched:
            scores["matched"] = self.matched.score([views[view] for view in self.matched_views])
        return scores, outputs[:, -1] / _PLAIN
