"""What a system is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field, fields, replace
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from ascgpu.core.settings import INSTANCE, Settings, described
from ascgpu.data.splits.folds import Fold, grouped_folds
from ascgpu.features.base import Input
from ascgpu.pipeline.clips import Clips

Details = dict[str, Any]  # plain values for results.json and the report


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
        """Folds of these clips that share no recording. Empty if each class has but one."""
        return grouped_folds(self.labels, self.groups, count, self.seed)


@dataclass(frozen=True)
class DataFacts:
    """What a system may adapt itself to, before any feature is computed."""

    input: str  # audio, logmel or features
    stereo: bool  # the system asks for channels, and every file has two different ones
    classes: tuple[str, ...]
    clips: int
    rate: int = 44100  # of the audio, or of the frames
    width: int | None = None  # values a frame, unless audio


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
    # near 1 for a class's own clips and near 0 for others, which tells more of the novel ones.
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

    def fit(self, task: Task) -> Model:
        """The task has two or more classes, and clips of each."""
        raise NotImplementedError

    def fit_with_held_out(self, task: Task, folds: list[Fold]) -> tuple[Model, Tensor]:
        """Also score each fold's test clips, in turn, by a model that did not see them."""
        scores = [
            fit(self, honest(task).select(fold.train)).score(task.clips.select(fold.test)).detach()
            for fold in folds
        ]
        return fit_afresh(self, task), torch.cat(scores)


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


def fit_afresh(system: System, task: Task) -> Model:
    """Fit a copy, so that a torch module among the settings carries nothing from fold to fold."""
    model = deepcopy(system).fit(task)
    for value in vars(model).values():
        if isinstance(value, torch.nn.Module):
            value.eval()
    return model


def fit(system: System, task: Task) -> Model:
    known = np.unique(task.labels)
    if len(known) == len(task.classes) > 1:
        return fit_afresh(system, task)
    lone = OnlyClass(torch.zeros(1, device=task.device))
    model = fit_afresh(system, task.among(known)) if len(known) > 1 else lone
    return SomeClasses(model, tuple(known.tolist()), len(task.classes), details=model.details)
