"""Nearest centres in many solutions at once, for the torch pass of k-means."""

import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ascgpu.solvers.kernels.lanes import Lanes, Scratch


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

    def _select(self, values: Tensor, rows: np.ndarray) -> Tensor:
        """Of each lane of [L, C, R], its `rows` [L, ...]: [L, rows, R], until the next call."""
        count, size, length = values.shape
        places = rows.reshape(count, -1) + np.arange(0, count * size, size)[:, None]
        index = torch.as_tensor(places.ravel(), device=values.device)
        chosen = self._scratch("rows", len(index), length)
        torch.index_select(values.view(-1, length), 0, index, out=chosen)
        return chosen.view(count, -1, length)

    def for_each_centre(self, lanes: Lanes, values: Tensor) -> Tensor:
        """The solutions' [L, S, R] for their centres: [L, C, R], until the next call."""
        return self._select(values, self._solution_of[lanes.sequences, : lanes.size])

    def _mark_minima_(self, lanes: Lanes, costs: Tensor) -> Tensor:
        """Overwrite [L, C, R] with 1 at each solution's minima, and return those: [L, S, R]."""
        solutions, size = (
            self._solutions[lanes.sequences].max(),
            self._lengths[lanes.sequences].max(),
        )
        by_solution = costs
        if solutions * size != lanes.size:
            by_solution = self._select(costs, self._rows_of[lanes.sequences, :solutions, :size])
        least = lanes.masked_(by_solution.view(len(costs), solutions, size, -1).amin(2), -math.inf)
        torch.eq(costs, least if solutions == 1 else self.for_each_centre(lanes, least), out=costs)
        return least

    def assign_(self, lanes: Lanes, costs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Overwrite [L, C, R] with 1 at each solution's first minimum, and with 0 elsewhere.

        Returns that, its sums [L, C], and the minima [L, S, R], which are -inf for padding. It is
        several times as fast as `argmin`, which is not vectorised on a CPU.
        """
        least = self._mark_minima_(lanes, costs)
        sizes = costs.sum(2)
        if sizes.sum(dtype=torch.float64).item() > lanes.lengths @ self._solutions[lanes.sequences]:
            ranks = torch.arange(-lanes.size, 0, device=costs.device)[:, None]  # to break the ties
            self._mark_minima_(lanes, costs.mul_(ranks))
            sizes = costs.sum(2)
        return costs, sizes, least
