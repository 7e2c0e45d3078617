"""What a system is given, and what it gives back."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ascgpu.core.frames import upload
from ascgpu.core.settings import INSTANCE, Settings, described
from ascgpu.data.splits.folds import Fold, grouped_folds
from ascgpu.features.base import Input
from ascgpu.pipeline.clips import Clips
from ascgpu.report import charts
from ascgpu.report.details import Description, Section
from ascgpu.report.record import Record
from ascgpu.runtime.store import Entry, Store, digest

Details = dict[str, Any]  # plain values for results.json and the report


@dataclass(frozen=True)
class Unfinished:
    """A run's finished folds and checkpoints, which wait in the cache in case it is killed."""

    store: Store
    run_key: str
    _folds: set[str] = field(default_factory=set)  # the keys that were used
    _checkpoints: set[str] = field(default_factory=set)

    def _key(self, name: str, is_checkpoint: bool) -> str:
        key = digest(self.run_key, name)
        (self._checkpoints if is_checkpoint else self._folds).add(key)
        return key

    def get(self, name: str, is_checkpoint: bool = False) -> Entry | None:
        return self.store.get("folds", self._key(name, is_checkpoint))

    def put(self, name: str, entry: Entry, is_checkpoint: bool = False) -> None:
        self.store.put("folds", self._key(name, is_checkpoint), entry)

    def drop_checkpoints(self) -> None:
        """Once their fold is kept."""
        while self._checkpoints:
            self.store.remove("folds", self._checkpoints.pop())

    def drop_all(self) -> None:
        """Once the run's results are safe."""
        self.drop_checkpoints()
        while self._folds:
            self.store.remove("folds", self._folds.pop())


class Minibatch(NamedTuple):
    frames: Tensor  # [crops, frames, values]
    mask: Tensor  # [crops, frames]; false where a short clip repeats itself
    targets: Tensor  # [crops, classes] probabilities


@dataclass(frozen=True)
class Task:
    """Training clips, with all that fitting may know."""

    clips: Clips
    labels: np.ndarray  # [N] indices into `classes`
    groups: np.ndarray  # [N] equal for clips of one recording
    classes: tuple[str, ...]
    seed: int
    device: torch.device
    shares: np.ndarray | None = None  # [N] of tiles: the share of its clip that each is
    unfinished: Unfinished | None = None  # for checkpoints
    background: int | None = None  # with spans: the class of all that has no label
    teachers: tuple[Model, ...] = ()  # for the final model: the folds' own, if they were kept

    def select(self, indices: np.ndarray) -> Self:
        return replace(
            self,
            clips=self.clips.select(indices),
            labels=self.labels[indices],
            groups=self.groups[indices],
            shares=None if self.shares is None else self.shares[indices],
        )

    def training_for(self, fold: Fold) -> Self:
        training = self.select(fold.train)
        return training if fold.groups is None else replace(training, groups=fold.groups)

    def throughout(self, change: Callable[[Task], Task]) -> Task:
        """Apply a change to every set of clips that the task holds."""
        return change(self)

    def relabel(self, mapping: np.ndarray, classes: tuple[str, ...]) -> Task:
        """Send label i to `mapping[i]`, and drop the clips for which that is negative."""

        def change(task: Task) -> Task:
            kept = task.select(np.flatnonzero(mapping[task.labels] >= 0))
            return replace(kept, labels=mapping[kept.labels], classes=classes)

        return self.throughout(change)

    def among(self, members: np.ndarray) -> Task:
        """Only the clips of these classes, numbered in this order."""
        mapping = np.full(len(self.classes), -1)
        mapping[members] = np.arange(len(members))
        return self.relabel(mapping, tuple(self.classes[member] for member in members))

    def inner_folds(self, count: int) -> list[Fold]:
        """Folds of these clips that share no recording. Empty unless two classes can be held out.

        Tuning on one class alone would reward a model that always names it.
        """
        folds = grouped_folds(self.labels, self.groups, count, self.seed)
        return folds if len({label for f in folds for label in self.labels[f.test]}) > 1 else []

    def minibatches(self, wanted: Input, size: int, crop: int) -> Iterator[Minibatch]:
        """Random crops of `crop` frames, without end. Each class is drawn equally often."""
        frames = self.clips[wanted]
        home = frames.values.device  # the host, if they are beyond the GPU's budget
        weights = np.ones(len(self.labels)) if self.shares is None else self.shares
        bounds = (weights / np.bincount(self.labels, weights)[self.labels]).cumsum()
        bounds, labels = upload(bounds[:-1] / bounds[-1], home), upload(self.labels, home)
        one_hot = torch.eye(len(self.classes), device=home)
        while True:
            chosen = torch.bucketize(torch.rand(size, dtype=torch.float64, device=home), bounds)
            targets = one_hot.index_select(0, labels.index_select(0, chosen))
            parts = *frames.random_crops(chosen, crop), targets
            yield Minibatch(*(part.to(self.device, non_blocking=True) for part in parts))


