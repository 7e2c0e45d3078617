"""Samples of each problem's frames, and k-means++ starts drawn from them.

Every problem uses the same random numbers, so its place in a batch does not matter.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ascgpu.core.frames import Frames
from ascgpu.runtime import memory
from ascgpu.solvers.kernels.lanes import TALLEST
from ascgpu.solvers.linear import batched_inner

_TRIALS = 4  # candidates for each new centre; the one that lowers the inertia most is kept
_SEEDED_VALUES = {"cpu": 1 << 21, "cuda": 1 << 27}  # held at once


def whole_lanes(sizes: np.ndarray) -> np.ndarray:
    """The nearest sample sizes that the passes can read in place, where they fill a lane."""
    return np.where(sizes < TALLEST, sizes, (sizes + TALLEST // 2) // TALLEST * TALLEST)


def sample(
    frames: Frames, sizes: np.ndarray, seed: int | Sequence[int], device: torch.device
) -> Frames:
    """`sizes[p]` frames of each sequence, one at random from each of as many equal stretches."""
    places = np.arange(sizes.max()) + np.random.default_rng(seed).random(sizes.max())
    rows = np.concatenate(
        [
            start + (places[:size] * (length / size)).astype(np.int64)
            for start, length, size in zip(frames.starts, frames.lengths, sizes, strict=True)
        ]
    )
    return Frames.packed(memory.take(frames.values, rows, device), sizes)


def rough_moments(frames: Frames, device: torch.device) -> tuple[Tensor, Tensor]:
    """A point [P, D] near each sequence's mean, and about the mean squared distance [P] to it.

    Squares about that point do not cancel in float32.
    """
    if not frames.lengths.all():
        raise ValueError("expected at least one frame in every problem, got an empty one")
    some = sample(frames, np.full(len(frames), 256), 0, device).values.to(device)
    some = some.view(len(frames), 256, -1)
    centre = some.mean(1, dtype=torch.float64).float()
    return centre, (some - centre[:, None]).double().square().sum(2).mean(1)


@torch.inference_mode()
def _plus_plus(points: Tensor, draws: Tensor) -> Tensor:
    """Centred points [P, M, D] and uniform draws [K, R, trials] give starts [P, R, K, D]."""
    problems, count, width = points.shape
    restarts = draws.shape[1]
    norms = points.square().sum(2)[:, None]
    nearest = points.new_full((problems, restarts, 1, count), torch.inf)
    picks = (draws[0, :, :1] * count).long().expand(problems, restarts, _TRIALS)
    firsts = torch.arange(problems, device=points.device)[:, None, None] * count
    starts = []
    for step, draw in enumerate(draws):
        if step:
            mass = nearest[:, :, 0].cumsum(2)
            picks = torch.searchsorted(mass, draw * mass[:, :, -1:])
        rows = (picks.clamp(max=count - 1) + firsts).flatten()
        candidates = points.flatten(0, 1).index_select(0, rows).view(problems, -1, width)
        distances = batched_inner(candidates * -2, points).add_(norms)
        distances = distances.add_(candidates.square().sum(2, keepdim=True)).clamp_(min=0)
        distances = torch.minimum(distances.view(problems, restarts, _TRIALS, count), nearest)
        best = distances.sum(3).argmin(2)[:, :, None, None]
        nearest = distances.gather(2, best.expand(-1, -1, 1, count))
        candidates = candidates.view(problems, restarts, _TRIALS, width)
        starts.append(candidates.gather(2, best.expand(-1, -1, 1, width)))
    return torch.cat(starts, 2)


def plus_plus(
    frames: Frames, shift: Tensor, counts: np.ndarray, restarts: int, seed: int
) -> Tensor:
    """Starts [P, restarts, K, D] relative to `shift`. The first k of K are a start for k."""
    device = shift.device
    draws = np.random.default_rng(seed).random((counts.max(), restarts, _TRIALS), np.float32)
    sizes = np.minimum(np.maximum(2048, 16 * counts), 1 << np.log2(4 * frames.lengths).astype(int))
    starts = shift.new_zeros(len(frames), restarts, int(counts.max()), frames.width)
    for size in np.unique(sizes):
        members = np.flatnonzero(sizes == size)
        values = size * (frames.width + 2 * restarts * _TRIALS)
        step = max(1, _SEEDED_VALUES[device.type] // values)
        for group in np.split(members, range(step, len(members), step)):
            most, which = counts[group].max(), torch.as_tensor(group, device=device)
            points = sample(frames.select(group), sizes[group], seed, device).values.to(device)
            points = points.view(len(group), -1, frames.width) - shift[which, None]
            starts[which, :, :most] = _plus_plus(points, torch.from_numpy(draws[:most]).to(shift))
    return starts
