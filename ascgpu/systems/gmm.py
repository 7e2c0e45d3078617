"""The thesis's system, and without clustering the DCASE 2016 baseline: a GMM for each subclass."""

from dataclasses import dataclass, field
from typing import Annotated

from ascgpu.core.settings import INSTANCE, Count, Iterations, Positive, Share, described, number
from ascgpu.features.base import AnyFeature, Input
from ascgpu.features.mfcc import Mfcc
from ascgpu.systems import models
from ascgpu.systems.base import DataFacts, Model, System, Task
from ascgpu.systems.subclasses import Clusters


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
        return models.gmm.fit(self, task)
