"""The thesis's step: rules for splitting each class into subclasses by k-means."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import torch
from torch import Tensor

from ascgpu.core.errors import UserError, listing
from ascgpu.core.frames import Frames, upload
from ascgpu.core.plain import describe
from ascgpu.core.settings import Count, FoldCount, Iterations, Settings, described
from ascgpu.features.base import Feature
from ascgpu.report import charts
from ascgpu.report.details import Description, Section
from ascgpu.report.record import Record
from ascgpu.runtime import memory, session
from ascgpu.runtime.store import Entry, code_digest, digest, plugin_digest
from ascgpu.solvers.kmeans import kmeans, nearest
from ascgpu.solvers.validity import calinski_harabasz, davies_bouldin
from ascgpu.systems.base import Details, Task
from ascgpu.systems.scaling import Scaling

_INDICES = {"ch": "Calinski-Harabasz (highest is best)", "db": "Davies-Bouldin (lowest is best)"}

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


def by_class(frames: Frames, labels: np.ndarray) -> Frames:
    """Packed clips that are sorted by class, as one sequence a class."""
    return Frames.packed(frames.values, np.bincount(labels, frames.lengths))


def rounded(values: np.ndarray) -> list[float | None]:
    """For JSON, which has no infinity."""
    return [round(float(value), 4) if np.isfinite(value) else None for value in values]


def _search(rule: Clusters, points: Frames, task: Task) -> Entry:
    """Each class's chosen centres [classes, K, D] and count, and both indices by candidate."""
    clustering = kmeans(
        points,
        rule.candidates(task.classes),
        restarts=rule.restarts,
        iterations=rule.iterations,
        seed=task.seed,
        device=task.device,
    )
    indices = {"ch": calinski_harabasz(clustering), "db": davies_bouldin(clustering)}
    costs = torch.zeros_like(clustering.inertia)
    if isinstance(rule, Auto):
        costs = indices["db"] if rule.index == "db" else -indices["ch"]
    lowest, best = costs.min(1)
    chosen = torch.arange(len(task.classes), device=task.device), best
    entry = indices | {
        "centres": clustering.centres[chosen],
        "counts": clustering.counts[chosen].where(lowest.isfinite(), 1),  # 1 if all are degenerate
    }
    return {name: values.cpu().numpy() for name, values in entry.items()}


def _cached_search(
    rule: Clusters, feature: Feature, points: Frames, scaling: Scaling, task: Task
) -> Entry:
    """So that a sweep over anything else clusters once."""
    store, plugins = session.current().store, plugin_digest(feature)
    if not (store and plugins):
        return _search(rule, points, task)
    key = digest(
        [rule.unit, rule.scaled, rule.restarts, rule.iterations, getattr(rule, "index", None)],
        [describe(feature), rule.candidates(task.classes).tolist(), task.seed],
        [task.clips.contents.tolist(), task.labels.tolist(), task.device.type],
        scaling.mean.tolist(),  # differs if the same sounds gave other frames
        [code_digest("."), plugins, torch.__version__],
    )
    if (entry := store.get("clusterings", key)) is None:
        store.put("clusterings", key, entry := _search(rule, points, task))
    return entry


def _census(members: Tensor, distances: Tensor, lengths: np.ndarray, count: int) -> Tensor:
    """[2, count]: the frames in each subclass of one class, and the place of its typical clip.

    It takes each frame's subclass and distance to it, and each clip's length.
    """
    sizes = members.new_zeros(count).index_add_(0, members, torch.ones_like(members))
    # The most typical clip has most of its frames in the subclass; of equals, the nearest.
    frames_a_clip = upload(lengths, members.device)
    clips = torch.repeat_interleave(frames_a_clip, output_size=len(members))
    shares = members.new_zeros(count, len(lengths), dtype=torch.float64)
    shares.index_put_((members, clips), (1 + 1e-3 / (1 + distances)).double(), accumulate=True)
    return torch.stack([sizes, (shares / frames_a_clip).argmax(1)])


def split(
    rule: Clusters, feature: Feature, task: Task, frames: Frames, scaling: Scaling
) -> tuple[list[np.ndarray], Details]:
    """Sort standardised clips, which are in the order of classes, by subclass, in place.

    Returns the frames in each subclass of each class, and details for the report.
    """
    classes = points = by_class(frames, task.labels)
    if rule.unit == "clip":
        points = Frames.packed(frames.means(), np.bincount(task.labels))
    if not rule.scaled:
        undo = Scaling(torch.zeros_like(scaling.mean), scaling.deviation.reciprocal())
        points = undo.packed(points)
    chosen = _cached_search(rule, feature, points, scaling, task)
    all_centres, censuses = upload(chosen["centres"], task.device), []
    for label, count in enumerate(chosen["counts"]):
        members, distances = nearest(points[label], all_centres[label, :count])
        lengths = frames.lengths[task.labels == label]
        if rule.unit == "clip":
            clips = torch.repeat_interleave(
                upload(lengths, task.device), output_size=len(classes[label])
            )
            members, distances = members[clips], distances[clips]
        censuses.append(_census(members, distances, lengths, all_centres.shape[1]))
        order = members.short().argsort(stable=True)  # short keys sort several times as fast
        ordered = memory.take(classes[label], order, frames.values.device)
        classes[label].copy_(ordered)
    subclasses = {}
    for label, (sizes, typical) in enumerate(torch.stack(censuses).cpu().numpy()):
        names = task.clips.names[task.labels == label][typical]
        subclasses[task.classes[label]] = [
            {"frames": int(size), "typical_clip": str(name)}
            for size, name in zip(sizes, names, strict=True)
            if size
        ]
    details: Details = {"subclasses": subclasses}
    if chosen["db"].shape[1] > 1:
        details["validity"] = {"k": rule.candidates(task.classes)[0].tolist()} | {
            index: dict(zip(task.classes, map(rounded, chosen[index]), strict=True))
            for index in ("ch", "db")
        }
    return [np.array([one["frames"] for one in some]) for some in subclasses.values()], details


def _validity_figures(record: Record) -> dict[str, str]:
    searched = [fold.details for fold in record.folds if "validity" in fold.details]
    folds_of = {name: [f for f in searched if name in f["clusters"]] for name in record.classes}
    return {
        index: charts.panels(
            f"{title} against k: a line for each fold, a dot at the count used",
            {name: [f["validity"][index][name] for f in folds] for name, folds in folds_of.items()},
            searched[0]["validity"]["k"][0],
            {name: [f["clusters"][name] for f in folds] for name, folds in folds_of.items()},
        )
        for index, title in _INDICES.items()
        if searched
    }


def description(record: Record) -> Description:
    """The counts in each fold, and the final model's subclasses or else the first fold's."""
    if not (subclasses := (record.final or record.folds[0].details).get("subclasses")):
        return Description()
    counts = {
        name: " ".join(str(fold.clusters.get(name, "-")) for fold in record.folds)
        for name in record.classes
    }
    sizes = {name: [one["frames"] for one in some] for name, some in subclasses.items()}
    shares = charts.shares("Subclasses, by share of their class's frames", sizes)
    rows: list[list[object]] = [
        ["" if place else name, one["frames"], one["typical_clip"]]
        for name, some in subclasses.items()
        for place, one in enumerate(sorted(some, key=lambda one: -one["frames"]))
    ]
    section = Section(
        "Subclasses",
        _validity_figures(record) | {"subclasses": shares},
        {"Each subclass's most typical clip": (["Class", "Frames", "Most typical clip"], rows)},
    )
    return Description(class_columns={"Clusters by fold": counts}, sections=[section])
