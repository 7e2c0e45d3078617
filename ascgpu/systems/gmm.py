"""The thesis's system, and without clustering the DCASE 2016 baseline: a GMM for each subclass."""

from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np
import torch
from torch import Tensor

from ascgpu.core.frames import Frames
from ascgpu.core.settings import INSTANCE, Count, Iterations, Positive, Share, described, number
from ascgpu.features.base import AnyFeature, Feature, Input
from ascgpu.features.mfcc import Mfcc
from ascgpu.pipeline.clips import Clips
from ascgpu.report import charts
from ascgpu.report.details import Description, Section
from ascgpu.report.record import Record
from ascgpu.runtime.session import stage
from ascgpu.solvers.gmm import Mixtures, fit_gmm
from ascgpu.systems import subclasses
from ascgpu.systems.base import DataFacts, Details, Model, System, Task
from ascgpu.systems.scaling import Scaling
from ascgpu.systems.subclasses import Clusters, Fixed


@dataclass(frozen=True, kw_only=True)
class Gmm(System):
    features: AnyFeature = field(default_factory=Mfcc)
    clusters: Annotated[Clusters, INSTANCE, described("a cluster rule")] | None = None
    components: Count = 16
    iterations: Iterations = 40
    tolerance: Annotated[float, number(0)] = 1e-3
    regularisation: Positive = 1e-3
    warm_up: Share = 0.95  # of the iterations, which a large class spends on samples of its frames

    @property
    def inputs(self) -> tuple[Input, ...]:
        return (self.features,)

    @property
    def is_optimistic(self) -> bool:
        return getattr(self.clusters, "optimistic", False)

    def suited_to(self, data: DataFacts) -> System:
        if self.clusters:
            self.clusters.require_known(data.classes)
        return self

    def fit(self, task: Task) -> Model:
        return _fit(self, task)

    @staticmethod
    def description(record: Record) -> Description:
        if not (curves := [fold.details["em"] for fold in record.folds if "em" in fold.details]):
            return Description()
        em = charts.panels(
            "EM: mean log-likelihood by iteration, in each fold\n"
            "a step down is where a large class goes from a sample to all its frames",
            {name: [fold[name] for fold in curves if name in fold] for name in record.classes},
            1,
        )
        split = subclasses.description(record)
        return replace(split, sections=[*split.sections, Section("Mixtures", {"em": em})])


@dataclass(frozen=True)
class GmmModel(Model):
    features: Feature
    scaling: Scaling
    mixtures: Mixtures  # of standardised frames, in the order of classes
    per_class: tuple[int, ...]  # how many of them each class has

    def score(self, clips: Clips) -> Tensor:
        likelihoods = self.scaling.unscaled(self.mixtures).log_likelihood(clips[self.features])
        return torch.stack([some.amax(1) for some in likelihoods.split(self.per_class, 1)], 1)


def _merged(mixtures: Mixtures, sizes: list[np.ndarray]) -> Mixtures:
    """One mixture a class: its subclasses' components, weighted by the subclasses' sizes."""
    per_class = [*map(len, sizes)]
    shares = mixtures.weights.new_tensor(np.concatenate([size / size.sum() for size in sizes]))

    def join(values: Tensor, padding: float) -> Tensor:
        parts = [of_class.flatten(0, 1) for of_class in values.split(per_class)]
        return torch.nn.utils.rnn.pad_sequence(parts, batch_first=True, padding_value=padding)

    weights = join(mixtures.weights * shares[:, None], 0)
    return Mixtures(weights, join(mixtures.means, 0), join(mixtures.variances, 1))


def _class_curve(curves: np.ndarray, sizes: np.ndarray) -> list[float | None]:
    """A class's mean log-likelihood by iteration. A subclass that is at rest keeps its last."""
    running = np.isfinite(curves)
    latest = np.maximum.accumulate(running * np.arange(curves.shape[1]), 1)
    held = np.take_along_axis(curves, latest, 1)[:, running.any(0)]
    return subclasses.rounded(sizes @ held / sizes.sum())


def _fit(system: Gmm, task: Task) -> GmmModel:
    task = task.select(np.argsort(task.labels, kind="stable"))
    rule = system.clusters or Fixed(k=1)
    with stage("scaling"):
        scaling = Scaling.of(task.clips[system.features], task.device)
        frames = scaling.packed(task.clips[system.features])
    details: Details = {}
    sizes = list(subclasses.by_class(frames, task.labels).lengths[:, None])
    if rule.candidates(task.classes).max() > 1:
        with stage("clustering"):
            sizes, details = subclasses.split(rule, system.features, task, frames, scaling)
    per_class = tuple(map(len, sizes))
    with stage("em"):
        mixtures, history = fit_gmm(
            Frames.packed(frames.values, np.concatenate(sizes)),
            np.repeat(rule.components(task.classes, system.components), per_class),
            iterations=system.iterations,
            tolerance=system.tolerance,
            regularisation=system.regularisation,
            warm_up=system.warm_up,
            seed=task.seed,
            device=task.device,
        )
        curves = np.split(history.cpu().numpy(), np.cumsum(per_class)[:-1])
    details["clusters"] = dict(zip(task.classes, per_class, strict=True))
    details["em"] = dict(
        zip(task.classes, map(_class_curve, curves, sizes, strict=True), strict=True)
    )
    if rule.decision == "mixture" and max(per_class) > 1:
        mixtures, per_class = _merged(mixtures, sizes), (1,) * len(sizes)
    return GmmModel(system.features, scaling, mixtures, per_class, details=details)
