"""What every decoder delivers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ascgpu.core.errors import BadFile

BLOCK_FRAMES = 1 << 16
TOLERATED_SECONDS = 1.0  # of audio that is missing, or that a header does not declare


class Block(NamedTuple):
    samples: np.ndarray  # float32 [frames, channels]
    rate: int


@dataclass
class Stream:
    blocks: Iterator[Block]
    declared_seconds: float | None = None  # only what a header states, never an estimate
    declared_ratio: float | None = None  # in its place: the declared size over the true size
    is_broken: bool = False  # the decoder met a cut or damage
    omitted_seconds: float = 0.0  # silence among the blocks that the file does not store

    def claim(self, held_seconds: float) -> float | None:
        """The seconds that its header promised, once all of its blocks have been read."""
        if self.declared_ratio is not None:
            return self.declared_ratio * held_seconds
        if self.declared_seconds is not None:
            return self.declared_seconds + self.omitted_seconds
        return None


def undecodable(detail: str) -> BadFile:
    detail = detail.rstrip(".")
    return BadFile(f"cannot be decoded; it is truncated, damaged or not audio ({detail})")


def no_samples() -> BadFile:
    return BadFile("is empty: it has a header but no data")
