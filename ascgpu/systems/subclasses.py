"""The thesis's step: splitting each class into subclasses by k-means."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ascgpu.core.errors import UserError, listing
from ascgpu.core.frames import Frames
from ascgpu.core.kinds import Checked
from ascgpu.runtime.store import Entry
from ascgpu.solvers.kmeans import Clustering, kmeans
from ascgpu.solvers.validity import calinski_harabasz, davies_bouldin


@dataclass(frozen=True, kw_only=True)
class Clusters(Checked):
    unit: str = "frame"  # or clip: cluster the clips' mean frames
    scaled: bool = True  # measure distances on standardised values
    decision: str = "best"  # or mixture: combine a class's subclasses in every frame
    restarts: int = 5
    iterations: int = 100

    def require_known(self, classes: tuple[str, ...]) -> None:
        """Raise if the settings name a class that does not exist."""

    def candidates(self, classes: tuple[str, ...]) -> np.ndarray:
        """The counts to try for each class: [classes, S]."""
        raise NotImplementedError

    def components(self, classes: tuple[str, ...], default: int) -> np.ndarray:
        return np.full(len(classes), default)

    def badness(self, clustering: Clustering) -> Tensor:
        """[classes, S]; the lowest wins, and an infinite one never does."""
        return torch.zeros_like(clustering.inertia)

    def search(
        self, points: Frames, classes: tuple[str, ...], seed: int, device: torch.device
    ) -> Entry:
        """Each class's chosen centres [classes, K, D] and count, and both indices by candidate."""
        counts = self.candidates(classes)
        found = kmeans(
            points,
            counts,
            restarts=self.restarts,
            iterations=self.iterations,
            seed=seed,
            device=device,
        )
        badness, best = self.badness(found).min(1)
        at = torch.arange(len(classes), device=device), best
        chosen = {
            "centres": found.centres[at],
            "counts": found.counts[at].where(badness.isfinite(), 1),
            "ch": calinski_harabasz(found),
            "db": davies_bouldin(found),
        }
        return {name: values.cpu().numpy() for name, values in chosen.items()}


@dataclass(frozen=True, kw_only=True)
class Fixed(Clusters):
    k: int = 2

    def candidates(self, classes: tuple[str, ...]) -> np.ndarray:
        return np.full((len(classes), 1), self.k)


@dataclass(frozen=True, kw_only=True)
class Manual(Clusters):
    """Entries are (class, count) or (class, count, components). A class left out has one."""

    counts: tuple[tuple, ...]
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
        given = {entry[0]: entry[2] for entry in self.counts if len(entry) > 2}
        return np.array([given.get(name, default) for name in classes])


@dataclass(frozen=True, kw_only=True)
class Auto(Clusters):
    index: str = "db"
    k_min: int = 2
    k_max: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.k_min > self.k_max:
            raise UserError(f"clusters.k_min={self.k_min} is above clusters.k_max={self.k_max}.")

    def candidates(self, classes: tuple[str, ...]) -> np.ndarray:
        return np.tile(np.arange(self.k_min, self.k_max + 1), (len(classes), 1))

    def badness(self, clustering: Clustering) -> Tensor:
        return davies_bouldin(clustering) if self.index == "db" else -calinski_harabasz(clustering)
