"""The report's second system: one classifier picks a group of classes, another picks the class."""

from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from ascgpu.core.errors import UserError, listing
from ascgpu.data.corpus import clean
from ascgpu.features.base import Input
from ascgpu.systems.base import Clips, Model, Setting, System, Task, Verdicts, decide, fit

SHIPPED = {
    "tut": {
        "indoor": "cafe/restaurant grocery_store home library metro_station office",
        "outdoor": "beach city_center forest_path park residential_area",
        "vehicle": "bus car train tram",
    },
    "tau": {
        "indoor": "airport metro_station shopping_mall",
        "outdoor": "park public_square street_pedestrian street_traffic",
        "vehicle": "bus metro tram",
    },
    "demo": {
        "indoor": "cafe library office",
        "outdoor": "beach park street",
        "vehicle": "bus car train",
    },
}
Groups = dict[str, tuple[str, ...]]


@dataclass(frozen=True)
class HierarchyModel(Model):
    first: Model
    second: tuple[Model, ...]
    group_of: tuple[int, ...]  # for each class

    def score(self, clips: Clips) -> Tensor:
        """How far a class's group is behind the best group, plus how far it is behind within it."""
        groups = self.first.score(clips).double()
        scores = (groups - groups.amax(1, keepdim=True))[:, list(self.group_of)]
        for group, model in enumerate(self.second):
            within = model.score(clips)
            members = [label for label, own in enumerate(self.group_of) if own == group]
            scores[:, members] += within - within.amax(1, keepdim=True)
        return scores

    def verdicts(self, clips: Clips, labels: np.ndarray) -> Verdicts:
        return {
            "stage 1": (np.array(self.group_of)[labels], decide(self.first.score(clips))),
            "stage 2": (labels, decide(self.score(clips))),
        }


@dataclass(frozen=True, kw_only=True)
class Hierarchy(System):
    inner: System
    groups: Groups | str | None = None  # None: the shipped set that suits the classes

    @property
    def inputs(self) -> tuple[Input, ...]:
        return self.inner.inputs

    @property
    def is_optimistic(self) -> bool:
        return self.inner.is_optimistic

    def _groups_for(self, classes: tuple[str, ...]) -> Groups:
        if isinstance(self.groups, dict):
            return {str(name): tuple(map(clean, own)) for name, own in self.groups.items()}
        if self.groups is not None and self.groups not in SHIPPED:
            raise UserError(f"system.groups={self.groups} is none of {listing(SHIPPED)}.")
        closest = max(
            SHIPPED, key=lambda n: len({*" ".join(SHIPPED[n].values()).split()} & {*classes})
        )
        return {name: tuple(own.split()) for name, own in SHIPPED[self.groups or closest].items()}

    def suited_to(self, setting: Setting) -> System:
        groups = self._groups_for(setting.classes)
        listed = [label for own in groups.values() for label in dict.fromkeys(own)]
        if loose := [label for label in setting.classes if label not in listed]:
            raise UserError(
                f"These classes have no group: {listing(loose, 50)}. Give every class one, as in "
                """'system.groups={inside:["a","b"],outside:["c"]}'."""
            )
        if twice := [label for label in setting.classes if listed.count(label) > 1]:
            raise UserError(f"system.groups puts these classes in two groups: {listing(twice)}.")
        inner = self.inner.suited_to(replace(setting, classes=(*setting.classes, *groups)))
        return replace(self, groups=groups, inner=inner)

    def fit(self, task: Task) -> Model:
        groups = self._groups_for(task.classes)
        names = tuple(name for name, own in groups.items() if {*own} & {*task.classes})
        group_of = np.array([[c in groups[n] for n in names].index(True) for c in task.classes])
        stages = {"stage 1": task.relabel(group_of, names)}
        stages |= {
            f"stage 2/{n}": task.among(np.flatnonzero(group_of == g)) for g, n in enumerate(names)
        }
        models = {}
        for name, own in stages.items():
            earlier = tuple(found.get("members", {}).get(name, {}) for found in task.fold_details)
            models[name] = fit(self.inner, replace(own, fold_details=earlier))
        first, *second = models.values()
        details = {"members": {name: model.details for name, model in models.items()}}
        return HierarchyModel(first, tuple(second), tuple(group_of.tolist()), details=details)
