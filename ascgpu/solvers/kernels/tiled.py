"""The passes over frames in torch, on batches of lanes that stay in the CPU's cache.

Frames may live on the host while the parameters are on a GPU. A pass computes in its parameters'
precision, and adds a sequence's lanes up in float64.
"""

import math

import numpy as np
import torch
from torch import Tensor

from ascgpu.core.frames import Frames
from ascgpu.solvers.densities import LN2, STARVED, EmState, linear_form
from ascgpu.solvers.kernels.lanes import TALLEST, Lanes, Scratch, in_lanes
from ascgpu.solvers.linear import batched_inner, exp2_

_KMEANS_ROWS = TALLEST // 2  # restarts run on small samples, which should still fill the cores
_SCORED_TOGETHER = 256  # components


def _with_squares(lanes: Lanes, shift: Tensor, scratch: Scratch) -> Tensor:
    """[z, z²] for z = x - shift: [L, R, 2D]."""
    count, rows, width = lanes.frames.shape
    expanded = scratch("expanded", count, rows, 2 * width)
    centred = torch.sub(lanes.frames, shift, out=expanded[..., :width])
    torch.mul(centred, centred, out=expanded[..., width:])
    return expanded


def _affine(slopes: Tensor, offsets: Tensor, points: Tensor, scratch: Scratch) -> Tensor:
    """[L, K, D] slopes and [L, K, 1] offsets at [L, R, D] points: [L, K, R]."""
    out = scratch("affine", *slopes.shape[:2], points.shape[1])
    return batched_inner(slopes, points, out).add_(offsets)


def _exponentiate_(logs: Tensor) -> tuple[Tensor, Tensor]:
    """Turn log2 densities [L, K, R] into densities relative to the largest of their K.

    Returns their sums, and log2 of the sums of the true densities: [L, 1, R] each.
    """
    largest = logs.amax(1, keepdim=True)
    sums = exp2_(logs.sub_(largest)).sum(1, keepdim=True)
    return sums, largest.add_(sums.log2())


def gmm_statistics(
    frames: Frames,
    shift: Tensor,
    linear: Tensor,
    bias: Tensor,
    counts: np.ndarray,
    active: Tensor,
    dtype: torch.dtype = torch.float64,
) -> Tensor:
    """The E-step of P mixtures, each on its own sequence, or of one mixture on them all.

    shift [P or 1, D], linear [P or 1, K, 2D] and bias [P or 1, K] are a `linear_form`. `counts` [P]
    are the components in use; `active` [P] are the problems to compute. Returns [P, K, 2D + 2] of
    `dtype`: for each component Σ r·[z, z²] and Σ r, then a last column that adds up to the
    sequence's log2-likelihood.
    """
    columns = linear.shape[2]
    totals = linear.new_zeros(len(frames), bias.shape[1], columns + 2, dtype=dtype)
    sizes, shift, bias = counts * active.cpu().numpy(), shift[:, None], bias[:, :, None]
    scratch = Scratch(linear.dtype, linear.device)
    for lanes in in_lanes(frames, sizes, TALLEST, lambda size: columns + size, linear.device):
        used = slice(None), slice(lanes.size)
        expanded = _with_squares(lanes, lanes.pick(shift), scratch)
        shares = _affine(lanes.pick(linear)[used], lanes.pick(bias)[used], expanded, scratch)
        norms, likelihoods = _exponentiate_(shares)
        shares.mul_(lanes.masked_(norms.reciprocal_(), 0))  # responsibilities [L, K, R]
        mass = shares.sum(2, keepdim=True)
        likelihood = torch.zeros_like(mass)
        likelihood[:, 0] = lanes.masked_(likelihoods, 0).sum(2)
        sums = torch.cat([batched_inner(shares, expanded.mT), mass, likelihood], 2)
        lanes.add_to(totals[used], sums)
    return totals


