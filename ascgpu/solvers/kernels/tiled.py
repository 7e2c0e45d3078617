"""The solvers' inner loops in torch: the passes over frames, and the steps of the SVM.

A pass works on batches of lanes that stay in the CPU's cache. Frames may live on the host while the
parameters are on a GPU. It computes in their precision, and adds a sequence's lanes up in float64.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ascgpu.core.frames import Frames, upload
from ascgpu.solvers.densities import LN2, STARVED, EmState, linear_form
from ascgpu.solvers.kernels.lanes import TALLEST, Packing, Scratch, in_lanes
from ascgpu.solvers.linear import argmax, batched_inner, exp2_

BLOCK = 16  # an SVM's points come in whole blocks, so its row of distances is a few block copies
SMO_ROUND = 16  # steps between checks of which SVMs have converged
_KMEANS_ROWS = TALLEST // 2  # restarts run on small samples, which should still fill the cores
_EXACT_ROWS = 128  # of a lane that is held once for each component
_SCORED_TOGETHER = 256  # components


def _with_squares(frames: Tensor, shift: Tensor, scratch: Scratch) -> Tensor:
    """[z, z²] for z = x - shift: [B, R, D] gives [B, R, 2D]."""
    count, rows, width = frames.shape
    expanded = scratch("expanded", count, rows, 2 * width)
    centred, squares = expanded.chunk(2, 2)
    torch.mul(torch.sub(frames, shift, out=centred), centred, out=squares)
    return expanded


def _affine(slopes: Tensor, offsets: Tensor, points: Tensor, scratch: Scratch) -> Tensor:
    """[B, K, D] slopes and [B, K, 1] offsets at [B, R, D] points: [B, K, R]."""
    out = scratch("affine", *slopes.shape[:2], points.shape[1])
    return batched_inner(slopes, points, out).add_(offsets)


def _exponentiate_(logs: Tensor, largest: Tensor, sums: Tensor) -> None:
    """Turn log2 densities [B, K, R] into densities relative to the largest of their K.

    Fills `largest`, and the `sums` of those densities: [B, 1, R] each.
    """
    torch.amax(logs, 1, keepdim=True, out=largest)
    torch.sum(exp2_(logs.sub_(largest)), 1, keepdim=True, out=sums)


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
        sums = scratch("sums", len(lanes), lanes.size, columns)
        mass, likelihood = linear.new_zeros(2, len(lanes), lanes.size, 1)
        largest, norms = scratch("norms", 2, len(lanes), 1, lanes.height)
        form = map(lanes.pick, (shift, linear[used], bias[used]))
        by_lane = *form, (real := lanes.real(linear.dtype)), largest, norms, mass, sums
        for x, origin, slopes, offsets, is_real, peak, norm, *outs in lanes.batches(*by_lane):
            expanded = _with_squares(x, origin, scratch)
            shares = _affine(slopes, offsets, expanded, scratch)
            _exponentiate_(shares, peak, norm)
            shares.mul_(is_real / norm)  # responsibilities [B, K, R]
            torch.sum(shares, 2, keepdim=True, out=outs[0])
            batched_inner(shares, expanded.mT, outs[1])
        likelihood[:, 0] = norms.log2_().add_(largest).mul_(real).sum(2)
        lanes.add_to(totals[used], torch.cat([sums, mass, likelihood], 2))
    return totals


def exact_log_densities(squares: Tensor, weights: Tensor, variances: Tensor) -> Tensor:
    """(x - μ)² [..., K, R, D] gives the log weighted densities [..., K, R]."""
    variances = variances.double()
    offsets = weights.double().log() - 0.5 * (2 * math.pi * variances).log().sum(-1)
    return offsets[..., None] - 0.5 * (squares @ variances.reciprocal()[..., None])[..., 0]


def exact_statistics(
    frames: Frames, weights: Tensor, means: Tensor, variances: Tensor, counts: np.ndarray
) -> Tensor:
    """Like `gmm_statistics`, but z is x - μ for each component's own mean [P or 1, K, D].

    It is for components too narrow for any linear form: right at every scale, about ten times as
    slow, and without a Triton twin. A sequence whose count of components [P] is 0 is left out.
    """
    means, width = means.double(), frames.width
    totals = means.new_zeros(len(frames), means.shape[1], 2 * width + 2)
    for lanes in in_lanes(frames, counts, _EXACT_ROWS, lambda size: 4 * size * width, means.device):
        used = slice(None), slice(lanes.size)
        sums = means.new_zeros(len(lanes), lanes.size, 2 * width + 2)
        mixtures = (lanes.pick(part[used]) for part in (weights, means, variances))
        by_lane = *mixtures, lanes.real(sums.dtype), sums
        for x, weight, mean, variance, real, out in lanes.batches(*by_lane):
            deviations = x[:, None] - mean[:, :, None]
            squares = deviations.square()
            logs = exact_log_densities(squares, weight, variance)
            shares = (logs.softmax(1) * real)[:, :, None]  # [B, K, 1, R]
            moments = [(shares @ powers)[:, :, 0] for powers in (deviations, squares)]
            out[..., :-1] = torch.cat([*moments, shares.sum(3)], 2)
            out[:, 0, -1] = (logs.logsumexp(1) * real[:, 0]).sum(1) / LN2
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
        sums = linear.new_empty(len(lanes), mixtures)
        for x, real, out in lanes.batches(lanes.real(linear.dtype), sums):
            expanded = _with_squares(x, shift, scratch)
            for (slopes, offsets), some in zip(blocks, out.split(step, 1), strict=True):
                logs = _affine(slopes.expand(len(x), -1, -1), offsets, expanded, scratch)
                largest, norms = scratch("norms", 2, some.numel(), 1, lanes.height)
                _exponentiate_(logs.view(-1, size, lanes.height), largest, norms)
                by_frame = norms.log2_().add_(largest).view(*some.shape, -1)
                some.copy_(by_frame.mul_(real).sum(2))
        lanes.add_to(totals, sums)
    return totals


def kmeans_step(
    frames: Frames, shift: Tensor, centres: Tensor, live: Tensor, measure: bool
) -> Tensor:
    """Assign each of P sequences' frames to their nearest centre, in each of S solutions.

    shift [P, D]; centres [P, S, K, D], relative to it; `live` [P, S, K] are the centres to use.
    Returns each cluster's Σ (x - shift) and size, [P, S, K, D + 1] float64; or, if `measure`, its
    sums of squared and of plain distances to the centre and its size, [P, S, K, 3].
    """
    scratch, width = Scratch(centres.dtype, centres.device), frames.width
    packing = Packing(live.cpu().numpy(), scratch)
    firsts = np.arange(len(live))[:, None] * live[0].numel()
    slots = upload((firsts + packing.slots).ravel(), live.device)
    packed = centres.flatten(0, 2).index_select(0, slots).view(len(live), -1, width)
    doubled, norms, shift = packed * -2, packed.square().sum(2, keepdim=True), shift[:, None]
    totals = packed.new_zeros(*packed.shape[:2], 3 if measure else width + 1, dtype=torch.float64)
    for lanes in in_lanes(
        frames, packing.counts, _KMEANS_ROWS, lambda size: width + size, live.device
    ):
        used = slice(None), slice(lanes.size)
        sums = scratch("sums", len(lanes), lanes.size, 2 if measure else width)
        sizes = scratch("sizes", len(lanes), lanes.size)
        form = map(lanes.pick, (shift, doubled[used], norms[used]))
        batches = lanes.batches(*form, sums, sizes)
        for (x, origin, slopes, offsets, out, size), solutions in zip(
            batches, packing.batches(lanes), strict=True
        ):
            centred = torch.sub(x, origin, out=scratch("centred", *x.shape))
            members = _affine(slopes, offsets, centred, scratch)  # distance² - |x|², until assigned
            least = solutions.assign_(members, size)
            if not measure:
                batched_inner(members, centred.mT, out)
                continue
            squared = least.add_(centred.square_().sum(2)[:, None]).clamp_(min=0)
            for column, distances in enumerate([squared, squared.sqrt()]):
                out[..., column] = (solutions.for_each_centre(distances) * members).sum(2)
        lanes.add_to(totals[used], torch.cat([sums, sizes[:, :, None]], 2))
    unpacked = totals.new_zeros(*live.shape, totals.shape[2])
    unpacked.flatten(0, 2).index_copy_(0, slots, totals.flatten(0, 1))
    return unpacked


class SmoState(NamedTuple):
    """P two-class SVMs of n points between two steps. All tensors are contiguous."""

    starts: Tensor  # [P, n] the table's block at which each point's row starts
    blocks: Tensor  # [P, n / BLOCK] which blocks of a row the problem uses
    bounds: Tensor  # [P, n] ±C by class, or 0 for a point that takes no part
    alpha: Tensor  # [P, n] signed, between 0 and the bound
    rising: Tensor  # [P, n] the gradient where α can rise, and -inf elsewhere
    falling: Tensor  # [P, n] the gradient where α can fall, and +inf elsewhere


def _row(table: Tensor, problems: SmoState, point: Tensor, out: Tensor) -> Tensor:
    """The distances [P, n] from each problem's `point` [P, 1] to all of its points."""
    blocks = (problems.starts.gather(1, point) + problems.blocks).view(-1)
    if table.device != out.device:
        return out.copy_(table.index_select(0, blocks.to(table.device)).view_as(out))
    torch.index_select(table, 0, blocks, out=out.view(-1, BLOCK))
    return out


