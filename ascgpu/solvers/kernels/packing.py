"""Nearest centres in many solutions at once, for the torch pass of k-means."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest

import numpy as np
import torch
from torch import Tensor

from ascgpu.solvers.kernels.lanes import Lanes, Scratch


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
        if torch.sum(costs, 2, out=sizes).sum(dtype=torch.float64).item() > self.assignments:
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
            on_device = torch.as_tensor(rows.ravel(), device=lanes.index.device)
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
