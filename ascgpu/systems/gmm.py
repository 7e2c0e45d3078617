"""The thesis's system, and without clustering the DCASE 2016 baseline: a GMM for each subclass."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from ascgpu.core.frames import Frames
from ascgpu.core.kinds import describe
from ascgpu.features.base import Feature, Input
from ascgpu.features.mfcc import Mfcc
from ascgpu.parallel import each
from ascgpu.runtime import memory
from ascgpu.runtime.store import Entry, code_digest, digest
from ascgpu.solvers.gmm import Mixtures, fit_gmm
from ascgpu.solvers.kmeans import nearest
from ascgpu.systems.base import Clips, Details, Model, Setting, System, Task
from ascgpu.systems.scaling import Scaling
from ascgpu.systems.subclasses import Clusters, Fixed


@dataclass(frozen=True)
class GmmModel(Model):
    features: Feature
    scaling: Scaling
    mixtures: Mixtures  # of standardised frames, in the order of classes
    per_class: tuple[int, ...]  # how many of them each class has

    def score(self, clips: Clips) -> Tensor:
        likelihoods = self.scaling.undone(self.mixtures).log_likelihood(clips[self.features])
        return torch.stack([own.amax(1) for own in likelihoods.split(self.per_class, 1)], 1)


def _merged(mixtures: Mixtures, sizes: list[np.ndarray]) -> Mixtures:
    """One mixture a class: its subclasses' components, weighted by the subclasses' sizes."""
    per_class = [len(own) for own in sizes]
    shares = mixtures.weights.new_tensor(np.concatenate([own / own.sum() for own in sizes]))

    def join(values: Tensor, padding: float) -> Tensor:
        parts = [own.flatten(0, 1) for own in values.split(per_class)]
        return torch.nn.utils.rnn.pad_sequence(parts, batch_first=True, padding_value=padding)

    weights = join(mixtures.weights * shares[:, None], 0)
    return Mixtures(weights, join(mixtures.means, 0), join(mixtures.variances, 1))


def _by_class(frames: Frames, labels: np.ndarray) -> Frames:
    """Packed clips that are sorted by class, as one sequence a class."""
    return Frames.packed(frames.values, np.bincount(labels, frames.lengths).astype(np.int64))


def _finite(values: np.ndarray) -> list[float | None]:
    return [round(float(value), 4) if np.isfinite(value) else None for value in values]


@dataclass(frozen=True, kw_only=True)
class Gmm(System):
    features: Feature = field(default_factory=Mfcc)
    clusters: Clusters | None = None
    components: int = 16
    iterations: int = 40
    tolerance: float = 1e-3
    regularisation: float = 1e-3
    warm_up: float = 0.75

    @property
    def inputs(self) -> tuple[Input, ...]:
        return (self.features,)

    @property
    def is_optimistic(self) -> bool:
        return getattr(self.clusters, "optimistic", False)

    def suited_to(self, setting: Setting) -> System:
        if self.clusters:
            self.clusters.require_known(setting.classes)
        return self

    def _search(self, rule: Clusters, points: Frames, scaling: Scaling, task: Task) -> Entry:
        """Through the cache, so that a sweep over anything else clusters once."""
        key = digest(
            [rule.unit, rule.scaled, rule.restarts, rule.iterations, getattr(rule, "index", None)],
            [describe(self.features), rule.candidates(task.classes).tolist(), task.seed],
            [task.clips.contents.tolist(), task.labels.tolist(), task.device.type],
            scaling.mean.tolist(),  # differs if the same sounds gave other frames
            [code_digest("."), torch.__version__],
        )
        found = task.store.get("clusterings", key) if task.store else None
        if found is None:
            found = rule.search(points, task.classes, task.seed, task.device)
            if task.store:
                task.store.put("clusterings", key, found)
        return found

    def _split(
        self, rule: Clusters, task: Task, frames: Frames, scaling: Scaling
    ) -> tuple[Frames, list[np.ndarray], Details]:
        """Standardised clips give one sequence a subclass, and each class's subclass sizes."""
        classes = points = _by_class(frames, task.labels)
        if rule.unit == "clip":
            means = torch.stack([clip.mean(0) for clip in frames])
            points = Frames.packed(means, np.bincount(task.labels))
        if not rule.scaled:
            undo = Scaling(torch.zeros_like(scaling.mean), scaling.deviation.reciprocal())
            points = undo.packed(points)
        found = self._search(rule, points, scaling, task)
        centres = torch.from_numpy(found["centres"]).to(task.device)

        def divide(label: int) -> list[Details]:
            """Sort the class's frames by subclass, in place, and describe each subclass."""
            own = centres[label, : found["counts"][label]]
            members, distances = (part.cpu().numpy() for part in nearest(points[label], own))
            clips = np.flatnonzero(task.labels == label)
            clip_of = np.repeat(np.arange(len(clips)), frames.lengths[clips])
            if rule.unit == "clip":
                members, distances = members[clip_of], distances[clip_of]
            # The most typical clip has most of its frames in the subclass; of equals, the nearest.
            cells = members * len(clips) + clip_of
            shares = np.bincount(cells, 1 + 1e-3 / (1 + distances), len(own) * len(clips))
            typical = (shares.reshape(len(own), -1) / frames.lengths[clips]).argmax(1)
            notes = [
                {"frames": int(count), "typical_clip": str(task.clips.names[clips[clip]])}
                for count, clip in zip(
                    np.bincount(members, minlength=len(own)), typical, strict=True
                )
                if count
            ]
            order = np.argsort(members.astype(np.int16), kind="stable")
            classes[label].copy_(memory.take(classes[label], order, frames.values.device))
            return notes

        notes = each(divide, range(len(task.classes)))
        sizes = [np.array([subclass["frames"] for subclass in own]) for own in notes]
        details: Details = {"subclasses": dict(zip(task.classes, notes, strict=True))}
        if found["db"].shape[1] > 1:
            details["validity"] = {"k": rule.candidates(task.classes)[0].tolist()} | {
                index: dict(zip(task.classes, map(_finite, found[index]), strict=True))
                for index in ("ch", "db")
            }
        return Frames.packed(frames.values, np.concatenate(sizes)), sizes, details

    def fit(self, task: Task) -> Model:
        task = task.select(np.argsort(task.labels, kind="stable"))
        rule = self.clusters or Fixed(k=1)
        with task.watch.stage("scaling"):
            scaling = Scaling.of(task.clips[self.features], task.device)
            frames = scaling.packed(task.clips[self.features])
        if rule.candidates(task.classes).max() > 1:
            with task.watch.stage("clustering"):
                frames, sizes, details = self._split(rule, task, frames, scaling)
        else:
            frames = _by_class(frames, task.labels)
            sizes, details = list(frames.lengths[:, None]), {}
        per_class = tuple(len(own) for own in sizes)
        with task.watch.stage("em"):
            mixtures, history = fit_gmm(
                frames,
                np.repeat(rule.components(task.classes, self.components), per_class),
                iterations=self.iterations,
                tolerance=self.tolerance,
                regularisation=self.regularisation,
                warm_up=self.warm_up,
                seed=task.seed,
                device=task.device,
            )
            curves = np.split(history.cpu().numpy(), np.cumsum(per_class)[:-1])
        details["clusters"] = dict(zip(task.classes, per_class, strict=True))
        details["em"] = {
            name: _class_curve(own, size)
            for name, own, size in zip(task.classes, curves, sizes, strict=True)
        }
        if rule.decision == "mixture" and max(per_class) > 1:
            mixtures, per_class = _merged(mixtures, sizes), (1,) * len(sizes)
        return GmmModel(self.features, scaling, mixtures, per_class, details=details)


def _class_curve(curves: np.ndarray, sizes: np.ndarray) -> list[float | None]:
    """A class's mean log-likelihood by iteration. A subclass that is at rest keeps its last."""
    running = np.isfinite(curves)
    latest = np.maximum.accumulate(running * np.arange(curves.shape[1]), 1)
    held = np.take_along_axis(curves, latest, 1)[:, running.any(0)]
    return _finite(sizes @ held / sizes.sum())