def _smo_step_(table: Tensor, problems: SmoState, signs: Tensor, work: Sequence[Tensor]) -> None:
    """In each problem, raise one α and lower another by as much. `signs` is [1, -1]."""
    _, _, bounds, alpha, rising, falling = problems

    # The steepest point, and the partner with which it gains most: (difference / distance)² / 2.
    first = argmax(rising)
    from_first = _row(table, problems, first, work[0])
    slopes = torch.sub(rising.gather(1, first), falling, out=work[1]).div_(from_first)
    second = argmax(slopes)
    pair = torch.cat([first, second], 1)

    # The best step along that line, unless a bound comes first.
    old, bound = alpha.gather(1, pair), bounds.gather(1, pair)
    highest, lowest = bound.clamp(min=0), bound.clamp(max=0)
    limits = torch.where(signs > 0, highest, lowest)
    room = (limits - old).abs_()
    best = slopes.gather(1, second).div_(from_first.gather(1, second)).clamp_(min=0)
    step = torch.minimum(best, room.amin(1, keepdim=True))
    new = torch.where(step >= room, limits, torch.addcmul(old, step, signs))
    alpha.scatter_(1, pair, new)

    # The gradient follows the difference of the two kernel rows.
    from_second = _row(table, problems, second, work[1])
    change = from_first.square_().addcmul_(from_second, from_second, value=-1)
    gradient = rising.addcmul_(change, step, value=0.5).gather(1, pair)
    gradient = gradient.where(
        old < highest, falling.addcmul_(change, step, value=0.5).gather(1, pair)
    )
    rising.scatter_(1, pair, gradient.masked_fill(new >= highest, -torch.inf))
    falling.scatter_(1, pair, gradient.masked_fill_(new <= lowest, torch.inf))


