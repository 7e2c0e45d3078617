"""k-means for many problems, candidate counts and restarts in one call.

Every problem's samples and k-means++ starts use the same random numbers, so its place in a batch
does not matter.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ascgpu.core.frames import Frames, FramesLike, upload
from ascgpu.runtime import memory
from ascgpu.runtime.modes import in_default_modes
from ascgpu.solvers.densities import FLOAT32_REACH
from ascgpu.solvers.kernels import checks_convergence, passes
from ascgpu.solvers.kernels.lanes import TALLEST
from ascgpu.solvers.linear import batched_inner, inner

SAMPLE_PER_CENTRE = 400  # frames on which restarts compete, before the best meets all frames
_ROUGH_PER_CENTRE = 128
# Multiples of the tolerance: at which restarts are compared, and at which a solution that has
# converged on a large sample leaves all frames. Together they cost about 0.04% in inertia.
_RESTART_SLACK, _FINISH_SLACK = 10, 5
_NEAREST_VALUES = {"cpu": 1 << 21, "cuda": 1 << 26}  # held at once
_SEEDED_VALUES = {"cpu": 1 << 21, "cuda": 1 << 27}
_TRIALS = 4  # candidates for each new centre; the one that lowers the inertia most is kept


@dataclass(frozen=True)
class Clustering:
    """S solutions for each of P problems. Solution s uses its first `counts[p, s]` centres."""

    counts: Tensor  # [P, S]
    centres: Tensor  # [P, S, K, D]
    sizes: Tensor  # [P, S, K] frames in each cluster
    squares: Tensor  # [P, S, K] sums of squared distances to the centre
    spreads: Tensor  # [P, S, K] sums of distances to the centre
    steps: Tensor  # [P, S] iterations that the solution took on all frames

    @property
    def inertia(self) -> Tensor:
        """[P, S]"""
        return self.squares.sum(2)


@in_default_modes
def nearest(points: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
    """Each of [N, D] points' nearest of [K, D] centres, and its squared distance: [N] and [N].

    It computes in the centres' precision.
    """
    shift = centres.mean(0)
    centres = centres - shift
    doubled, norms = centres * -2, centres.square().sum(1, keepdim=True)
    ranks = torch.arange(-len(centres), 0, device=centres.device, dtype=centres.dtype)[:, None]
    closest, distances = [], []
    for some in points.split(max(1, _NEAREST_VALUES[shift.device.type] // sum(centres.shape))):
        centred = some.to(shift.device) - shift
        costs = inner(doubled, centred).add_(norms)  # [K, rows] of distance² - |x|²
        least = costs.amin(0)
        closest.append(torch.eq(costs, least, out=costs).mul_(ranks).amin(0))  # as a fast argmin
        distances.append(least.add_(centred.square_().sum(1)))
    return torch.cat(closest).long() + len(centres), torch.cat(distances).clamp_(min=0)


def whole_lanes(sizes: np.ndarray) -> np.ndarray:
    """The nearest sample sizes that the passes can read in place, where they fill a lane."""
    return np.where(sizes < TALLEST, sizes, (sizes + TALLEST // 2) // TALLEST * TALLEST)


def sample(
    frames: Frames, sizes: np.ndarray, seed: int | Sequence[int], device: torch.device
) -> Frames:
    """`sizes[p]` frames of each sequence, one at random from each of as many equal stretches."""
    home, total = frames.values.device, int(sizes.sum())
    places = np.arange(sizes.max()) + np.random.default_rng(seed).random(sizes.max())
    counts, firsts, starts = upload(np.stack([sizes, sizes.cumsum() - sizes, frames.starts]), home)
    owners = torch.repeat_interleave(counts, output_size=total)
    within = torch.arange(total, device=home).sub_(firsts.index_select(0, owners))
    stretches = upload(frames.lengths / sizes, home).index_select(0, owners)
    offsets = upload(places, home).index_select(0, within).mul_(stretches).long()
    rows = offsets.add_(starts.index_select(0, owners))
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
def _draw_starts(points: Tensor, draws: Tensor) -> Tensor:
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


def _plus_plus(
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
            most, which = counts[group].max(), upload(group, device)
            points = sample(frames.select(group), sizes[group], seed, device).values.to(device)
            points = points.view(len(group), -1, frames.width) - shift[which, None]
            starts[which, :, :most] = _draw_starts(points, upload(draws[:most], device).to(shift))
    return starts


def _refill(points: Tensor, shift: Tensor, centres: Tensor, empty: np.ndarray) -> Tensor:
    """Move one solution's empty centres, in place, to the points farthest from the others.

    Returns whether any has moved, as a tensor, so that the host need not wait.
    """
    if empty.all():
        raise ValueError("expected finite frames, got some that are nearest to no centre")
    filled = centres[upload(np.flatnonzero(~empty), centres.device)]
    vacant = upload(np.flatnonzero(empty)[: len(points)], centres.device)
    _, distances = nearest(points, filled + shift)
    farthest = distances.topk(len(vacant))
    # Below this, a distance is round-off: there are fewer distinct points than centres.
    noise = 100 * torch.finfo(centres.dtype).eps * filled.square().sum(1).max()
    apart = farthest.values > noise
    candidates = points[farthest.indices.to(points.device)].to(shift) - shift
    centres[vacant] = candidates.where(apart[:, None], centres[vacant])
    return apart.any()


@dataclass(frozen=True)
class _Lloyd:
    """Lloyd's algorithm for S solutions of P problems. Centres are relative to the shift."""

    frames: Frames
    shift: Tensor  # [P, D], in the precision to compute in
    counts: np.ndarray  # [P, S]

    def _used(self, centres: Tensor) -> Tensor:
        return upload(np.arange(centres.shape[2]) < self.counts[:, :, None], centres.device)

    def _assign(self, centres: Tensor, live: Tensor, measure: bool) -> Tensor:
        steps = passes(self.shift.device, self.shift.dtype)
        return steps.kmeans_step(self.frames, self.shift, centres, live, measure)

    def update(self, centres: Tensor, live: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Move the `live` centres [P, S, K, D] to their clusters' means.

        Also returns the inertia that this gains [P, S], and which clusters are empty [P, S, K].
        """
        totals = self._assign(centres, live, measure=False).to(centres.dtype)
        sums, sizes = totals[..., :-1], totals[..., -1]
        moves = (sums - sizes[..., None] * centres).div_(sizes.clamp(min=1)[..., None])
        gain = (moves.square().sum(3) * sizes).sum(2, dtype=torch.float64)
        return moves.add_(centres), gain, live & (sizes == 0)

    def _goes_on(self, centres: Tensor, moving: Tensor, empty: Tensor) -> bool:
        """Refill the `empty` clusters, mark their solutions as `moving`, and say if any moves."""
        flags = torch.cat([empty, moving[:, :, None]], 2).cpu().numpy()  # one wait for both
        incomplete = np.argwhere(flags[:, :, :-1].any(2)).tolist()
        for problem, solution in incomplete:
            at = problem, solution, slice(int(self.counts[problem, solution]))
            points, shift = self.frames[problem], self.shift[problem]
            moving[problem, solution] |= _refill(points, shift, centres[at], flags[at])
        return bool(flags[:, :, -1].any() or (incomplete and moving.any()))

    @torch.inference_mode()  # it spares each of many small calls some bookkeeping
    def iterate(self, centres: Tensor, iterations: int, enough: Tensor) -> tuple[Tensor, Tensor]:
        """Update each solution until it gains at most `enough` [P] a frame; also count [P, S]."""
        device, used = centres.device, self._used(centres)
        threshold = (enough * upload(self.frames.lengths, device))[:, None]
        active = used.any(2)
        steps = torch.zeros_like(active, dtype=torch.int64)
        for iteration in range(iterations):
            centres, gain, empty = self.update(centres, used & active[:, :, None])
            steps += active
            moving = gain > threshold
            if checks_convergence(iteration, device):
                active = moving
                if not self._goes_on(centres, active, empty):
                    break
            else:
                active = moving | empty.any(2)
        return centres, steps

    def measure(self, centres: Tensor, steps: Tensor) -> Clustering:
        squares, spreads, sizes = self._assign(centres, self._used(centres), measure=True).unbind(3)
        centres = centres + self.shift[:, None, None]
        counts = upload(self.counts, centres.device)
        return Clustering(counts, centres, sizes, squares, spreads, steps.clone())


def _sample_sizes(lengths: np.ndarray, most: np.ndarray, rough: bool) -> np.ndarray:
    """Frames [P] on which restarts with up to `most` [P] centres run."""
    if rough:
        return np.minimum(lengths, most * _ROUGH_PER_CENTRE)
    least = 10 * SAMPLE_PER_CENTRE
    # With many centres, a sample in proportion would take most of the frames.
    sizes = np.maximum(least, np.minimum(most * SAMPLE_PER_CENTRE, lengths // 4))
    return np.minimum(lengths, whole_lanes(sizes))


def _best_restart(lloyd: _Lloyd, starts: Tensor, iterations: int, enough: Tensor) -> Tensor:
    """Run every solution from each of `starts` [P, R, K, D], and keep the lowest inertia."""
    restarts, solutions = starts.shape[1], lloyd.counts.shape[1]
    rivals = replace(lloyd, counts=lloyd.counts.repeat(restarts, 1))
    centres, steps = rivals.iterate(starts.repeat(1, solutions, 1, 1), iterations, enough)
    if restarts == 1:
        return centres
    best = rivals.measure(centres, steps).inertia.unflatten(1, (-1, restarts)).argmin(2)
    by_restart = centres.unflatten(1, (-1, restarts))
    return by_restart.take_along_dim(best[:, :, None, None, None], 2)[:, :, 0]


def _search(
    lloyd: _Lloyd, restarts: int, iterations: int, enough: Tensor, seed: int, rough: bool
) -> Clustering:
    """The schedule: restarts on a small sample, the best on a larger one, and then all frames."""
    frames, device = lloyd.frames, lloyd.shift.device
    most = lloyd.counts.max(1)
    starts = _plus_plus(frames, lloyd.shift, most, restarts, seed)
    small = _sample_sizes(frames.lengths, most, rough)
    on_sample = replace(lloyd, frames=sample(frames, small, seed, device))
    if rough and restarts == 1:
        centres = starts.repeat(1, lloyd.counts.shape[1], 1, 1)
    else:
        centres = _best_restart(on_sample, starts, iterations, _RESTART_SLACK * enough)
    if rough:
        return on_sample.measure(*on_sample.iterate(centres, iterations, enough))

    large = np.clip(whole_lanes(frames.lengths // 8), small, 8 * small)
    if (large > small).any():
        on_sample = replace(lloyd, frames=sample(frames, large, seed, device))
    centres, _ = on_sample.iterate(centres, iterations, enough)
    slack = upload(np.where(large >= 2 * small, _FINISH_SLACK, 1), device)
    return lloyd.measure(*lloyd.iterate(centres, iterations, slack * enough))


@in_default_modes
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

    A problem whose clusters come out too tight for float32 is solved again in float64.
    """
    frames = Frames.of(data)
    device = device or frames.values.device
    wanted = np.atleast_2d(np.asarray(counts))
    wanted = np.broadcast_to(wanted, (len(frames), wanted.shape[1])).copy()
    if wanted.min() < 1 or restarts < 1:
        raise ValueError(f"expected counts and restarts of at least 1, got {counts} and {restarts}")
    shifts, variances = rough_moments(frames, device)

    def solve(which: np.ndarray, dtype: torch.dtype) -> Clustering:
        index = upload(which, device)
        shift, enough = shifts[index].to(dtype), tolerance * variances[index]
        lloyd = _Lloyd(frames.select(which), shift, wanted[which])
        if start is None:
            return _search(lloyd, restarts, iterations, enough, seed, rough)
        centres = start[which].to(shift) - shift[:, None, None]
        return lloyd.measure(*lloyd.iterate(centres, iterations, enough))

    clustering = solve(np.arange(len(frames)), torch.float32)
    mean_squares = clustering.inertia.amin(1) / clustering.sizes[:, 0].sum(1)
    again = np.flatnonzero((variances > FLOAT32_REACH * mean_squares).cpu().numpy())
    if len(again):
        precise = solve(again, torch.float64)
        clustering.steps[again] = precise.steps
        for name in "centres", "sizes", "squares", "spreads":
            target, values = getattr(clustering, name), getattr(precise, name)
            target[again, :, : values.shape[2]] = values.to(target.dtype)
    return clustering
