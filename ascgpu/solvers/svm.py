"""One-versus-one RBF SVMs: every class pair, training subset, C and γ in one batch.

The solver is sequential minimal optimisation with second-order working sets, as in LIBSVM, run in
lockstep over the problems. All of them read rows of one shared Gram matrix for each γ.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from ascgpu.parallel import each, serial_ops
from ascgpu.runtime import memory
from ascgpu.solvers.linear import argmax, squared_distances

_BLOCK = 16  # classes are padded to whole blocks, so a pair's Gram row is a few block copies
_ROUND = 16  # iterations between looks at which problems have finished
_ROWS = 512
_DECISIONS = 1 << 23  # held at once by a thread


@dataclass(frozen=True)
class Machines:
    """SVMs over N points sorted by class. Leading axes are γ, training subset and C."""

    points: Tensor  # [N, D], centred
    shift: Tensor  # [D]
    class_sizes: tuple[int, ...]
    gammas: tuple[float, ...]
    dual: Tensor  # [G, F, C, N, classes] each point's α against each rival class
    bias: Tensor  # [G, F, C, classes, classes], antisymmetric

    @serial_ops()
    def decision(
        self, x: Tensor, subset: int = 0, then: Callable[[Tensor], Tensor] = torch.clone
    ) -> Tensor:
        """[G, C, len(x), classes, classes]: entry (i, j) is positive where i beats j.

        `then` is applied to a few rows at a time, and may reduce the last axes.
        """
        costs, classes = self.dual.shape[2], len(self.class_sizes)
        groups = self.points.split(self.class_sizes)
        duals = self.dual[:, subset].transpose(1, 2).flatten(2).split(self.class_sizes, 1)

        def some(rows: Tensor) -> Tensor:
            rows = rows.to(self.shift) - self.shift
            rates = rows.new_tensor(self.gammas)[:, None, None] / -math.log(2)
            sides = torch.stack(
                [
                    (squared_distances(rows, group) * rates).exp2_() @ dual
                    for group, dual in zip(groups, duals, strict=True)
                ],
                2,
            ).view(len(rates), len(rows), classes, costs, classes)
            sides = sides.permute(0, 3, 1, 2, 4)
            return then(sides - sides.mT + self.bias[:, subset, :, None])

        step = np.clip(_DECISIONS // self.bias[:, subset].numel(), 1, _ROWS)
        return torch.cat(each(some, x.split(int(step))), 2)


def votes(decision: Tensor) -> Tensor:
    """LIBSVM's label for [..., classes, classes] decision values. Ties go to the lower index."""
    lower = torch.ones_like(decision[(0,) * (decision.ndim - 2)], dtype=torch.bool).tril(-1)
    return torch.where(lower, decision >= 0, decision > 0).sum(-1).argmax(-1)


def _curvatures(points: Tensor, gammas: Sequence[float]) -> Tensor:
    """The Gram matrices as 2 - 2·K, which is what a step divides by: [G, N, N]."""
    table = memory.allocate((len(gammas), len(points), len(points)), points.device)

    def fill(first: int) -> None:
        distances = squared_distances(points[first : first + _ROWS], points)
        for index, gamma in enumerate(gammas):
            kernel = (distances * (-gamma / math.log(2))).exp2_()
            table[index, first : first + _ROWS] = kernel.mul_(-2).add_(2).clamp_(min=1e-7)

    each(fill, range(0, len(points), _ROWS))
    return table


def _optimise(
    table: Tensor, tolerance: float, starts: Tensor, blocks: Tensor, bounds: Tensor
) -> tuple[Tensor, Tensor]:
    """Solve P problems of n points: signed α [P, n], and biases [P].

    `table` is the curvatures as [rows · blocks, _BLOCK]. Point i of problem p has its row at
    `starts[p, i]`, of which the problem uses `blocks[p]`. `bounds` [P, n] is ±C by class, or 0 for
    a point that takes no part.
    """
    device = bounds.device
    solved, biases = torch.empty_like(bounds), bounds.new_empty(len(bounds))
    which = torch.arange(len(bounds), device=device)
    alpha, gradient = torch.zeros_like(bounds), bounds.sign()
    high, low = bounds.clamp(min=0), bounds.clamp(max=0)
    # Added to the gradient, these hide the points whose α cannot rise, or cannot fall.
    no_rise, no_fall = torch.where(high > 0, 0.0, -torch.inf), torch.where(low < 0, 0.0, torch.inf)
    direction = bounds.new_tensor([1.0, -1.0])

    def row(point: Tensor) -> Tensor:
        at = (starts.gather(1, point) + blocks).view(-1).to(table.device)
        return table.index_select(0, at).view(len(point), -1).to(device)

    rounds = max(10_000, 100 * bounds.shape[1]) // _ROUND
    for left in reversed(range(rounds)):
        for _ in range(_ROUND):
            rising = gradient + no_rise
            first = argmax(rising)
            gains = torch.add(gradient, no_fall, out=torch.empty_like(rising))
            gains = torch.sub(rising.gather(1, first), gains, out=gains).clamp_(min=0)
            first_row = row(first)
            steps = torch.div(gains, first_row, out=rising)
            second = argmax(gains.mul_(steps))
            pair = torch.cat([first, second], 1)
            old, tops, bottoms = alpha.gather(1, pair), high.gather(1, pair), low.gather(1, pair)
            limits = torch.where(direction > 0, tops, bottoms)
            room = (limits - old).abs_()
            step = torch.minimum(steps.gather(1, second), room.amin(1, keepdim=True))
            new = torch.where(step >= room, limits, torch.addcmul(old, step, direction))
            alpha.scatter_(1, pair, new)
            no_rise.scatter_(1, pair, torch.where(new < tops, 0.0, -torch.inf))
            no_fall.scatter_(1, pair, torch.where(new > bottoms, 0.0, torch.inf))
            gradient.addcmul_(first_row.sub_(row(second)), step, value=0.5)
        top, bottom = (gradient + no_rise).amax(1), (gradient + no_fall).amin(1)
        done = (top - bottom < tolerance) | (left == 0)
        if done.any():
            # With one class absent, one end is infinite: the other class wins everywhere.
            ends = torch.stack([top[done], bottom[done]])
            biases[which[done]] = ends.where(ends.isfinite(), ends.flip(0)).mean(0).nan_to_num(0)
            solved[which[done]] = alpha[done]
            going = (~done).nonzero()[:, 0]
            if not len(going):
                break
            state = which, alpha, gradient, high, low, no_rise, no_fall, starts, blocks
            which, alpha, gradient, high, low, no_rise, no_fall, starts, blocks = (
                part.index_select(0, going) for part in state
            )
    return solved, biases


