"""k-means for many problems, candidate counts and restarts in one call."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ascgpu.core.frames import Frames, FramesLike
from ascgpu.parallel import each, serial_ops
from ascgpu.solvers.kernels import looks_at, passes
from ascgpu.solvers.linear import argmax, squared_distances
from ascgpu.solvers.seeding import plus_plus, rough_moments, sample

SAMPLE_PER_CENTRE = 400  # frames on which restarts compete, before the best meets all frames
_ROUGH_PER_CENTRE = 128


@dataclass(frozen=True)
class Clustering:
    """S solutions for each of P problems. Solution s uses its first `counts[p, s]` centres."""

    counts: Tensor  # [P, S]
    centres: Tensor  # [P, S, K, D]
    sizes: Tensor  # [P, S, K] frames in each cluster
    squares: Tensor  # [P, S, K] sums of squared distances to the centre
    spreads: Tensor  # [P, S, K] sums of distances to the centre

    @property
    def inertia(self) -> Tensor:
        """[P, S]"""
        return self.squares.sum(2)


def nearest(points: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
    """Each of [N, D] points' nearest of [K, D] centres, and its squared distance: [N] and [N]."""
    shift = centres.mean(0)
    centres = centres - shift

    def some(part: Tensor) -> tuple[Tensor, Tensor]:
        distances = squared_distances(part.to(shift.device) - shift, centres)
        closest = argmax(-distances)
        return closest[:, 0], distances.gather(1, closest)[:, 0]

    closest, distances = map(torch.cat, zip(*each(some, points.split(8192)), strict=True))
    return closest, distances


def _in_use(counts: Tensor, size: int) -> Tensor:
    return torch.arange(size, device=counts.device) < counts[:, :, None]


def _refill(points: Tensor, shift: Tensor, centres: Tensor, empty: Tensor) -> bool:
    """Move one solution's empty centres, in place, to the points farthest from the others."""
    _, distances = nearest(points, centres[~empty] + shift)
    farthest = distances.topk(min(int(empty.sum()), len(distances)))
    # Below this, a distance is round-off: there are fewer distinct points than centres.
    apart = farthest.indices[farthest.values > 1e-5 * centres[~empty].square().sum(1).max()]
    centres[empty.nonzero()[: len(apart), 0]] = points[apart.to(points.device)].to(shift) - shift
    return len(apart) > 0


def _lloyd(
    frames: Frames,
    shift: Tensor,
    centres: Tensor,
    used: Tensor,
    iterations: int,
    enough: Tensor,
) -> Tensor:
    """Iterate each solution until moving its centres gains at most `enough` [P] a frame."""
    device, width = shift.device, frames.width
    active = used.any(2)
    threshold = (enough * torch.as_tensor(frames.lengths, device=device))[:, None]
    for iteration in range(iterations):
        live = used & active[:, :, None]
        totals = passes(device).kmeans_step(frames, shift, centres, live, False)
        sizes = totals[..., width : width + 1].float()
        moved = torch.where(sizes > 0, totals[..., :width].float() / sizes, centres)
        gain = ((moved - centres).square_().sum(3) * sizes[..., 0]).sum(2, dtype=torch.float64)
        empty = live & (sizes[..., 0] == 0)
        centres, moving = moved, gain > threshold
        active = moving | empty.any(2)
        if looks_at(iteration, device):
            for problem, solution in empty.any(2).nonzero().tolist():
                count = int(used[problem, solution].sum())
                at = problem, solution, slice(count)
                moving[at[:2]] |= _refill(frames[problem], shift[problem], centres[at], empty[at])
            active = moving
            if not active.any():
                break
    return centres


def _measure(frames: Frames, shift: Tensor, centres: Tensor, counts: Tensor) -> Clustering:
    used = _in_use(counts, centres.shape[2])
    totals = passes(shift.device).kmeans_step(frames, shift, centres, used, True)
    return Clustering(counts, centres + shift[:, None, None], *totals[..., -3:].unbind(3))


@serial_ops()
def kmeans(
    data: FramesLike,
    counts: int | Sequence[int] | np.ndarray,
    *,
    restarts: int = 5,
    iterations: int = 100,
    tolerance: float = 1e-4,
    seed: int = 0,
    start: Tensor | None = None,
    rough: bool = False,
    device: torch.device | None = None,
) -> Clustering:
    """Cluster each sequence of `data` into each of `counts`: a number, [S] or [P, S].

    Restarts compete on a sample, and the best is finished on all frames. A solution stops once a
    step gains less than `tolerance` of the total sum of squares. `start` [P, S, K, D] replaces the
    restarts. `rough` never leaves a small sample, which is enough to start a mixture.
    """
    frames = Frames.of(data)
    device = device or frames.values.device
    wanted = np.atleast_2d(np.asarray(counts))
    wanted = np.broadcast_to(wanted, (len(frames), wanted.shape[1])).copy()
    if wanted.min() < 1 or restarts < 1:
        raise ValueError(f"expected counts and restarts of at least 1, got {counts} and {restarts}")
    sizes, most = torch.as_tensor(wanted, device=device), wanted.max(1)
    used = _in_use(sizes, int(most.max()))
    shift, variance = rough_moments(frames, device)
    enough = tolerance * variance
    if start is not None:
        centres = start.to(shift) - shift[:, None, None]
    else:
        rows = most * _ROUGH_PER_CENTRE if rough else np.maximum(most, 10) * SAMPLE_PER_CENTRE
        if not rough:  # with many centres, a small sample would take most of the frames anyway
            rows = np.minimum(rows, np.maximum(frames.lengths // 4, 10 * SAMPLE_PER_CENTRE))
        some = sample(frames, np.minimum(frames.lengths, rows), seed, device)
        rivals = plus_plus(frames, shift, most, restarts, seed).repeat(1, wanted.shape[1], 1, 1)
        rivals = _lloyd(
            some, shift, rivals, used.repeat_interleave(restarts, 1), iterations, enough
        )
        if restarts == 1:
            centres = rivals
        else:
            inertia = _measure(some, shift, rivals, sizes.repeat_interleave(restarts, 1)).inertia
            best = inertia.unflatten(1, (-1, restarts)).argmin(2)[:, :, None, None, None]
            centres = rivals.unflatten(1, (-1, restarts)).take_along_dim(best, 2)[:, :, 0]
        if rough:
            return _measure(some, shift, centres, sizes)
    return _measure(frames, shift, _lloyd(frames, shift, centres, used, iterations, enough), sizes)
