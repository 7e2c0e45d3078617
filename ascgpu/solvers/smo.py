"""Sequential minimal optimisation with second-order working sets, as in LIBSVM.

Many two-class problems advance in lockstep, and read rows of one shared table of distances.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ascgpu.runtime import memory
from ascgpu.solvers.linear import argmax, exp2_, squared_distances

BLOCK = 16  # a problem's points come in whole blocks, so its row is a few block copies
_ROUND = 16  # steps between checks of which problems have converged
_ROWS = 512


def kernel_distances(points: Tensor, gammas: Sequence[float]) -> Tensor:
    """Distances √(2 - 2·K) between [N, D] points in each RBF kernel's space: [G, N, N]."""
    table = memory.allocate((len(gammas), len(points), len(points)), points.device)
    for first in range(0, len(points), _ROWS):
        squares = squared_distances(points[first : first + _ROWS], points)
        for plane, gamma in zip(table, gammas, strict=True):
            kernel = exp2_(squares * (-gamma / math.log(2)))
            plane[first : first + _ROWS] = kernel.mul_(-2).add_(2).clamp_(min=1e-7).sqrt_()
    return table


class _Problems(NamedTuple):
    """The P problems of n points that have not converged yet."""

    places: Tensor  # [P] among all problems
    starts: Tensor  # [P, n] the table's block at which each point's row starts
    blocks: Tensor  # [P, n / BLOCK] which blocks of a row the problem uses
    bounds: Tensor  # [P, n] ±C by class, or 0 for a point that takes no part
    alpha: Tensor  # [P, n] signed, between 0 and the bound
    rising: Tensor  # [P, n] the gradient where α can rise, and -inf elsewhere
    falling: Tensor  # [P, n] the gradient where α can fall, and +inf elsewhere


class Solution(NamedTuple):
    alpha: Tensor  # [P, n] signed
    bias: Tensor  # [P]
    violation: Tensor  # [P] of the optimality conditions; below the tolerance if converged
    steps: int  # of the slowest problem


def _row(table: Tensor, problems: _Problems, point: Tensor, out: Tensor) -> Tensor:
    """The distances [P, n] from each problem's `point` [P, 1] to all of its points."""
    blocks = (problems.starts.gather(1, point) + problems.blocks).view(-1)
    if table.device != out.device:
        return out.copy_(table.index_select(0, blocks.to(table.device)).view_as(out))
    torch.index_select(table, 0, blocks, out=out.view(-1, BLOCK))
    return out


def _step_(table: Tensor, problems: _Problems, signs: Tensor, work: Sequence[Tensor]) -> None:
    """In each problem, raise one α and lower another by as much. `signs` is [1, -1]."""
    _, _, _, bounds, alpha, rising, falling = problems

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


@torch.inference_mode()  # most calls are tiny, and this spares each some bookkeeping
def optimise(
    table: Tensor, starts: Tensor, blocks: Tensor, bounds: Tensor, tolerance: float, most_steps: int
) -> Solution:
    """Solve P problems of n points. `table` is `kernel_distances` as [any, BLOCK].

    The other tensors are described in `_Problems`.
    """
    alpha, gradient = torch.zeros_like(bounds), bounds.sign()
    rising, falling = gradient.where(bounds > 0, -torch.inf), gradient.where(bounds < 0, torch.inf)
    places = torch.arange(len(bounds), device=bounds.device)
    problems = _Problems(places, starts, blocks, bounds, alpha, rising, falling)
    solved, ends = torch.empty_like(bounds), bounds.new_empty(2, len(bounds))
    signs, work, steps = bounds.new_tensor([1, -1]), bounds.new_empty(2, *bounds.shape), 0
    while len(problems.places):
        buffers = work[:, : len(problems.places)].unbind()
        for _ in range(min(_ROUND, most_steps - steps)):
            _step_(table, problems, signs, buffers)
            steps += 1
        extremes = torch.stack([problems.rising.amax(1), problems.falling.amin(1)])
        going = (extremes[0] - extremes[1] >= tolerance) & (steps < most_steps)
        if not going.all():
            finished, remaining = (~going).nonzero()[:, 0], going.nonzero()[:, 0]
            solved[problems.places[finished]] = problems.alpha[finished]
            ends[:, problems.places[finished]] = extremes[:, finished]
            problems = _Problems(*(part.index_select(0, remaining) for part in problems))
    # With one class absent, one end is infinite: the other class wins everywhere.
    bias = ends.where(ends.isfinite(), ends.flip(0)).mean(0).nan_to_num(0)
    return Solution(solved, bias, ends[0] - ends[1], steps)