@dataclass(frozen=True)
class DataFacts:
    """What a system may adapt itself to, before any feature is computed."""

    input: str  # audio, logmel or features
    stereo: bool  # the system asks for channels, and every file has two different ones
    classes: tuple[str, ...]
    clips: int
    rate: int = 44100  # of the audio, or of the frames
    width: int | None = None  # values a frame, unless audio
    call_seconds: float | None = None  # of the median span; told only to a detector
    bandwidth: float = 1.0  # the share of the spectrum that all files have


@dataclass(frozen=True)
class Part:
    """What a branch, stage or view of a model decides alone."""

    scores: Tensor  # [clips, its classes]
    labels: np.ndarray  # [the model's classes] each one's place among the part's


@dataclass(frozen=True)
class Assessment:
    """All that a model says of some clips."""

    scores: Tensor  # [clips, classes]
    parts: dict[str, Part] = field(default_factory=dict)  # which the results list by name
    # [clips], above 1 for a clip that is like none in training. A model that gives it also scores
    # far higher for a class's own clips than for others, which tells more of the novel ones.
    novelty: Tensor | None = None


@dataclass(frozen=True)
class Model:
    """A fitted system: tensors, torch modules and settings. All but `details` is saved."""

    details: Details = field(default_factory=dict, compare=False, kw_only=True)

    def score(self, clips: Clips) -> Tensor:
        """Finite [clips, classes]; the highest wins."""
        raise NotImplementedError

    def assess(self, clips: Clips) -> Assessment:
        return Assessment(self.score(clips))

    def embed(self, clips: Clips) -> Tensor | None:
        """[clips, values], if the model has a better vector than its features' statistics."""
        return None


@dataclass(frozen=True)
class Composite(Model):
    """A model that defines `assess` in place of `score`."""

    def score(self, clips: Clips) -> Tensor:
        return self.assess(clips).scores


@dataclass(frozen=True, kw_only=True)
class System(Settings):
    """A way to train a classifier: settings only."""

    # Where clips are cut into tiles, how many more it can take of a long clip than of a short.
    tile_surplus: ClassVar[int] = 1
    # On its scores before their softmax, where no clip can be held out to calibrate them.
    usual_factor: ClassVar[float] = 1.0
    # Whether it trains on whole recordings with their marks, in place of clips with one label.
    detects_events: ClassVar[bool] = False

    @property
    def inputs(self) -> tuple[Input, ...]:
        raise NotImplementedError

    @property
    def is_optimistic(self) -> bool:
        """Whether it learns from test clips, as a paper's protocol may."""
        return False

    @property
    def lowest_rate(self) -> int | None:
        """Of the audio that its models cope with, if that is below the training audio's."""
        return None

    def suited_to(self, data: DataFacts) -> System:
        """The system to use on such data. Raises `UserError` if there is none."""
        return self

    def tiling_itself(self, seconds: float) -> System | None:
        """A system to take whole clips in its place, where it would be given tiles this long."""
        return None

    def fit(self, task: Task) -> Model:
        """The task has two or more classes, and clips of each."""
        raise NotImplementedError

    @staticmethod
    def description(record: Record) -> Description:
        """What a run's results show of its models' details. By default, any members' weights."""
        folds = [dict(_weights_of(fold.details)) for fold in record.folds]
        weights = {n: float(np.mean([fold[n] for fold in folds if n in fold])) for n in folds[0]}
        if not weights:
            return Description()
        title = "\n".join(["Fusion weights, mean over folds", *record.caveats])
        figure = charts.bars(title, [*weights], {"": [*weights.values()]}, 2)
        return Description(
            part_columns={"Weight": {name: f"{weight:.2f}" for name, weight in weights.items()}},
            sections=[Section("Fusion", {"weights": figure})],
        )

    def fit_with_held_out(self, task: Task, folds: list[Fold]) -> tuple[Model, Tensor]:
        """Also score each fold's test clips, in turn, by a model that did not see them."""
        scores = [
            fit(self, honest(task).select(fold.train)).score(task.clips.select(fold.test)).detach()
            for fold in folds
        ]
        return fit_afresh(self, task), torch.cat(scores)


