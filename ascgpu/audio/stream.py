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
    is_cut: bool = False  # it visibly breaks off, though it declares no length
    omitted_seconds: float = 0.0  # silence among the blocks that the file does not store


def undecodable(detail: str) -> BadFile:
    detail = detail.rstrip(".")
    return BadFile(f"cannot be decoded; it is truncated, damaged or not audio ({detail})")


def no_samples() -> BadFile:
    return BadFile("is empty: it has a header but no data")
