"""The report's first system: logistic fusion of branches within a channel, then of channels."""

from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Annotated, Any

from ascgpu.core.errors import UserError
from ascgpu.core.settings import NOT_EMPTY, FoldCount, Positive, described
from ascgpu.features.base import Channel, Feature, Input
from ascgpu.features.cqcc import Cqcc
from ascgpu.features.nobtc import Nobtc
from ascgpu.features.scfc import Scfc
from ascgpu.features.short_term import ShortTerm
from ascgpu.systems import models
from ascgpu.systems.base import AnySystem, DataFacts, Model, System, Task
from ascgpu.systems.svm import Svm

Branches = Annotated[
    dict[str, AnySystem],
    described("systems by name, as in +system@system.branches.x=gmm", min_length=1),
]


def on_channel(settings: Any, channel: Channel) -> Any:
    """A system, with every feature in it moved to this channel."""
    if isinstance(settings, Feature):
        return replace(settings, channel=channel)
    if isinstance(settings, Fusion):
        return replace(settings, channels=(channel,))
    if isinstance(settings, dict):
        return {name: on_channel(value, channel) for name, value in settings.items()}
    if is_dataclass(settings) and not isinstance(settings, type):
        moved = {f.name: on_channel(getattr(settings, f.name), channel) for f in fields(settings)}
        return replace(settings, **moved)
    return settings


def _the_reports_branches() -> dict[str, System]:
    features = Nobtc(), Scfc(), Cqcc(), ShortTerm(preemphasis=0.97)
    names = "nobtc", "scfc", "cqcc", "short_term"
    return {name: Svm(features=feature) for name, feature in zip(names, features, strict=True)}


@dataclass(frozen=True, kw_only=True)
class Fusion(System):
    branches: Branches = field(default_factory=_the_reports_branches)
    # Mono alone, unless every file is true stereo.
    channels: Annotated[tuple[Channel, ...], NOT_EMPTY] = ("left", "right")
    inner_folds: FoldCount = 4  # on which the weights are fitted
    ridge: Positive = 1e-3
    optimistic: bool = False  # the report's protocol: weights from the test folds

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, branch in self.branches.items():
            features = filter(None, (wanted.feature for wanted in branch.inputs))
            if not isinstance(branch, Fusion) and any(f.channel != "mono" for f in features):
                raise UserError(
                    f"The channel of the branch {name} would be ignored: a fusion's channels are "
                    "in system.channels."
                )

    @property
    def inputs(self) -> tuple[Input, ...]:
        systems = [on_channel(b, c) for c in self.channels for b in self.branches.values()]
        return tuple(dict.fromkeys(wanted for system in systems for wanted in system.inputs))

    @property
    def is_optimistic(self) -> bool:
        return self.optimistic or any(b.is_optimistic for b in self.branches.values())

    def suited_to(self, data: DataFacts) -> System:
        one_channel = replace(data, stereo=False)
        return replace(
            self,
            channels=tuple(dict.fromkeys(self.channels)) if data.stereo else ("mono",),
            branches={name: b.suited_to(one_channel) for name, b in self.branches.items()},
        )

    def fit(self, task: Task) -> Model:
        return models.fusion.fit(self, task)
