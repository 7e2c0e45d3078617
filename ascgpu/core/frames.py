"""A ragged batch of sequences, without padding."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Frames:
    """N sequences (clips, or a solver's problems), each a range of rows of `values`.

    Ranges may overlap or leave gaps, so selecting sequences copies no frames.
    """

    values: Tensor  # [rows, D] float32
    starts: np.ndarray  # [N]
    lengths: np.ndarray  # [N]

    @staticmethod
    def packed(values: Tensor, lengths: Sequence[int] | np.ndarray) -> Frames:
        """Sequences that lie end to end."""
        ends = np.fromiter(accumulate(lengths), np.int64)
        sizes = np.asarray(lengths, np.int64)
        return Frames(values, ends - sizes, sizes)

    @staticmethod
    def of(data: FramesLike) -> Frames:
        """Accept one [frames, D] tensor, a list of them, or Frames."""
        if isinstance(data, Frames):
            return data
        parts = [data] if isinstance(data, Tensor) else list(data)
        if not parts or any(part.ndim != 2 for part in parts):
            raise ValueError(f"expected [frames, values] tensors, got {[p.shape for p in parts]}")
        values = parts[0] if len(parts) == 1 else torch.cat(parts)
        return Frames.packed(values.detach().float().contiguous(), [len(part) for part in parts])

    @property
    def width(self) -> int:
        return self.values.shape[1]

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: int) -> Tensor:
        start = int(self.starts[index])
        return self.values[start : start + int(self.lengths[index])]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def select(self, indices: np.ndarray) -> Frames:
        return Frames(self.values, self.starts[indices], self.lengths[indices])

    def chunks(self, rows: int) -> tuple[np.ndarray, Frames]:
        """Cut every sequence into pieces of at most `rows`: each piece's owner, and the pieces."""
        counts = -(-self.lengths // rows)
        owners = np.repeat(np.arange(len(self)), counts)
        offsets = (np.arange(len(owners)) - (counts.cumsum() - counts)[owners]) * rows
        lengths = np.minimum(rows, self.lengths[owners] - offsets)
        return owners, Frames(self.values, self.starts[owners] + offsets, lengths)

    def batches(self, rows: int) -> list[Frames]:
        """All frames in order, regrouped into batches of about `rows`; of far more on a GPU."""
        rows *= 1 if self.values.is_cpu else 256
        _, pieces = self.chunks(rows)
        edges = np.flatnonzero(np.diff(pieces.lengths.cumsum() // rows)) + 1
        return [pieces.select(some) for some in np.split(np.arange(len(pieces)), edges)]

    def gather(self) -> Tensor:
        """A copy of all sequences, end to end: [sum of lengths, D]."""
        shifts = self.starts - (self.lengths.cumsum() - self.lengths)
        rows = np.arange(self.lengths.sum()) + np.repeat(shifts, self.lengths)
        return self.values.index_select(0, torch.as_tensor(rows, device=self.values.device))


FramesLike = Frames | Tensor | Sequence[Tensor]
