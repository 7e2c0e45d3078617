"""The default system: kernel ridge on many views of a clip, and on augmented copies of it."""

from dataclasses import dataclass, field, fields, replace
from functools import lru_cache
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ascgpu.core.errors import UserError, listing
from ascgpu.core.frames import Frames, upload
from ascgpu.core.settings import INSTANCE, NOT_EMPTY, Count, Positive, Share, Text, described, whole
from ascgpu.features.augmentation import Copies, plain_sounds
from ascgpu.features.base import Input
from ascgpu.features.logmel import FieldLogMel, LogMel
from ascgpu.features.pretrained import Pretrained
from ascgpu.features.views import (
    Changes,
    Covariance,
    Modulation,
    Patterns,
    Percentiles,
    Pooled,
    Summary,
)
from ascgpu.pipeline.clips import Clips
from ascgpu.report.details import Description
from ascgpu.report.record import Record
from ascgpu.solvers.joined import MOST_EXACT, JoinedPoints, with_detector
from ascgpu.solvers.ridge import KernelRidge, fit_ridge
from ascgpu.systems.base import Assessment, Composite, DataFacts, Model, Part, System, Task
from ascgpu.systems.joined_views import JoinedViews, Reduction
from ascgpu.systems.separate_views import (
    BackgroundView,
    Embedding,
    Fisher,
    IVector,
    SeparateViews,
    Supervector,
    fit,
    vectors_of,
)
from ascgpu.systems.with_pretrained import SHARE, WithPretrained

View = Summary | BackgroundView
Views = Annotated[
    dict[str, Annotated[Summary, INSTANCE] | Annotated[BackgroundView, INSTANCE]],
    described("views by name, as in '+system.views.x={kind:pooled,of:{kind:nobtc}}'", min_length=1),
]
_FIELD = FieldLogMel()
_SIDE = LogMel(channel="side", bands=60, squared=True, floor=1e-8)
STANDARD_VIEWS: dict[str, View] = {
    "percentiles": Percentiles(_FIELD, levelled=True),
    "slopes": Percentiles(_FIELD, slopes=True),
    "patterns": Patterns(_FIELD, ternary=True, margin=0.7),
    "wide_patterns": Patterns(_FIELD, frame_step=2, band_step=2),
    "long_patterns": Patterns(_FIELD, frame_step=4),
    "centred_patterns": Patterns(_FIELD, ternary=True, margin=0.7, centred=True),
    "slow_patterns": Patterns(
        _FIELD, frame_step=2, margin=0.35, ternary=True, zones=4, centred=True, averaged=4
    ),
    "modulation": Modulation(_FIELD),
    "changes": Changes(_FIELD),
    "comovement": Covariance(_FIELD, zones=30, floor=0.01),
}
ROBUST_ONLY = "patterns", "centred_patterns", "changes"  # they add nothing to the matched ridge
# These take part only if `use` names them, or if their settings are changed.
SPARE_VIEWS: dict[str, View] = {
    "fisher": Fisher(centred=True),
    "ivector": IVector(),
    "side_percentiles": Percentiles(_SIDE),
    "side_patterns": Patterns(_SIDE, ternary=True, margin=0.7),
    "covariance": Covariance(),
    "supervector": Supervector(),
}
_FOR_SPECTRA = "centred_patterns", "slow_patterns", "changes", "comovement"
_FOR_ANY_VALUES = "fisher", "ivector"
_SHIPPED = STANDARD_VIEWS | SPARE_VIEWS
_MANY_CLIPS = 2000  # beyond this, each has one augmented copy at most, and patterns take a byte
# Where the ridge is too large to solve exactly, a view keeps fewer axes. The shrinkage is a share
# of the scatter along them, and grows.
_AXES_OF_MANY, _SHRINKAGE_GAIN = 96, 5
_BLOCK_CLIPS = 4000  # reduced at a time. The WCCN is fitted to the first block, a random sample
_MOST_AGAINST_PLAIN = 2500  # clips and copies


