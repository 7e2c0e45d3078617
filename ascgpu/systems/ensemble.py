"""The default system: kernel ridge on each of several views of a clip, with scores averaged.

The average has no weights to fit, so it cannot overfit a few hundred recordings.
"""

from dataclasses import dataclass, field, replace
from typing import Annotated

from ascgpu.core.errors import UserError, listing
from ascgpu.core.settings import INSTANCE, NOT_EMPTY, Count, Positive, Text, described
from ascgpu.features.base import Input, Pooled, Summary
from ascgpu.features.logmel import LogMel
from ascgpu.features.pretrained import Pretrained
from ascgpu.features.views import Covariance, Modulation, Patterns, Percentiles
from ascgpu.systems import models
from ascgpu.systems.background import BackgroundView, Fisher, IVector, Supervector
from ascgpu.systems.base import DataFacts, Model, System, Task

View = Summary | BackgroundView
Views = Annotated[
    dict[str, Annotated[Summary, INSTANCE] | Annotated[BackgroundView, INSTANCE]],
    described("views by name, as in '+system.views.x={kind:pooled,of:{kind:nobtc}}'", min_length=1),
]

_LOGMEL = LogMel(bands=60, squared=True, floor=1e-8)
_SIDE = replace(_LOGMEL, channel="side")
STANDARD_VIEWS: dict[str, View] = {
    "percentiles": Percentiles(_LOGMEL),
    "slopes": Percentiles(_LOGMEL, slopes=True),
    "patterns": Patterns(_LOGMEL, ternary=True, margin=0.7),
    "wide_patterns": Patterns(_LOGMEL, frame_step=2, band_step=2),
    "long_patterns": Patterns(_LOGMEL, frame_step=4),
    "modulation": Modulation(_LOGMEL),
    "fisher": Fisher(centred=True),
    "ivector": IVector(),
}
# These take part only if `use` names them, or if their settings are changed.
SPARE_VIEWS: dict[str, View] = {
    "side_percentiles": Percentiles(_SIDE),
    "side_patterns": Patterns(_SIDE, ternary=True, margin=0.7),
    "covariance": Covariance(),
    "supervector": Supervector(),
}
_SHIPPED = STANDARD_VIEWS | SPARE_VIEWS


@dataclass(frozen=True, kw_only=True)
class Ensemble(System):
    views: Views = field(default_factory=_SHIPPED.copy)
    use: Annotated[tuple[Text, ...], NOT_EMPTY] | None = None  # None: all but the spare views
    # One more view, "pretrained", whatever `use` names.
    pretrained: Annotated[Pretrained, INSTANCE, described("a pretrained feature")] | None = None
    dimensions: Count = 256  # principal axes kept of each view
    shrinkage: Positive = 0.003
    gamma: Positive = 0.7
    ridge: Positive = 0.03

    def __post_init__(self) -> None:
        super().__post_init__()
        if unknown := [name for name in self.use or () if name not in self.views]:
            raise UserError(
                f"No view {listing(unknown)}; system.views has {listing(self.views, 30)}."
            )
        changed = [name for name, view in self.views.items() if view != _SHIPPED.get(name)]
        if idle := [name for name in changed if name not in self.used_views]:
            raise UserError(f"system.views.{idle[0]} would be ignored: add it to system.use.")

    @property
    def used_views(self) -> dict[str, View]:
        names = self.use or [n for n, view in self.views.items() if view != SPARE_VIEWS.get(n)]
        added = {"pretrained": Pooled(self.pretrained)} if self.pretrained else {}
        return {name: self.views[name] for name in names or self.views} | added

    @property
    def inputs(self) -> tuple[Input, ...]:
        views = self.used_views.values()
        return tuple(view if isinstance(view, Summary) else view.of for view in views)

    def suited_to(self, data: DataFacts) -> System:
        """Without the views that such data cannot give."""

        def is_possible(view: View) -> bool:
            if view.of.channel != "mono":
                return data.stereo
            return data.input == "audio" or not view.of.needs_audio

        views = {name: view for name, view in self.used_views.items() if is_possible(view)}
        return replace(self, views=views, use=tuple(views)) if views else self

    def fit(self, task: Task) -> Model:
        return models.ensemble.fit(self, task)
