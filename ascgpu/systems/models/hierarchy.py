"""Training a hierarchy's two stages, and joining their scores."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ascgpu.systems.base import Clips, Composite, Model, Part, Task
from ascgpu.systems.hierarchy import Hierarchy
from ascgpu.systems.models import fitting
from ascgpu.systems.optimistic import for_member


@dataclass(frozen=True)
class HierarchyModel(Composite):
    first: Model
    second: tuple[Model, ...]
    group_of: tuple[int, ...]  # for each class

    def score_parts(self, clips: Clips) -> tuple[Tensor, dict[str, Part]]:
        """How far a class's group is behind the best group, plus how far it is behind within it."""
        groups, group_of = self.first.score(clips).double(), np.array(self.group_of)
        scores = (groups - groups.amax(1, keepdim=True))[:, group_of.tolist()]
        for group, model in enumerate(self.second):
            within, members = model.score(clips), np.flatnonzero(group_of == group).tolist()
            scores[:, members] += within - within.amax(1, keepdim=True)
        stages = Part(groups, group_of), Part(scores, np.arange(len(group_of)))
        return scores, {"stage 1": stages[0], "stage 2": stages[1]}


def fit(system: Hierarchy, task: Task) -> HierarchyModel:
    groups = system.groups_for(task.classes)
    names = tuple(name for name, members in groups.items() if {*members} & {*task.classes})
    group_of = np.array([[c in groups[n] for n in names].index(True) for c in task.classes])
    stages = {"stage 1": task.relabel(group_of, names)}
    for group, name in enumerate(names):
        stages[f"stage 2/{name}"] = task.among(np.flatnonzero(group_of == group))
    models = {n: fitting.fit(system.inner, for_member(stage, n)) for n, stage in stages.items()}
    first, *second = models.values()
    details = {"members": {name: model.details for name, model in models.items()}}
    return HierarchyModel(first, tuple(second), tuple(group_of.tolist()), details=details)
