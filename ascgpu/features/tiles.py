"""Inputs that are about a clip's length: how long it is, and its features in tiles."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from ascgpu.core.frames import Frames
from ascgpu.core.settings import INSTANCE, Positive
from ascgpu.features.base import Feature, Input

MOST_TILES = 32


@dataclass(frozen=True)
class Duration(Input):
    """One row: the seconds of a clip without its digital silence, and with it. On the host."""

    @property
    def feature(self) -> None:
        return None


@dataclass(frozen=True)
class Tiles(Input):
    """Another input, computed on each of a clip's tiles as if it were a clip, end to end.

    Tiles are `seconds` long and evenly spread, so they show nothing of the clip's length.
    """

    of: Annotated[Input, INSTANCE]
    seconds: Positive

    @property
    def feature(self) -> Feature | None:
        return self.of.feature

    @property
    def for_training_only(self) -> bool:
        return self.of.for_training_only


def durations_of(inputs: Mapping[Input, Frames]) -> np.ndarray:
    """[clips, 2], as in `Duration`."""
    return inputs[Duration()].gather().numpy()


def tile_counts(durations: np.ndarray, seconds: float) -> np.ndarray:
    """How many tiles clips have, from the first column of their `Duration`."""
    return np.ceil(durations / np.float32(seconds) - 0.25).clip(1, MOST_TILES).astype(np.int64)
