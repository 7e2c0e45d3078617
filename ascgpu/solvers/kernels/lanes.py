"""Cutting ragged sequences into lanes: pieces of equal height that one torch call serves at once.

torch gives whole lanes to each of its threads, so Python runs once a batch. How a sequence is cut
depends on its own length alone, and so neither its neighbours nor the threads change its sums.
`Packing` lays out the centres of many k-means solutions to go with the lanes.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest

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
        first, last = upload(ends, device)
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
            index = upload(sequences, device)
            yield Lanes(size, height, step, sequences, index, pieces.select(some), scratch)


@dataclass(frozen=True)
class Solutions:
    """Which of the C rows of a batch's B lanes belong to which of S solutions."""

    count: int  # S
    rows: Tensor | None  # [B · S · K] each solution's rows; None if they lie in that order already
    owners: Tensor | None  # [B · C] each row's solution; None if there is only one
    ceilings: Tensor | None  # [B, 1, R]: inf for a real frame, and -inf for a repeat
    assignments: int  # real frames times their live solutions
    scratch: Scratch

    def _select(self, values: Tensor, rows: Tensor) -> Tensor:
        """Rows of [B, any, R], until the next call."""
        count, _, length = values.shape
        chosen = self.scratch("rows", len(rows), length)
        torch.index_select(values.view(-1, length), 0, rows, out=chosen)
        return chosen.view(count, -1, length)

    def for_each_centre(self, values: Tensor) -> Tensor:
        """The solutions' [B, S, R] for their centres: [B, C or 1, R], until the next call."""
        return values if self.owners is None else self._select(values, self.owners)

    def _mark_minima_(self, costs: Tensor) -> Tensor:
        """Overwrite [B, C, R] with 1 at each solution's minima, and return those: [B, S, R]."""
        by_solution = costs if self.rows is None else self._select(costs, self.rows)
        least = by_solution.unflatten(1, (self.count, -1)).amin(2)
        if self.ceilings is not None:
            least.clamp_(max=self.ceilings)
        torch.eq(costs, self.for_each_centre(least), out=costs)
        return least

    def assign_(self, costs: Tensor, sizes: Tensor) -> Tensor:
        """Overwrite [B, C, R] with 1 at each solution's first minimum, and with 0 elsewhere.

        Fills `sizes` [B, C] with its sums, and returns the minima [B, S, R], which are -inf for a
        repeat. It is several times as fast as `argmin`, which is not vectorised on a CPU.
        """
        least = self._mark_minima_(costs)
        torch.sum(costs, 2, out=sizes)
        # On a GPU, looking for ties would be a wait, so they are always broken.
        if not costs.is_cpu or sizes.sum(dtype=torch.float64).item() > self.assignments:
            ranks = torch.arange(-costs.shape[1], 0, device=costs.device)  # to break the ties
            self._mark_minima_(costs.mul_(ranks[:, None]))
            torch.sum(costs, 2, out=sizes)
        return least


class Packing:
    """Each problem's live centres as C consecutive rows, so that no product is spent on the others.

    Tables on the host find each solution's rows again.
    """

    def __init__(self, live: np.ndarray, scratch: Scratch) -> None:
        """`live` is [P, S, K]."""
        self._scratch, self._size = scratch, live.shape[2]
        self._lengths = live.sum(2)  # [P, S] live centres of a solution
        self._solutions = np.count_nonzero(self._lengths, 1)  # [P] live solutions
        self.counts = self._lengths.sum(1)  # [P] rows
        order = np.argsort(~live.reshape(len(live), -1), axis=1, kind="stable")
        self.slots = order[:, : self.counts.max()]  # [P, C] each row's place among the S·K centres

    @cached_property
    def _solution_of(self) -> np.ndarray:
        """[P, C]: each row's place among its problem's live solutions."""
        return np.take_along_axis((self._lengths > 0).cumsum(1) - 1, self.slots // self._size, 1)

    @cached_property
    def _rows_of(self) -> np.ndarray:
        """[P, S, K]: each live solution's rows. Repeats fill them up, and change no minimum."""
        live_first = np.argsort(self._lengths == 0, axis=1, kind="stable")
        lengths = np.take_along_axis(self._lengths, live_first, 1)[..., None]
        last = lengths.cumsum(1) - 1
        return np.minimum(last + 1 - lengths + np.arange(self._size), last)

    def batches(self, lanes: Lanes) -> Iterator[Solutions]:
        """For each batch of the lanes."""
        problems, lengths, step = lanes.sequences, lanes.pieces.lengths, lanes.step
        count, size = int(self._solutions[problems].max()), self._lengths[problems].max()
        places = (np.arange(len(lanes)) % step)[:, None]

        def by_batch(table: np.ndarray, rows_a_lane: int) -> Sequence[Tensor]:
            rows = table.reshape(len(lanes), -1) + places * rows_a_lane
            on_device = upload(rows.ravel(), lanes.index.device)
            return lanes.split(on_device, rows.shape[1])

        owners = by_batch(self._solution_of[problems, : lanes.size], count) if count > 1 else ()
        is_in_order = count * size == lanes.size
        rows = () if is_in_order else by_batch(self._rows_of[problems, :count, :size], lanes.size)
        ceilings: Sequence[Tensor] = ()
        if lengths.min() < lanes.height:
            ceilings = lanes.split(lanes.real(self._scratch.dtype).sub_(0.5).mul_(math.inf))
        firsts = np.arange(0, len(lanes), step)
        assignments = np.add.reduceat(lengths * self._solutions[problems], firsts).tolist()
        for its_owners, total, its_rows, its_ceilings in zip_longest(
            owners, assignments, rows, ceilings
        ):
            yield Solutions(count, its_rows, its_owners, its_ceilings, total, self._scratch)