def gmm_m_step(
    totals: Tensor, state: EmState, lengths: Tensor, regularisation: float, tolerance: float
) -> EmState:
    """The active problems' next state, from `gmm_statistics` of `lengths` [P] frames."""
    mass = totals[..., -2]
    means, squares = (totals[..., :-2] / mass.clamp(min=STARVED)[..., None]).chunk(2, 2)
    variances = (squares - means.square()).clamp_(min=0).add_(regularisation)
    weights = mass * (mass > STARVED) / lengths[:, None]
    likelihood = (totals[:, 0, -1] * LN2 / lengths).where(state.active, torch.nan)
    converged = (likelihood - state.likelihood).abs() < tolerance

    weights = weights.where(state.active[:, None], state.weights)
    means = means.where(state.active[:, None, None], state.means)
    variances = variances.where(state.active[:, None, None], state.variances)
    form = linear_form(weights, means, variances, state.linear.dtype)
    return EmState(weights, means, variances, *form, likelihood, state.active & ~converged)


def gmm_scores(frames: Frames, shift: Tensor, linear: Tensor, bias: Tensor) -> Tensor:
    """Each of N sequences' log2-likelihood under each of G mixtures: [N, G] float64.

    shift [D], linear [G, K, 2D] and bias [G, K] are a `linear_form`.
    """
    mixtures, size, columns = linear.shape
    step = min(mixtures, max(1, _SCORED_TOGETHER // size))
    blocks = [
        (slopes.reshape(1, -1, columns), offsets.reshape(1, -1, 1))
        for slopes, offsets in zip(linear.split(step), bias.split(step), strict=True)
    ]
    totals = linear.new_zeros(len(frames), mixtures, dtype=torch.float64)
    every, scratch = np.ones(len(frames), np.int64), Scratch(linear.dtype, linear.device)
    for lanes in in_lanes(frames, every, TALLEST, lambda _: columns + step * size, linear.device):
        expanded = _with_squares(lanes, shift, scratch)
        count, rows, _ = expanded.shape
        by_block = []
        for slopes, offsets in blocks:
            logs = _affine(lanes.pick(slopes), offsets, expanded, scratch).view(-1, size, rows)
            by_block.append(lanes.masked_(_exponentiate_(logs)[1].view(count, -1, rows), 0).sum(2))
        lanes.add_to(totals, torch.cat(by_block, 1))
    return totals


class _Packing:
    """Each problem's live centres as consecutive rows, so that no product is spent on the others.

    It finds each solution's rows again, by tables on the host.
    """

    def __init__(self, live: np.ndarray, scratch: Scratch) -> None:
        self.scratch = scratch
        problems, _, size = live.shape
        flat, per_solution = live.reshape(problems, -1), live.sum(2)
        self.counts = flat.sum(1)  # [P] live centres
        self.solutions = (per_solution > 0).sum(1)  # [P] live solutions
        self.largest = per_solution.max(1)  # [P] live centres of the largest solution
        # [P, C]: each row's place among the S·K centres, and its place among the live solutions
        self.slots = np.argsort(~flat, axis=1, kind="stable")[:, : self.counts.max()]
        each_problem = np.arange(problems)[:, None]
        self.solution_of = ((per_solution > 0).cumsum(1) - 1)[each_problem, self.slots // size]
        # [P, S, K]: each live solution's rows. A repeated row changes no minimum.
        lengths = per_solution[each_problem, np.argsort(per_solution == 0, axis=1, kind="stable")]
        last = lengths.cumsum(1)[..., None] - 1
        self.rows_of = np.minimum(last + 1 - lengths[..., None] + np.arange(size), last)

    def minima(self, lanes: Lanes, costs: Tensor) -> Tensor:
        """Each solution's least of [L, C, R]: [L, S, R], with -inf for padding."""
        solutions = self.solutions[lanes.sequences]
        most, size = solutions.max(), self.largest[lanes.sequences].max()
        if solutions.min() * size != lanes.size or most * size != lanes.size:
            costs = self._rows(costs, self.rows_of[lanes.sequences, :most, :size])
        least = costs.view(len(costs), most, size, -1).amin(2)
        return lanes.masked_(least, -math.inf)

    def for_each_centre(self, lanes: Lanes, values: Tensor) -> Tensor:
        """A passing copy of the solutions' [L, S, R] for their centres: [L, C, R]."""
        return self._rows(values, self.solution_of[lanes.sequences, : lanes.size])

    def _rows(self, values: Tensor, rows: np.ndarray) -> Tensor:
        """Of each lane of [L, C, R], its own `rows` [L, ...]: [L, rows, R]."""
        count, size, length = values.shape
        places = rows.reshape(count, -1) + np.arange(0, count * size, size)[:, None]
        index = torch.as_tensor(places.ravel(), device=values.device)
        chosen = self.scratch("rows", len(index), length)
        torch.index_select(values.view(-1, length), 0, index, out=chosen)
        return chosen.view(count, -1, length)


def _assign_(lanes: Lanes, packing: _Packing, costs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Overwrite [L, C, R] with 1 at each solution's first minimum, and with 0 elsewhere.

    Returns that, its sums [L, C] and the minima [L, S, R]. It is several times as fast as `argmin`,
    which is not vectorised on a CPU.
    """
    least = packing.minima(lanes, costs)
    members = torch.eq(costs, packing.for_each_centre(lanes, least), out=costs)
    sizes = members.sum(2)
    if sizes.sum(dtype=torch.float64) > lanes.lengths @ packing.solutions[lanes.sequences]:
        members.mul_(torch.arange(-lanes.size, 0, device=costs.device)[:, None])  # ranks the ties
        first = packing.minima(lanes, members)
        sizes = torch.eq(members, packing.for_each_centre(lanes, first), out=members).sum(2)
    return members, sizes, least


def kmeans_step(
    frames: Frames, shift: Tensor, centres: Tensor, live: Tensor, measure: bool
) -> Tensor:
    """Assign each of P sequences' frames to their nearest centre, in each of S solutions.

    shift [P, D]; centres [P, S, K, D], relative to it; `live` [P, S, K] are the centres to use.
    Returns each cluster's Σ (x - shift) and size, [P, S, K, D + 1] float64; or, if `measure`, its
    sums of squared and of plain distances to the centre and its size, [P, S, K, 3].
    """
    scratch, width = Scratch(centres.dtype, centres.device), frames.width
    packing = _Packing(live.cpu().numpy(), scratch)
    slots = torch.as_tensor(packing.slots, device=live.device)[:, :, None]
    packed = centres.flatten(1, 2).gather(1, slots.expand(-1, -1, width))
    doubled, norms, shift = packed * -2, packed.square().sum(2, keepdim=True), shift[:, None]
    totals = packed.new_zeros(*slots.shape[:2], 3 if measure else width + 1, dtype=torch.float64)
    for lanes in in_lanes(
        frames, packing.counts, _KMEANS_ROWS, lambda size: width + 2 * size, live.device
    ):
        used = slice(None), slice(lanes.size)
        centred = scratch("centred", *lanes.frames.shape)
        torch.sub(lanes.frames, lanes.pick(shift), out=centred)
        costs = _affine(lanes.pick(doubled)[used], lanes.pick(norms)[used], centred, scratch)
        members, sizes, least = _assign_(lanes, packing, costs)  # costs are distance² - |x|²
        if measure:
            squared = least.add_(centred.square_().sum(2)[:, None]).clamp_(min=0)
            sums = [
                packing.for_each_centre(lanes, distances).mul_(members).sum(2, keepdim=True)
                for distances in (squared, squared.sqrt())
            ]
        else:
            sums = [batched_inner(members, centred.mT)]
        lanes.add_to(totals[used], torch.cat([*sums, sizes[:, :, None]], 2))
    unpacked = totals.new_zeros(*live.shape, totals.shape[2])
    unpacked.flatten(1, 2).scatter_(1, slots.expand_as(totals), totals)
    return unpacked
