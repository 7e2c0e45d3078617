"""The report's second system: one classifier picks a group of classes, another picks the class."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

from ascgpu.core.errors import UserError, listing
from ascgpu.core.settings import Text, described
from ascgpu.data.corpus import clean
from ascgpu.features.base import Input
from ascgpu.systems import models
from ascgpu.systems.base import AnySystem, DataFacts, Model, System, Task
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
        return models.hierarchy.fit(self, task)
