"""The report's second system: one classifier picks a group of classes, another picks the class."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

import numpy as np

from ascgpu.core.errors import UserError, listing
from ascgpu.core.settings import Text, described
from ascgpu.data.corpus import clean
from ascgpu.features.base import Input
from ascgpu.pipeline.clips import Clips
from ascgpu.systems.base import (
    AnySystem,
    Assessment,
    Composite,
    DataFacts,
    Model,
    Part,
    System,
    Task,
    fit,
    for_member,
)
from ascgpu.systems.fusion import Fusion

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
ClassGroups = Annotated[
    dict[str, tuple[Text, ...]], described('two or more like {a:["x","y"],b:["z"]}', min_length=2)
]


@dataclass(frozen=True, kw_only=True)
class Hierarchy(System):
    inner: AnySystem = field(default_factory=Fusion)
    # Of classes. None: the shipped set that suits them.
    groups: Literal["tut", "tau", "demo"] | ClassGroups | None = None

    @property
    def inputs(self) -> tuple[Input, ...]:
        return self.inner.inputs

    @property
    def is_optimistic(self) -> bool:
        return self.inner.is_optimistic

    def groups_for(self, classes: tuple[str, ...]) -> ClassGroups:
        if isinstance(self.groups, dict):
            return {name: tuple(map(clean, members)) for name, members in self.groups.items()}
        closest = max(
            SHIPPED, key=lambda n: len({*" ".join(SHIPPED[n].values()).split()} & {*classes})
        )
        shipped = SHIPPED[self.groups or closest]
        return {name: tuple(members.split()) for name, members in shipped.items()}

    def suited_to(self, data: DataFacts) -> System:
        groups = self.groups_for(data.classes)
        listed = [label for members in groups.values() for label in dict.fromkeys(members)]
        if loose := [label for label in data.classes if label not in listed]:
            raise UserError(
                f"These classes have no group: {listing(loose, 50)}. Give every class one, as in "
                """'system.groups={inside:["a","b"],outside:["c"]}'."""
            )
        if twice := [label for label in data.classes if listed.count(label) > 1]:
            raise UserError(f"system.groups puts these classes in two groups: {listing(twice)}.")
        inner = self.inner.suited_to(replace(data, classes=(*data.classes, *groups)))
        return replace(self, groups=groups, inner=inner)

    def fit(self, task: Task) -> Model:
        return _fit(self, task)


@dataclass(frozen=True)
class HierarchyModel(Composite):
    first: Model
    second: tuple[Model, ...]
    group_of: tuple[int, ...]  # for each class

    def assess(self, clips: Clips) -> Assessment:
        """How far a class's group is behind the best group, plus how far it is behind within it."""
        groups, group_of = self.first.score(clips).double(), np.array(self.group_of)
        scores = (groups - groups.amax(1, keepdim=True))[:, group_of.tolist()]
        for group, model in enumerate(self.second):
            within, members = model.score(clips), np.flatnonzero(group_of == group).tolist()
            scores[:, members] += within - within.amax(1, keepdim=True)
        stages = Part(groups, group_of), Part(scores, np.arange(len(group_of)))
        return Assessment(scores, {"stage 1": stages[0], "stage 2": stages[1]})


def _fit(system: Hierarchy, task: Task) -> HierarchyModel:
    groups = system.groups_for(task.classes)
    names = tuple(name for name, members in groups.items() if {*members} & {*task.classes})
    group_of = np.array([[c in groups[n] for n in names].index(True) for c in task.classes])
    stages = {"stage 1": task.relabel(group_of, names)}
    for group, name in enumerate(names):
        stages[f"stage 2/{name}"] = task.among(np.flatnonzero(group_of == group))
    models = {n: fit(system.inner, for_member(stage, n)) for n, stage in stages.items()}
    first, *second = models.values()
    details = {"members": {name: model.details for name, model in models.items()}}
    return HierarchyModel(first, tuple(second), tuple(group_of.tolist()), details=details)
