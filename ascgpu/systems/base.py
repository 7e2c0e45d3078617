"""What a system is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import numpy as np

from ascgpu.core.settings import INSTANCE, Settings, described
from ascgpu.data.splits import Fold, grouped_folds
from ascgpu.features.base import Input
from ascgpu.systems import models

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from ascgpu.core.frames import Frames

Details = dict[str, Any]  # plain values for results.json and the report


@dataclass(frozen=True)
class Clips:
    """Some clips' inputs: `clips[feature]` is their frames, one sequence a clip."""

    inputs: dict[Input, Frames]
    names: np.ndarray  # [N]
    contents: np.ndarray  # [N] digests of what the inputs were computed from

    @staticmethod
    def unnamed(inputs: dict[Input, Frames]) -> Clips:
        blank = np.full(len(next(iter(inputs.values()))), "")
        return Clips(inputs, blank, blank)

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
    groups: np.ndarray  # [N] equal for clips of one recording
    classes: tuple[str, ...]
    seed: int
    device: torch.device
    shares: np.ndarray | None = (
        None  # [N] where these are tiles: the share of its clip that each is
    )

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
    plainness: Tensor | None = None  # [clips] above 1 for plain noise or tones, if it tells those


def plainness_of(parts: dict[str, Part]) -> Tensor | None:
    return next((part.plainness for part in parts.values() if part.plainness is not None), None)


@dataclass(frozen=True)
class Model:
    """A fitted system: tensors, torch modules and settings. All but `details` is saved."""

    details: Details = field(default_factory=dict, compare=False, kw_only=True)

    def score(self, clips: Clips) -> Tensor:
        """Finite [clips, classes]; the highest wins."""
        raise NotImplementedError

    def score_parts(self, clips: Clips) -> tuple[Tensor, dict[str, Part]]:
        """The scores, and on the way those of its parts, which the results list by name."""
        return self.score(clips), {}

    def embed(self, clips: Clips) -> Tensor | None:
        """[clips, values], if the model has a better vector than its features' statistics."""
        return None


@dataclass(frozen=True)
class Composite(Model):
    """A model that defines `score_parts` in place of `score`."""

    def score(self, clips: Clips) -> Tensor:
        return self.score_parts(clips)[0]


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
    def knows_plain_sounds(self) -> bool:
        """Whether its models tell plain noise, and score near 1 for a class and near 0 for none."""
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
        return models.fitting.fit_with_held_out(self, task, folds)


AnySystem = Annotated[System, INSTANCE, described("a system, such as svm")]