@serial_ops()
def fit_svm(
    x: Tensor,
    labels: Tensor | np.ndarray,
    costs: Sequence[float],
    gammas: Sequence[float],
    subsets: np.ndarray | None = None,
    tolerance: float = 1e-3,
) -> Machines:
    """Fit [N, D] points with labels 0, 1, … for every γ, C and row of `subsets` [F, N] (bool)."""
    x, device = x.detach().float(), x.device
    y = labels.cpu().numpy() if isinstance(labels, Tensor) else labels
    subsets = np.ones((1, len(x)), bool) if subsets is None else subsets
    sizes = np.bincount(y)
    if len(y) != len(x) or len(sizes) < 2:
        raise ValueError(f"expected {len(x)} labels of two or more classes, got {sizes} a class")
    order = np.argsort(y, kind="stable")
    shift = x.mean(0)
    points = (x - shift)[torch.as_tensor(order, device=device)]

    # Slots: each class in whole blocks, then one empty block with which to pad narrow pairs.
    spans = -(-sizes // _BLOCK)
    firsts, count = spans.cumsum() - spans, int(spans.sum()) + 1
    slots = np.concatenate([f * _BLOCK + np.arange(n) for f, n in zip(firsts, sizes, strict=True)])
    slots_there = torch.as_tensor(slots, device=device)
    padded = points.new_zeros(count * _BLOCK, x.shape[1]).index_copy_(0, slots_there, points)
    taking_part = points.new_zeros(len(subsets), len(padded))
    taking_part[:, slots_there] = torch.as_tensor(subsets[:, order], device=device).float()
    limits = taking_part[:, None] * points.new_tensor(costs)[:, None]  # [F, C, slots]

    grid = len(gammas), len(subsets), len(costs)
    dual = points.new_zeros(*grid, len(padded), len(sizes))
    bias = points.new_zeros(*grid, len(sizes), len(sizes))
    pairs = np.array(sorted(combinations(range(len(sizes)), 2), key=lambda p: -spans[[*p]].sum()))
    together = len(gammas) if memory.fits(4 * len(gammas) * len(padded) ** 2, device) else 1

    def solve(table: Tensor, first_gamma: int, some: np.ndarray) -> None:
        blocks = np.full((len(some), spans[some[0]].sum()), count - 1)
        for line, pair in zip(blocks, some, strict=True):
            own = np.concatenate([firsts[c] + np.arange(spans[c]) for c in pair])
            line[: len(own)] = own
        at = (blocks[:, :, None] * _BLOCK + np.arange(_BLOCK)).reshape(len(some), -1)
        leading = np.arange(at.shape[1]) < spans[some[:, :1]] * _BLOCK
        rivals = np.where(leading, some[:, 1:], some[:, :1])
        members, signs, against, used, (one, other) = (
            torch.as_tensor(a, device=device) for a in (at, 2 * leading - 1, rivals, blocks, some.T)
        )
        shape = together, *grid[1:], len(some)
        planes = torch.arange(together, device=device).view(-1, 1, 1, 1, 1) * len(padded)
        problems = (planes + members) * count, used, limits[:, :, members] * signs
        flat = (own.expand(*shape, -1).flatten(0, 3) for own in problems)
        alpha, offsets = _optimise(table.view(-1, _BLOCK), tolerance, *flat)
        done = slice(first_gamma, first_gamma + together)
        dual[done, :, :, members, against] = alpha.abs().view(*shape, -1)
        bias[done, :, :, one, other] = offsets.view(shape)
        bias[done, :, :, other, one] = -offsets.view(shape)

    values = together * len(subsets) * len(costs) * spans[pairs[0]].sum() * _BLOCK
    step = max(1, (1 << (19 if device.type == "cpu" else 25)) // values)
    count_of_batches = -(-len(pairs) // step)
    if device.type == "cpu" and len(pairs) > max(1, step // 2):
        count_of_batches = max(2, count_of_batches)  # enough work for a second thread
    batches = np.array_split(pairs, count_of_batches)
    for first in range(0, len(gammas), together):
        table = _curvatures(padded, gammas[first : first + together])
        each(lambda some: solve(table, first, some), batches)  # noqa: B023
    return Machines(
        points, shift, tuple(sizes.tolist()), tuple(gammas), dual[..., slots_there, :], bias
    )