def smo_solve_(table: Tensor, problems: SmoState, tolerance: float, most_steps: int) -> int:
    """Sequential minimal optimisation with second-order working sets, as in LIBSVM.

    The problems advance in place and in lockstep, and read rows of one `table` [any, BLOCK] of
    distances in the kernel's space, which may lie on the host. Returns the slowest one's steps.
    """
    bounds, left, steps = problems.bounds, problems, 0
    places = torch.arange(len(bounds), device=bounds.device)  # of those that are left
    signs, work = bounds.new_tensor([1, -1]), bounds.new_empty(2, *bounds.shape)
    while len(places):
        buffers = work[:, : len(places)].unbind()
        for _ in range(min(SMO_ROUND, most_steps - steps)):
            _smo_step_(table, left, signs, buffers)
            steps += 1
        going = (left.rising.amax(1) - left.falling.amin(1) >= tolerance) & (steps < most_steps)
        if not going.all():
            finished, remaining = (~going).nonzero()[:, 0], going.nonzero()[:, 0]
            for name in "alpha", "rising", "falling":
                state = getattr(left, name).index_select(0, finished)
                getattr(problems, name).index_copy_(0, places[finished], state)
            left = SmoState(*(part.index_select(0, remaining) for part in left))
            places = places[remaining]
    return steps
