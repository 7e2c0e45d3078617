"""What every decoder delivers: blocks of samples, and what it found out about its file."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ascgpu.core.errors import BadFile

BLOCK_FRAMES = 1 << 16


class Block(NamedTuple):
    samples: np.ndarray  # float32 [frames, channels]
    rate: int


@dataclass
class Findings:
    """A decoder fills these in as it goes."""

    declared_seconds: float | None = None  # only what a header states, never an estimate
    is_cut: bool = False  # the decoder did not come to a clean end
    is_damaged: bool = False  # audio was lost, and more follows
    lost_seconds: float = 0.0  # the silence that stands in for it
    is_loss_known: bool = True  # or else that is a guess


class LastPage(NamedTuple):
    """Of an Ogg file."""

    offset: int
    granule: int  # the time at its end, in the stream's own unit


def silence(frames: int, channels: int, rate: int) -> Iterator[Block]:
    for remaining in range(frames, 0, -BLOCK_FRAMES):
        yield Block(np.zeros((min(remaining, BLOCK_FRAMES), channels), np.float32), rate)


def undecodable(detail: str) -> BadFile:
    detail = detail.rstrip(".")
    return BadFile(f"cannot be decoded; it is truncated, damaged or not audio ({detail})")


def no_samples() -> BadFile:
    return BadFile("is empty: it has a header but no data")


class BlockReader:
    """Takes any number of frames from samples that come in blocks of their own sizes."""

    def __init__(self, blocks: Iterator[np.ndarray]) -> None:
        self._blocks, self._rest = blocks, np.empty((0, 0), np.float32)

    def take(self, frames: int) -> Iterator[np.ndarray]:
        """The next `frames` frames, or all that are left, as pieces of float32 [n, channels]."""
        while frames > 0:
            if not len(self._rest):
                if (block := next(self._blocks, None)) is None:
                    return
                self._rest = block
            piece, self._rest = self._rest[:frames], self._rest[frames:]
            frames -= len(piece)
            yield piece
