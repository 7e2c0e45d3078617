"""Cutting ragged sequences into lanes: pieces of equal height that one torch call serves at once.

torch gives whole lanes to each of its threads, so Python runs once a batch. How a sequence is cut
depends on its own length alone, and so neither its neighbours nor the threads change its sums.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ascgpu.core.frames import Frames, upload
from ascgpu.parallel import cores

TALLEST = 1024  # rows of a lane
_ROW_STEP = 64  # heights are multiples of this, so that few shapes occur
_VALUES_A_CORE = 1 << 20  # in a batch: it stays in cache, and Python's share of the time is small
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
    """L lanes of R rows, to be worked on in batches. A short lane repeats its last frame.

    Whatever is small is done once for all L, because each call between two batches costs several
    times its usual price: the batch has pushed the interpreter out of the cache.
    """

    size: int  # what its sequences have in common, such as their count of components
    height: int  # R
    step: int  # lanes in a batch
    sequences: np.ndarray  # [L] whose piece each lane is
    index: Tensor  # [L] the same, on the device
    pieces: Frames  # each lane's real rows
    scratch: Scratch  # where the frames are

    def __len__(self) -> int:
        return len(self.sequences)

    def real(self, dtype: torch.dtype) -> Tensor:
        """[L, 1, R]: 1 for a real row, and 0 for a repeat."""
        lengths = upload(self.pieces.lengths[:, None, None], self.index.device).to(dtype)
        rows = torch.arange(self.height, dtype=dtype, device=lengths.device)
        return (lengths - rows).clamp_(0, 1)

    @cached_property
    def _rows(self) -> Sequence[Tensor]:
        """For each batch, its frames' rows [B · R]."""
        starts, device = self.pieces.starts, self.pieces.values.device
        ends = np.stack([starts, starts + self.pieces.lengths - 1])[:, :, None]
        first, last = torch.as_tensor(ends, device=device)
        rows = (first + torch.arange(self.height, device=device)).clamp_(max=last)
        return self.split(rows.view(-1), self.height)

    def _frames(self) -> Iterator[Tensor]:
        values, height, width = self.pieces.values, self.height, self.pieces.width
        starts, lengths = self.pieces.starts.tolist(), self.pieces.lengths.tolist()
        for number, first in enumerate(range(0, len(self), self.step)):
            batch = slice(first, first + self.step)
            run = range(starts[first], starts[first] + len(starts[batch]) * height, height)
            if starts[batch] == [*run] and min(lengths[batch]) == height:  # read in place
                rows = values[run.start : run.stop]
            else:
                gathered = self.scratch("frames", len(run) * height, width)
                rows = torch.index_select(values, 0, self._rows[number], out=gathered)
            yield rows.view(len(run), height, width).to(self.index.device)

    def split(self, values: Tensor, rows_a_lane: int = 1) -> Sequence[Tensor]:
        """Each batch's part of [L · rows_a_lane, ...]."""
        return [values] if len(self) <= self.step else values.split(self.step * rows_a_lane)

    def batches(self, *by_lane: Tensor) -> Iterator[tuple[Tensor, ...]]:
        """Each batch's frames [B, R, D], which are read only, and its part of each [L, ...]."""
        return zip(self._frames(), *map(self.split, by_lane), strict=True)

    def pick(self, parameters: Tensor) -> Tensor:
        """Each lane's row [L, ...] of its sequence's [N, ...], or of a shared [1, ...]."""
        if len(parameters) == 1:
            return parameters.expand(len(self), *parameters.shape[1:])
        return parameters.index_select(0, self.index)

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


def in_lanes(
    frames: Frames,
    sizes: np.ndarray,
    most_rows: int,
    values_a_row: Callable[[int], int],
    device: torch.device,
) -> Iterator[Lanes]:
    """Lanes that cover every sequence with a positive entry in `sizes` [N].

    Only sequences of one size share them. `values_a_row(size)` is what the work on it holds.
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
        # Lower lanes come in fewer batches at a time, so that their results take as much memory.
        together = step * (height // _ROW_STEP if device.type == "cpu" else 1)
        for first in range(0, len(owners), together):
            some = np.arange(first, min(first + together, len(owners)))
            sequences = members[owners[some]]
            index = torch.as_tensor(sequences, device=device)
            yield Lanes(size, height, step, sequences, index, pieces.select(some), scratch)
