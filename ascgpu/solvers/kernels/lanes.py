"""Cutting ragged sequences into lanes: pieces of equal height that one torch call serves at once.

torch gives whole lanes to each of its threads, so Python runs once a batch. How a sequence is cut
depends on its own length alone, and so neither its neighbours nor the threads change its sums.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ascgpu.core.frames import Frames
from ascgpu.parallel import cores

TALLEST = 1024  # rows of a lane
_ROW_STEP = 64  # heights are multiples of this, so that few shapes occur
_VALUES_A_CORE = 3 << 19  # in a batch: it stays in cache, and Python's share of the time is small
_MOST_CPU_VALUES = 1 << 23  # the system hands larger blocks out afresh, page by page
_GPU_VALUES = 1 << 26


class Scratch:
    """Named buffers that the batches of a pass share, because fresh memory is cold in the cache."""

    def __init__(self, dtype: torch.dtype, device: torch.device) -> None:
        self.dtype, self.device = dtype, device
        self._buffers: dict[str, Tensor] = {}
        self._views: dict[str, Tensor] = {}

    def __call__(self, name: str, *shape: int) -> Tensor:
        if name not in self._views or self._views[name].shape != shape:
            size = math.prod(shape)
            if name not in self._buffers or len(self._buffers[name]) < size:
                self._buffers[name] = torch.empty(size, dtype=self.dtype, device=self.device)
            self._views[name] = self._buffers[name][:size].view(shape)
        return self._views[name]


@dataclass(frozen=True)
class Lanes:
    """L lanes of R rows. A short lane is filled up with copies of its last frame."""

    size: int  # what its sequences have in common, such as their count of components
    sequences: np.ndarray  # [L] whose piece each lane is
    index: Tensor  # [L] the same, on the device
    frames: Tensor  # [L, R, D] on the device. Read only: it may be a view of the data
    lengths: np.ndarray  # [L] real rows
    padding: Tensor | None  # [L, 1, R] bool, or None if every row is real

    def pick(self, parameters: Tensor) -> Tensor:
        """Each lane's row [L, ...] of its sequence's [N, ...], or of a shared [1, ...]."""
        if len(parameters) == 1:
            return parameters.expand(len(self.sequences), *parameters.shape[1:])
        return parameters.index_select(0, self.index)

    def masked_(self, values: Tensor, fill: float) -> Tensor:
        """Overwrite the padding of [L, any, R]."""
        return values if self.padding is None else values.masked_fill_(self.padding, fill)

    def add_to(self, totals: Tensor, sums: Tensor) -> None:
        """Add each lane's [L, ...] to its sequence's [N, ...], in the order of the lanes."""
        if totals.is_cpu:
            totals.index_add_(0, self.index, sums.to(totals.dtype))
        else:  # there, `index_add_` adds in another order on every run
            totals.index_put_((self.index,), sums.to(totals.dtype), accumulate=True)


def _lanes_a_batch(values_a_lane: int, device: torch.device) -> int:
    if device.type != "cpu":
        return max(1, _GPU_VALUES // values_a_lane)
    threads = cores()
    return threads * max(1, min(_VALUES_A_CORE, _MOST_CPU_VALUES // threads) // values_a_lane)


def _load(
    pieces: Frames, height: int, scratch: Scratch, device: torch.device
) -> tuple[Tensor, Tensor | None]:
    """The pieces as [L, height, D], and their padding."""
    starts, lengths, values = pieces.starts, pieces.lengths, pieces.values
    full = lengths.min() == height
    if full and (starts[1:] - starts[:-1] == height).all():
        return values[starts[0] : starts[-1] + height].unflatten(0, (-1, height)).to(device), None
    rows, last = np.arange(height), lengths[:, None] - 1
    index = torch.as_tensor(starts[:, None] + np.minimum(rows, last), device=values.device)
    gathered = scratch("frames", index.numel(), pieces.width)
    torch.index_select(values, 0, index.view(-1), out=gathered)
    frames = gathered.view(*index.shape, -1).to(device)
    return frames, None if full else torch.as_tensor((rows > last)[:, None], device=device)


def in_lanes(
    frames: Frames,
    sizes: np.ndarray,
    most_rows: int,
    values_a_row: Callable[[int], int],
    device: torch.device,
) -> Iterator[Lanes]:
    """Batches that cover every sequence with a positive entry in `sizes` [N].

    Only sequences of one size share a batch. `values_a_row(size)` is what the work on it holds.
    """
    counts = np.maximum(1, -(-frames.lengths // most_rows))
    heights = -(-frames.lengths // (counts * _ROW_STEP)) * _ROW_STEP
    shapes = sizes * (most_rows + 1) + heights
    scratch = Scratch(frames.values.dtype, frames.values.device)
    for shape in np.unique(shapes[(sizes > 0) & (heights > 0)]).tolist():
        size, height = divmod(shape, most_rows + 1)
        members = np.flatnonzero(shapes == shape)
        owners, pieces = frames.select(members).chunks(height)
        step = _lanes_a_batch(height * values_a_row(size), device)
        for first in range(0, len(owners), step):
            batch = np.arange(first, min(first + step, len(owners)))
            sequences, some = members[owners[batch]], pieces.select(batch)
            rows, padding = _load(some, height, scratch, device)
            index = torch.as_tensor(sequences, device=device)
            yield Lanes(size, sequences, index, rows, some.lengths, padding)
