"""Clips with their features: one batch of them, or a whole data set."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from ascgpu.core.errors import BadFile
from ascgpu.core.frames import Frames
from ascgpu.data.corpus import Clip
from ascgpu.features.base import Input


def object_array(values: Sequence[object]) -> np.ndarray:
    return np.fromiter(values, object, len(values))


@dataclass(frozen=True)
class Clips:
    """N usable clips, and the others that were asked for. `clips[feature]` is their frames."""

    items: np.ndarray  # [N] of Clip
    places: np.ndarray  # [N] among all that were asked for
    contents: np.ndarray  # [N] digests of what the inputs were computed from, if they are cached
    inputs: dict[Input, Frames]  # a sequence for each clip; empty if there is none
    failures: dict[int, tuple[Clip, BadFile]] = field(default_factory=dict)  # by place
    remarks: dict[Path, str] = field(default_factory=dict)  # on files that were used all the same

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, wanted: Input) -> Frames:
        return self.inputs[wanted]

    @cached_property
    def names(self) -> np.ndarray:
        return np.array([clip.name for clip in self.items])

    def select(self, indices: np.ndarray) -> Clips:
        return replace(
            self,
            items=self.items[indices],
            places=self.places[indices],
            contents=self.contents[indices],
            inputs={wanted: frames.select(indices) for wanted, frames in self.inputs.items()},
        )

    def failing(self, causes: dict[int, BadFile]) -> Clips:
        """With the clips at these indices among the failures."""
        if not causes:
            return self
        failures = {int(self.places[i]): (self.items[i], cause) for i, cause in causes.items()}
        usable = np.delete(np.arange(len(self)), list(causes))
        return replace(self.select(usable), failures=self.failures | failures)

    def in_order[Outcome](
        self, outcomes: Iterable[Outcome]
    ) -> Iterator[tuple[Clip, Outcome | BadFile]]:
        """Each clip that was asked for, with its outcome if it is usable, or else its failure."""
        usable = zip(self.places.tolist(), zip(self.items, outcomes, strict=True), strict=True)
        by_place: dict[int, tuple[Clip, Outcome | BadFile]] = {**dict(usable), **self.failures}
        return (by_place[place] for place in sorted(by_place))

    @staticmethod
    def joined(parts: Sequence[Clips]) -> Clips:
        """The clips of all parts, in turn."""
        filled = [part for part in parts if len(part)]
        keys = filled[0].inputs if filled else ()
        return Clips(
            np.concatenate([part.items for part in parts]),
            np.concatenate([part.places for part in parts]),
            np.concatenate([part.contents for part in parts]),
            {key: Frames.joined([part[key] for part in filled]) for key in keys},
            {place: failure for part in parts for place, failure in part.failures.items()},
            {path: remark for part in parts for path, remark in part.remarks.items()},
        )
