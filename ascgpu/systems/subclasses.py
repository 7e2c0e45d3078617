"""The thesis's step: rules for splitting each class into subclasses by k-means."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from ascgpu.core.errors import UserError, listing
from ascgpu.core.settings import Count, FoldCount, Iterations, Settings, described

ClassCount = Annotated[
    tuple[str, Count] | tuple[str, Count, Count],
    described('["class", count] or ["class", count, components]'),
]


@dataclass(frozen=True, kw_only=True)
class Clusters(Settings):
    unit: Literal["frame", "clip"] = "frame"  # clip: cluster the clips' mean frames
    scaled: bool = True  # measure distances on standardised values
    decision: Literal["best", "mixture"] = "best"  # mixture: combine subclasses in every frame
    restarts: Count = 5
    iterations: Iterations = 100

    def require_known(self, classes: tuple[str, ...]) -> None:
        """Raise if the settings name a class that does not exist."""

    def candidates(self, classes: tuple[str, ...]) -> np.ndarray:
        """The counts to try for each class: [classes, S]."""
        raise NotImplementedError

    def components(self, classes: tuple[str, ...], default: int) -> np.ndarray:
        return np.full(len(classes), default)


@dataclass(frozen=True, kw_only=True)
class Fixed(Clusters):
    k: Count = 2

    def candidates(self, classes: tuple[str, ...]) -> np.ndarray:
        return np.full((len(classes), 1), self.k)


@dataclass(frozen=True, kw_only=True)
class Manual(Clusters):
    counts: tuple[ClassCount, ...] = ()  # a class that is left out has one cluster
    optimistic: bool = False  # the counts were chosen on the folds that score them

    def require_known(self, classes: tuple[str, ...]) -> None:
        if unknown := [entry[0] for entry in self.counts if entry[0] not in classes]:
            raise UserError(
                f"clusters.counts names {listing(unknown)}, "
                f"but the classes are {listing(classes, 50)}."
            )

    def candidates(self, classes: tuple[str, ...]) -> np.ndarray:
        given = {entry[0]: entry[1] for entry in self.counts}
        return np.array([[given.get(name, 1)] for name in classes])

    def components(self, classes: tuple[str, ...], default: int) -> np.ndarray:
        given = {entry[0]: entry[-1] for entry in self.counts if len(entry) > 2}
        return np.array([given.get(name, default) for name in classes])


@dataclass(frozen=True, kw_only=True)
class Auto(Clusters):
    index: Literal["ch", "db"] = "db"  # Calinski-Harabasz or Davies-Bouldin
    k_min: FoldCount = 2
    k_max: FoldCount = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.k_min > self.k_max:
            raise UserError(f"clusters.k_min={self.k_min} is above clusters.k_max={self.k_max}.")

    def candidates(self, classes: tuple[str, ...]) -> np.ndarray:
        return np.tile(np.arange(self.k_min, self.k_max + 1), (len(classes), 1))