def _weights_of(details: Details, prefix: str = "") -> Iterator[tuple[str, float]]:
    """The weight of each member of a model, at any depth, by the name of its part."""
    for name, member in details.get("members", {}).items():
        yield from _weights_of(member, f"{prefix}{name}/")
        if "weights" in details:
            yield prefix + name, details["weights"][name]


AnySystem = Annotated[System, INSTANCE, described("a system, such as svm")]


@dataclass(frozen=True)
class OptimisticTask(Task):
    """Only a system that declares itself optimistic is given one."""

    test: Task | None = None  # the fold's test clips
    fold_details: tuple[Details, ...] = ()  # for the final model, what each fold found

    @staticmethod
    def of(
        task: Task, test: Task | None = None, fold_details: tuple[Details, ...] = ()
    ) -> OptimisticTask:
        return OptimisticTask(**vars(honest(task)), test=test, fold_details=fold_details)

    def throughout(self, change: Callable[[Task], Task]) -> Task:
        test = self.test and change(self.test)
        return OptimisticTask.of(change(honest(self)), test, self.fold_details)


def honest(task: Task) -> Task:
    """The training clips alone."""
    return Task(**{field.name: getattr(task, field.name) for field in fields(Task)})


def for_member(task: Task, name: str) -> Task:
    """With what each fold found for this member of a model, in place of the whole model."""
    if not isinstance(task, OptimisticTask):
        return task
    details = tuple(fold.get("members", {}).get(name, {}) for fold in task.fold_details)
    return replace(task, fold_details=details)


@dataclass(frozen=True)
class OnlyClass(Model):
    zero: Tensor  # [1]

    def score(self, clips: Clips) -> Tensor:
        return self.zero.expand(len(clips), 1)


@dataclass(frozen=True)
class SomeClasses(Composite):
    """A model that knows only some of the classes. The others never win."""

    model: Model
    known: tuple[int, ...]
    classes: int

    def assess(self, clips: Clips) -> Assessment:
        inner = self.model.assess(clips)
        scores = inner.scores
        low, high = scores.aminmax(dim=1, keepdim=True)
        padded = (2 * low - high - 1).repeat(1, self.classes)
        padded[:, list(self.known)] = scores
        places = np.searchsorted(self.known, range(self.classes)).clip(max=len(self.known) - 1)
        parts = {name: replace(p, labels=p.labels[places]) for name, p in inner.parts.items()}
        return Assessment(padded, parts, inner.novelty)


def set_to_evaluate(value: Any) -> None:
    """Put each torch module within a model in evaluation mode. Features stay as they are."""
    if isinstance(value, torch.nn.Module):
        value.eval()
    elif is_dataclass(value) and not isinstance(value, Input | type):
        set_to_evaluate([getattr(value, part.name, None) for part in fields(value)])
    elif isinstance(value, dict | tuple | list):
        for part in value.values() if isinstance(value, dict) else value:
            set_to_evaluate(part)


def fit_afresh(system: System, task: Task) -> Model:
    """Fit a copy, so that a torch module among the settings carries nothing from fold to fold."""
    model = deepcopy(system).fit(task)
    set_to_evaluate(model)
    return model


def fit(system: System, task: Task) -> Model:
    known = np.unique(task.labels)
    if len(known) == len(task.classes) > 1 or system.detects_events:
        return fit_afresh(system, task)
    lone = OnlyClass(torch.zeros(1, device=task.device))
    model = fit_afresh(system, task.among(known)) if len(known) > 1 else lone
    return SomeClasses(model, tuple(known.tolist()), len(task.classes), details=model.details)