@dataclass(frozen=True, kw_only=True)
class Ensemble(System):
    views: Views = field(default_factory=_SHIPPED.copy)
    use: Annotated[tuple[Text, ...], NOT_EMPTY] | None = None  # None: all but the spare views
    # A network that gets a ridge of its own, whatever `use` names, and a share that is fitted.
    pretrained: Annotated[Pretrained, INSTANCE, described("a pretrained feature")] | None = None
    copies: Annotated[int, whole(0, 3)] = 3  # augmented ones of each training clip
    matched_share: Share = 0.4  # of the ridge that learns without copies
    separate_weight: Positive = 0.25  # of a view of another feature, which has a ridge to itself
    rarity: Share = 0.6  # a class's scores grow by (mean size / its size) to this power
    dimensions: Count = 256  # kept of each view by PCA
    shrinkage: Positive = 0.003
    gamma: Positive = 0.7
    ridge: Positive = 0.03
    tile_surplus = 4  # which its boosts make up for
    usual_factor = 6.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if unknown := [name for name in self.use or () if name not in self.views]:
            raise UserError(
                f"No view {listing(unknown)}; system.views has {listing(self.views, 30)}."
            )
        changed = [name for name, view in self.views.items() if view != _SHIPPED.get(name)]
        if idle := [name for name in changed if name not in self.used_views]:
            raise UserError(f"system.views.{idle[0]} would be ignored: add it to system.use.")
        if taken := {"robust", "matched"} & self.views.keys():
            raise UserError(f"A view cannot be named {min(taken)}: a ridge has that name.")

    @property
    def used_views(self) -> dict[str, View]:
        names = self.use or [n for n, view in self.views.items() if view != SPARE_VIEWS.get(n)]
        return {name: self.views[name] for name in names or self.views}

    @property
    def inputs(self) -> tuple[Input, ...]:
        return self._suited(self.used_views).inputs

    def _suited(self, views: dict[str, View], **facts: Any) -> System:
        settings = {setting.name: getattr(self, setting.name) for setting in fields(Ensemble)}
        settings |= {"views": views, "use": tuple(views), "pretrained": None}
        own = SuitedEnsemble(**settings, **facts)
        if not self.pretrained:
            return own
        ridge = replace(own, views={"pretrained": Pooled(self.pretrained)}, use=("pretrained",))
        return WithPretrained(own=own, ridge=ridge, feature=self.pretrained)

    def suited_to(self, data: DataFacts) -> System:
        """Without the views that such data cannot give."""

        def is_possible(view: View) -> bool:
            if view.of.channel != "mono":
                return data.stereo
            return data.input == "audio" or not view.of.needs_audio

        views = {name: view for name, view in self.used_views.items() if is_possible(view)}
        if data.input == "features":
            if not self.use:  # without copies, these suit frames of any kind better
                views |= {name: self.views[name] for name in _FOR_ANY_VALUES if name in self.views}
                views = {
                    n: v for n, v in views.items() if n not in _FOR_SPECTRA or v != _SHIPPED[n]
                }
            views = {name: _of_any_values(view) for name, view in views.items()}
        if is_large := data.clips > _MANY_CLIPS:
            views = {name: _quantised(view) for name, view in views.items()}
        return self._suited(
            views or self.used_views,
            rate=data.rate if data.input == "audio" else SuitedEnsemble.rate,
            width=data.width,
            is_large=is_large,
        )

    def fit(self, task: Task) -> Model:
        return self._suited(self.used_views).fit(task)

    @staticmethod
    def description(record: Record) -> Description:
        line = (
            "Parts: robust also learns from augmented clips, and copes with other microphones; "
            "matched learns from the clips as they are."
        )
        lines = [line] if "matched" in record.parts else []
        if shares := [f.details[SHARE] for f in record.folds if SHARE in f.details]:
            lines.append(f"The pretrained network's fitted share is {np.mean(shares):.2f}.")
        return Description(lines=lines)


