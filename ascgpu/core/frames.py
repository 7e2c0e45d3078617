"""A ragged batch of sequences, without padding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

_WIDE_ROW, _LONG_SEQUENCE = 64, 2048  # bytes; long runs of narrow rows are best copied whole


def places_within(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For `counts[i]` items of each owner i, in order: each item's owner, and its place there."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - np.repeat(counts.cumsum() - counts, counts)


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """A host array on the device. The host does not wait for the work that is queued there."""
    return torch.from_numpy(array).to(device, non_blocking=True)


def download(tensors: Sequence[Tensor]) -> list[np.ndarray]:
    """Contiguous tensors as arrays, with one wait for all that are on a GPU."""
    on_gpu = [tensor.view(-1).view(torch.uint8) for tensor in tensors if not tensor.is_cpu]
    parts = iter(torch.cat(on_gpu).cpu().split([*map(len, on_gpu)]) if on_gpu else ())
    return [
        (t if t.is_cpu else next(parts).clone().view(t.dtype).view(t.shape)).numpy()
        for t in tensors
    ]


def repeated(values: np.ndarray, counts: np.ndarray, device: torch.device) -> Tensor:
    """`np.repeat`, made on the device, so that only its arguments are uploaded."""
    if device.type == "cpu":
        return torch.from_numpy(np.repeat(values, counts, 0))
    times, total = upload(counts, device), int(counts.sum())
    return upload(values, device).repeat_interleave(times, 0, output_size=total)


@dataclass(frozen=True, eq=False)
class Frames:
    """N sequences (clips, or a solver's problems), each a range of rows of `values`.

    Ranges may overlap or leave gaps, so selecting sequences copies no frames.
    """

    values: Tensor  # [rows, D]; float32, unless these are a recording's bytes
    starts: np.ndarray  # [N]
    lengths: np.ndarray  # [N]

    @staticmethod
    def packed(values: Tensor, lengths: Sequence[int] | np.ndarray) -> Frames:
        """Sequences that lie end to end."""
        sizes = np.asarray(lengths, np.int64)
        return Frames(values, sizes.cumsum() - sizes, sizes)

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
        owners, places = places_within(-(-self.lengths // rows))
        offsets = places * rows
        lengths = np.minimum(rows, self.lengths[owners] - offsets)
        return owners, Frames(self.values, self.starts[owners] + offsets, lengths)

    def batches(self, rows: int) -> list[Frames]:
        """All frames in order, regrouped into batches of about `rows`; of far more on a GPU."""
        rows *= 1 if self.values.is_cpu else 256
        _, pieces = self.chunks(rows)
        edges = np.flatnonzero(np.diff(pieces.lengths.cumsum() // rows)) + 1
        return [pieces.select(some) for some in np.split(np.arange(len(pieces)), edges)]

    def in_groups(self, rows: int, most: int | None = None) -> list[Frames]:
        """Whole sequences in order, about `rows` or `most` of them a group; far more on a GPU."""
        weights = np.maximum(self.lengths, rows // most) if most else self.lengths
        numbers = (weights.cumsum() - weights) // (rows if self.values.is_cpu else 16 * rows)
        edges = np.flatnonzero(np.diff(numbers)) + 1
        return [self.select(some) for some in np.split(np.arange(len(self)), edges)]

    def take(self, rows: np.ndarray | Tensor) -> Tensor:
        """These rows of `values`: [*rows.shape, D]."""
        index = rows if isinstance(rows, Tensor) else upload(rows, self.values.device)
        return self.values.index_select(0, index.reshape(-1)).view(*rows.shape, self.width)

    def rows(self) -> Tensor:
        """The row of `values` of each frame, sequence after sequence."""
        shifts, device = self.starts - (self.lengths.cumsum() - self.lengths), self.values.device
        rows = torch.arange(int(self.lengths.sum()), device=device)
        return rows.add_(repeated(shifts, self.lengths, device)) if shifts.any() else rows

    def spread(self, values: Tensor) -> Tensor:
        """A row for each sequence [N, V], repeated for each of its frames: [sum of lengths, V]."""
        return values.index_select(0, repeated(np.arange(len(self)), self.lengths, values.device))

    def dense(self, size: int, filling: float | None = None) -> Tensor:
        """[N, size, D]: the first frames. A shorter sequence repeats its last, or is filled."""
        device = self.values.device
        starts, lengths = self._ranges[..., None]
        times = torch.arange(size, device=device)
        if self.lengths.min() >= size:
            return self.take(starts + times)
        dense = self.take(starts + times.minimum(lengths - 1))
        return (
            dense if filling is None else dense.masked_fill_((times >= lengths)[..., None], filling)
        )

    @cached_property
    def _ranges(self) -> Tensor:
        """[2, N]: the starts and the lengths, uploaded once."""
        return upload(np.stack([self.starts, self.lengths]), self.values.device)

    def crops(self, chosen: Tensor, firsts: Tensor, size: int) -> tuple[Tensor, Tensor]:
        """Of the sequences `chosen` [B], `size` frames from `firsts` [B] on: [B, size, D].

        A sequence that ends too soon starts again. The mask [B, size] is false for its repeats.
        """
        starts, lengths = self._ranges.index_select(1, chosen)[..., None]
        times = torch.arange(size, device=self.values.device)
        return self.take(starts + (firsts[:, None] + times) % lengths), times < lengths

    def random_crops(self, chosen: Tensor, size: int) -> tuple[Tensor, Tensor]:
        """`crops` at random places, drawn on the device. A short sequence may start anywhere."""
        lengths = self._ranges[1].index_select(0, chosen)
        choices = torch.where(lengths < size, lengths, lengths - (size - 1))
        firsts = torch.randint(1 << 62, chosen.shape, device=self.values.device) % choices
        return self.crops(chosen, firsts, size)

    def gather(self) -> Tensor:
        """A copy of all sequences, end to end: [sum of lengths, D]."""
        row_bytes = self.width * self.values.element_size()
        if row_bytes >= _WIDE_ROW or self.lengths.sum() * row_bytes <= _LONG_SEQUENCE * len(self):
            return self.take(self.rows())
        edges = np.stack([self.starts, self.starts + self.lengths], 1).ravel()
        return torch.cat(self.values.tensor_split(edges.tolist())[1::2])

    def contiguous(self) -> Frames:
        """The sequences end to end, with no other rows. They are copied only if they must be."""
        starts, ends = self.starts, self.starts + self.lengths
        if len(starts) and (starts[1:] == ends[:-1]).all():
            first, stop = int(starts[0]), int(ends[-1])
            if stop - first == len(self.values):
                return self
            return Frames(self.values[first:stop], starts - first, self.lengths)
        return Frames.packed(self.gather(), self.lengths)

    def with_values(self, values: Tensor) -> Frames:
        """The same ranges, of other rows."""
        return Frames(values, self.starts, self.lengths)

    def means(self) -> Tensor:
        """[N, D]. Each sequence is added up in order, whatever lies beside it."""
        device = self.values.device
        offsets = upload(self.lengths.cumsum() - self.lengths, device)
        return embedding_bag(self.rows(), self.values, offsets, mode="mean")

    def centred(self, means: Tensor | None = None) -> Frames:
        """A contiguous copy, with each sequence's mean taken away."""
        means = self.spread(self.means() if means is None else means)
        return Frames.packed(torch.sub(self.contiguous().values, means, out=means), self.lengths)

    def neighbours(self, steps: Sequence[int]) -> Tensor:
        """For each frame, the rows that lie `steps` away, held within its sequence: [rows, S]."""
        offsets, reach = np.array(steps, np.int32), max(map(abs, steps))
        rows, device = self.rows().int(), self.values.device
        shifted = (upload(offsets, device)[:, None] + rows).T.contiguous()
        # Only the frames near either end of a sequence can leave it.
        lasts, inward = self.lengths[:, None] - 1, np.arange(reach)
        near = np.concatenate([np.minimum(inward, lasts), np.maximum(lasts - inward, 0)], 1)
        held = self.starts[:, None, None] + (near[..., None] + offsets).clip(0, lasts[..., None])
        places = (self.lengths.cumsum()[:, None] - 1 - lasts + near).ravel()
        held = held.reshape(len(places), len(steps)).astype(np.int32)
        return shifted.index_copy_(0, upload(places, device), upload(held, device))

    def padded(self, filling: float) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Sequences of like length, a group at a time: their indices, and [group, longest, D]."""
        octaves = np.log2(self.lengths).astype(int)
        for octave in np.unique(octaves):
            members = np.flatnonzero(octaves == octave)
            yield members, self.select(members).dense(self.lengths[members].max(), filling)

    @staticmethod
    def joined(parts: Sequence[Frames]) -> Frames:
        """The sequences of all parts, in turn."""
        if len(parts) == 1:
            return parts[0]
        values = torch.cat([part.contiguous().values for part in parts])
        return Frames.packed(values, np.concatenate([part.lengths for part in parts]))

    @staticmethod
    def merged(parts: Sequence[tuple[np.ndarray, Frames]]) -> Frames:
        """The sequences of all parts, ordered by the places that each part gives for its own."""
        places, frames = zip(*parts, strict=True)
        return Frames.joined(frames).select(np.concatenate(places).argsort())


FramesLike = Frames | Tensor | Sequence[Tensor]
