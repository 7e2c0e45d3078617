"""What a system is given, and what it gives back."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ascgpu.core.frames import Frames
from ascgpu.core.kinds import Checked
from ascgpu.data.splits import Fold, grouped_folds
from ascgpu.features.base import Input
from ascgpu.runtime.console import Stopwatch
from ascgpu.runtime.store import Store

Details = dict[str, Any]  # plain values for results.json and the report
Verdicts = dict[str, tuple[np.ndarray, np.ndarray]]  # a part's name: true and predicted labels


@dataclass(frozen=True)
class Clips:
    """Some clips' inputs: `clips[feature]` is their frames, one sequence a clip."""

    inputs: dict[Input, Frames]
    names: np.ndarray  # [N]
    contents: np.ndarray  # [N] digests of what the inputs were computed from

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, wanted: Input) -> Frames:
        return self.inputs[wanted]

    def select(self, indices: np.ndarray) -> Clips:
        inputs = {wanted: frames.select(indices) for wanted, frames in self.inputs.items()}
        return Clips(inputs, self.names[indices], self.contents[indices])


@dataclass(frozen=True)
class Task:
    """Training clips, with all that fitting may know."""

    clips: Clips
    labels: np.ndarray  # [N] indices into `classes`
    groups: np.ndarray  # [N]
    classes: tuple[str, ...]
    seed: int
    device: torch.device
    store: Store | None = None
    watch: Stopwatch = field(default_factory=Stopwatch)
    # Only a system that declares itself optimistic is given these two:
    peek: Task | None = None  # the fold's test clips
    fold_details: tuple[Details, ...] = ()  # for the final model, what each fold found

    def select(self, indices: np.ndarray) -> Task:
        clips, labels, groups = (
            self.clips.select(indices),
            self.labels[indices],
            self.groups[indices],
        )
        return replace(self, clips=clips, labels=labels, groups=groups)

    def relabel(self, mapping: np.ndarray, classes: tuple[str, ...]) -> Task:
        """Send label i to `mapping[i]`, and drop the clips for which that is negative."""
        kept = self.select(np.flatnonzero(mapping[self.labels] >= 0))
        peek = self.peek.relabel(mapping, classes) if self.peek else None
        return replace(kept, labels=mapping[kept.labels], classes=classes, peek=peek)

    def among(self, members: np.ndarray) -> Task:
        """Only the clips of these classes, numbered in this order."""
        mapping = np.full(len(self.classes), -1)
        mapping[members] = np.arange(len(members))
        return self.relabel(mapping, tuple(self.classes[member] for member in members))

    def inner_folds(self, count: int) -> list[Fold]:
        """Folds of these clips that share no recording. Empty if each class has but one."""
        return grouped_folds(self.labels, self.groups, count, self.seed)


@dataclass(frozen=True)
class Setting:
    """What a system may adapt itself to, before any feature is computed."""

    input: str  # audio, logmel or features
    stereo: bool  # the system asks for channels, and every file has two different ones
    classes: tuple[str, ...]
    clips: int


@dataclass(frozen=True)
class Model:
    """A fitted system: tensors and settings. All but `details` is saved."""

    details: Details = field(default_factory=dict, compare=False, kw_only=True)

    def score(self, clips: Clips) -> Tensor:
        """Finite [clips, classes]; the highest wins."""
        raise NotImplementedError

    def verdicts(self, clips: Clips, labels: np.ndarray) -> Verdicts:
        """What the model's parts decide alone, for the results."""
        return {}


@dataclass(frozen=True, kw_only=True)
class System(Checked):
    """A way to train a classifier: settings only."""

    @property
    def inputs(self) -> tuple[Input, ...]:
        raise NotImplementedError

    @property
    def is_optimistic(self) -> bool:
        """Whether it learns from test clips, as a paper's protocol may."""
        return False

    def suited_to(self, setting: Setting) -> System:
        """The system to use on such data. Raises `UserError` if there is none."""
        return self

    def fit(self, task: Task) -> Model:
        """The task has two or more classes, and clips of each."""
        raise NotImplementedError

    def fit_with_held_out(self, task: Task, folds: list[Fold]) -> tuple[Model, Tensor]:
        """Also score each fold's test clips, in turn, by a model that did not see them."""
        honest = replace(task, peek=None, fold_details=())
        scores = [fit(self, honest.select(f.train)).score(task.clips.select(f.test)) for f in folds]
        return self.fit(task), torch.cat(scores)


@dataclass(frozen=True)
class OnlyClass(Model):
    zero: Tensor  # [1]

    def score(self, clips: Clips) -> Tensor:
        return self.zero.expand(len(clips), 1)


@dataclass(frozen=True)
class SomeClasses(Model):
    """A model that knows only some of the classes. The others never win."""

    model: Model
    known: tuple[int, ...]
    classes: int

    def score(self, clips: Clips) -> Tensor:
        scores = self.model.score(clips)
        low, high = scores.aminmax(dim=1, keepdim=True)
        padded = (2 * low - high - 1).repeat(1, self.classes)
        padded[:, list(self.known)] = scores
        return padded

    def verdicts(self, clips: Clips, labels: np.ndarray) -> Verdicts:
        return self.model.verdicts(clips, np.searchsorted(self.known, labels))


def fit(system: System, task: Task) -> Model:
    """Fit to any task, also one that lacks classes or has a single one."""
    known = np.unique(task.labels)
    if len(known) == len(task.classes) > 1:
        return system.fit(task)
    lone = OnlyClass(torch.zeros(1, device=task.device))
    model = system.fit(task.among(known)) if len(known) > 1 else lone
    return SomeClasses(model, tuple(known.tolist()), len(task.classes), details=model.details)


def decide(scores: Tensor) -> np.ndarray:
    return scores.argmax(1).cpu().numpy()