def _quantised(view: View) -> View:
    is_joined = isinstance(view, Patterns) and isinstance(view.of, FieldLogMel)
    return replace(view, quantised=True) if isinstance(view, Patterns) and is_joined else view


def _of_any_values(view: View) -> View:
    """For frames that are no spectrum: they get no copies, and their level may mean anything."""
    view = replace(view, of=LogMel()) if isinstance(view.of, FieldLogMel) else view
    return replace(view, levelled=False) if isinstance(view, Percentiles) else view


@dataclass(frozen=True, kw_only=True)
class SuitedEnsemble(Ensemble):
    """With the facts of the data that shape its copies."""

    rate: int = 44100  # of the audio; log-mels that a user gives are taken to be of this rate
    width: int | None = None  # their bands
    is_large: bool = False

    @property
    def joined_views(self) -> dict[str, Summary]:
        return {
            name: view
            for name, view in self.used_views.items()
            if isinstance(view, Summary) and isinstance(view.of, FieldLogMel)
        }

    @property
    def separate_views(self) -> dict[str, View]:
        return {
            name: view for name, view in self.used_views.items() if name not in self.joined_views
        }

    @property
    def copy_count(self) -> int:
        return min(1, self.copies) if self.is_large else self.copies

    def copies_of(self, view: Summary) -> Copies:
        return Copies(view, self.copy_count, self.rate)

    def bands_of(self, view: Summary) -> int:
        assert isinstance(view.of, FieldLogMel)
        return self.width or view.of.bands

    @property
    def inputs(self) -> tuple[Input, ...]:
        copied = self.joined_views.values() if self.copies else ()
        plain = (view if isinstance(view, Summary) else view.of for view in self.views.values())
        return (*plain, *map(self.copies_of, copied))

    @property
    def lowest_rate(self) -> int | None:
        """Its copies lose up to four fifths of the spectrum, so it copes with lower rates."""
        copes = self.copies == 3 and all(
            view.of.copes_with_low_rates for view in self.used_views.values()
        )
        return max(min(16000, self.rate // 2), self.rate // 6) if copes else None

    def fit(self, task: Task) -> Model:
        return _fit(self, task)


@lru_cache(64)
def _of_plain_sounds(view: Summary, bands: int, rate: int, device: torch.device) -> Frames:
    assert isinstance(view.of, FieldLogMel)
    return view.summarise_batch(plain_sounds(view.of, bands, rate, device))


def _fit_joined_views(system: SuitedEnsemble, task: Task) -> JoinedViews:
    named, count, total = system.joined_views, system.copy_count, len(task.labels)
    is_exact = total * (1 + count) <= MOST_EXACT
    dimensions = system.dimensions if is_exact else min(system.dimensions, _AXES_OF_MANY)
    reductions = tuple(Reduction.of(view, task, dimensions) for view in named.values())
    places = tuple(place for place, name in enumerate(named) if name not in ROBUST_ONLY)
    places = places if system.matched_share else ()

    shrinkage = system.shrinkage * (1 if is_exact else _SHRINKAGE_GAIN)

    shuffled = np.random.default_rng(task.seed).permutation(total)
    blocks = [*map(np.sort, np.array_split(shuffled, 1 if is_exact else -(-total // _BLOCK_CLIPS)))]
    # The clip behind each point: a block's clips, then their copies, which are in their groups.
    originals = np.concatenate(blocks)
    owners = np.concatenate([np.append(block, block.repeat(count)) for block in blocks])
    is_first = np.concatenate(
        [np.append(b >= 0, np.tile(np.arange(count) == 0, len(b))) for b in blocks]
    )
    with_copies = JoinedPoints(task.labels[owners], task.groups[owners], shrinkage)
    alone = JoinedPoints(task.labels[originals], task.groups[originals], shrinkage / 3)
    for clips in map(task.clips.select, blocks):
        views = [reduce(clips[reduce.view]) for reduce in reductions]
        if places:
            alone.add([views[place] for place in places])
        if count:
            copies = (reduce(clips[system.copies_of(reduce.view)]) for reduce in reductions)
            views = [torch.cat(both) for both in zip(views, copies, strict=True)]
        with_copies.add(views)
    robust, centres = with_copies.fit(system.gamma, system.ridge, task.seed)
    matched = alone.fit(system.gamma, system.ridge, task.seed)[0] if places else None

    # Plain sounds are told from the clips and from their first copies, which are in noise.
    known = np.flatnonzero(is_first[centres])
    known = np.sort(np.random.default_rng(task.seed).permutation(known)[:_MOST_AGAINST_PLAIN])
    plain = [
        reduce(
            _of_plain_sounds(reduce.view, system.bands_of(reduce.view), system.rate, task.device)
        )
        for reduce in reductions
    ]
    robust = with_detector(robust, known, plain, system.ridge)
    return JoinedViews(reductions, robust, matched, places)


@dataclass(frozen=True)
class BlendModel(Composite):
    joined: JoinedViews | None
    separate: SeparateViews | None
    shares: dict[str, float]  # of each ridge in the blend
    boosts: Tensor  # [classes] which make up for how ridge shrinks a rare class's scores

    def _by_ridge(self, clips: Clips) -> tuple[dict[str, Tensor], Tensor | None]:
        scores, novelty = self.joined.scores(clips) if self.joined else ({}, None)
        scores |= self.separate.scores(clips) if self.separate else {}
        chance = 1 / len(self.boosts)
        return {name: (part + chance) * self.boosts for name, part in scores.items()}, novelty

    def _blend(self, scores: dict[str, Tensor]) -> Tensor:
        first, *others = (share * scores[name] for name, share in self.shares.items())
        return sum(others, first)

    def assess(self, clips: Clips) -> Assessment:
        (scores, novelty), labels = self._by_ridge(clips), np.arange(len(self.boosts))
        parts = {name: Part(part, labels) for name, part in scores.items()}
        return Assessment(self._blend(scores), parts, novelty)

    def embed(self, clips: Clips) -> Tensor:
        """Of unit length: the views as the ridges see them, side by side."""
        parts = [self.joined.robust.joining(self.joined.reduced(clips))] if self.joined else []
        parts += [self.separate.embed(clips)] if self.separate else []
        return normalize(torch.cat(parts, 1))


def _fit(system: SuitedEnsemble, task: Task) -> BlendModel:
    joined = _fit_joined_views(system, task) if system.joined_views else None
    separate = fit_separate_views(system, task) if system.separate_views else None
    weights = dict.fromkeys(system.separate_views, system.separate_weight)
    if joined:
        share = system.matched_share if joined.matched else 0
        weights = {"robust": 1 - share} | ({"matched": share} if share else {}) | weights
    shares = {name: weight / sum(weights.values()) for name, weight in weights.items()}
    clips = np.bincount(task.labels, task.shares)
    tiles = np.bincount(task.labels) / clips  # more of one clip raise a score, but teach little
    boosts = (clips.mean() / clips) ** system.rarity * tiles.mean() / tiles
    return BlendModel(joined, separate, shares, upload(boosts.astype(np.float32), task.device))


def fit_separate_views(system: SuitedEnsemble, task: Task) -> SeparateViews:
    members: dict[str, tuple[Summary | Embedding, KernelRidge]] = {}
    for name, view in system.separate_views.items():
        fitted, vectors = (
            (view, vectors_of(view, task.clips)) if isinstance(view, Summary) else fit(view, task)
        )
        ridge = fit_ridge(
            vectors.to(task.device),
            task.labels,
            task.groups,
            dimensions=system.dimensions,
            shrinkage=system.shrinkage,
            gamma=system.gamma,
            ridge=system.ridge,
            seed=task.seed,
        )
        members[name] = fitted, ridge
    return SeparateViews(members)
