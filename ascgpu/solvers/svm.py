"""One-versus-one RBF SVMs: every class pair, training subset, C and γ in one batch."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ascgpu.core.frames import upload
from ascgpu.runtime import memory
from ascgpu.runtime.modes import in_default_modes
from ascgpu.solvers.kernels import passes
from ascgpu.solvers.kernels.tiled import BLOCK, SmoState
from ascgpu.solvers.linear import batched_inner, exp2_, squared_distances

_VALUES_HELD = {"cpu": 1 << 20, "cuda": 1 << 25}  # points of all problems that advance together
_DECISIONS_HELD = {"cpu": 1 << 22, "cuda": 1 << 26}
_ROWS = 512  # of the table of distances, computed at a time


class ConvergenceWarning(UserWarning):
    """A solver ran out of iterations. Its result is usable, but not the optimum."""


@dataclass(frozen=True)
class Machines:
    """SVMs over N points sorted by class. Leading axes are γ, training subset and C."""

    points: Tensor  # [N, D], centred
    shift: Tensor  # [D]
    class_sizes: tuple[int, ...]
    gammas: tuple[float, ...]
    dual: Tensor  # [G, F, C, N, classes] each point's α against each rival class
    bias: Tensor  # [G, F, C, classes, classes], antisymmetric
    converged: bool = True  # whether every machine reached the tolerance
    iterations: int = 0  # of the slowest machine, at most

    def _kernels(self, rows: Tensor, rates: Tensor) -> Iterable[Tensor]:
        """[G, rows, class size] for each class: in turn for a CPU's cache, at once on a GPU."""

        def kernel(points: Tensor) -> Tensor:
            return exp2_(squared_distances(rows, points) * rates)

        if rows.is_cpu:
            return map(kernel, self.points.split(self.class_sizes))
        return kernel(self.points).split(self.class_sizes, 2)

    @in_default_modes
    def decision(
        self, x: Tensor, subset: int = 0, then: Callable[[Tensor], Tensor] = torch.clone
    ) -> Tensor:
        """[G, C, len(x), classes, classes]: entry (i, j) is positive where i beats j.

        `then` is applied to a few rows at a time, and may reduce the last axes.
        """
        costs, classes, device = self.dual.shape[2], len(self.class_sizes), self.shift.device
        duals = self.dual[:, subset].transpose(1, 2).flatten(2).split(self.class_sizes, 1)
        rates = upload(np.array(self.gammas, np.float32)[:, None, None], device) / -math.log(2)
        at_once = max(self.class_sizes) if device.type == "cpu" else len(self.points)
        values_a_row = max(self.bias[:, subset].numel(), len(rates) * at_once)
        decisions = []
        for rows in x.split(max(1, _DECISIONS_HELD[device.type] // values_a_row)):
            kernels = self._kernels(rows.to(self.shift) - self.shift, rates)
            by_class = [
                batched_inner(kernel, dual.mT) for kernel, dual in zip(kernels, duals, strict=True)
            ]
            sides = torch.stack(by_class, 2).unflatten(3, (costs, classes)).permute(0, 3, 1, 2, 4)
            decisions.append(then(sides - sides.mT + self.bias[:, subset, :, None]))
        return torch.cat(decisions, 2)


def wins(decision: Tensor) -> Tensor:
    """How many pairs each class wins of [..., classes, classes]. Ties go to the higher index."""
    lower = decision.new_ones(decision.shape[-2:], dtype=torch.bool).tril(-1)
    return torch.where(lower, decision >= 0, decision > 0).sum(-1)


@in_default_modes
def votes(decision: Tensor) -> Tensor:
    """LIBSVM's label for [..., classes, classes] decision values. Ties go to the lower index."""
    return wins(decision).argmax(-1)


def _kernel_distances(points: Tensor, gammas: Sequence[float]) -> Tensor:
    """Distances √(2 - 2·K) between [N, D] points in each RBF kernel's space: [G, N, N]."""
    table = memory.allocate((len(gammas), len(points), len(points)), points.device)
    for first in range(0, len(points), _ROWS):
        squares = squared_distances(points[first : first + _ROWS], points)
        for plane, gamma in zip(table, gammas, strict=True):
            kernel = exp2_(squares * (-gamma / math.log(2)))
            plane[first : first + _ROWS] = kernel.mul_(-2).add_(2).clamp_(min=1e-7).sqrt_()
    return table


class _Solution(NamedTuple):
    alpha: Tensor  # [P, n] signed
    bias: Tensor  # [P]
    violation: Tensor  # [P] of the optimality conditions; below the tolerance if converged
    steps: int  # of the slowest problem


@torch.inference_mode()  # most calls are tiny, and this spares each some bookkeeping
def _optimise(
    table: Tensor, starts: Tensor, blocks: Tensor, bounds: Tensor, tolerance: float, most_steps: int
) -> _Solution:
    """Solve P problems of n points. `table` is `_kernel_distances` as [any, BLOCK].

    The other tensors are described in `SmoState`.
    """
    alpha, gradient = torch.zeros_like(bounds), bounds.sign()
    rising = gradient.masked_fill(bounds <= 0, -torch.inf)
    falling = gradient.masked_fill_(bounds >= 0, torch.inf)
    parts = starts, blocks, bounds, alpha, rising, falling
    problems = SmoState(*(part.contiguous() for part in parts))
    # A table that is too large for the GPU lies on the host, where only torch can fetch its rows.
    steps = passes(table.device).smo_solve_(table, problems, tolerance, most_steps)
    ends = torch.stack([problems.rising.amax(1), problems.falling.amin(1)])
    # With one class absent, one end is infinite: the other class wins everywhere.
    bias = ends.where(ends.abs() < torch.inf, ends.flip(0)).mean(0).nan_to_num(0)
    return _Solution(problems.alpha, bias, ends[0] - ends[1], steps)


class _Layout:
    """Slots for points: each class in whole blocks, then an empty block that pads narrow pairs."""

    def __init__(self, class_sizes: np.ndarray) -> None:
        self.spans = -(-class_sizes // BLOCK)  # [classes] blocks
        self.firsts = self.spans.cumsum() - self.spans
        self.blocks = int(self.spans.sum()) + 1
        self.slots = np.concatenate(  # [N] of the points, sorted by class
            [
                first * BLOCK + np.arange(n)
                for first, n in zip(self.firsts, class_sizes, strict=True)
            ]
        )

    def batches(self, most_slots: int) -> Iterator[np.ndarray]:
        """All pairs of classes, the widest first, as [pairs, 2] of about `most_slots` in all."""
        pairs = np.array(list(combinations(range(len(self.spans)), 2)))
        pairs = pairs[np.argsort(-self.spans[pairs].sum(1), kind="stable")]
        while len(pairs):
            fitting = max(1, most_slots // (self.spans[pairs[0]].sum() * BLOCK))
            count = math.ceil(len(pairs) / math.ceil(len(pairs) / fitting))  # no small remainder
            yield pairs[:count]
            pairs = pairs[count:]

    def problems(self, pairs: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each pair's blocks [pairs, n / BLOCK]; its slots, their signs and rivals [pairs, n]."""
        one, other = pairs[:, :1], pairs[:, 1:]
        place = np.arange(self.spans[pairs].sum(1).max())
        beyond = place - self.spans[one]
        blocks = np.where(beyond < 0, self.firsts[one] + place, self.firsts[other] + beyond)
        blocks[beyond >= self.spans[other]] = self.blocks - 1
        slots = (blocks[:, :, None] * BLOCK + np.arange(BLOCK)).reshape(len(pairs), -1)
        leading = (beyond < 0).repeat(BLOCK, 1)
        return blocks, slots, 2 * leading - 1, np.where(leading, other, one)


@in_default_modes
def fit_svm(
    x: Tensor,
    labels: Tensor | np.ndarray,
    costs: Sequence[float],
    gammas: Sequence[float],
    subsets: np.ndarray | None = None,
    tolerance: float = 1e-3,
    iterations: int | None = None,
    warning: type[Warning] = ConvergenceWarning,
) -> Machines:
    """Fit [N, D] points with labels 0, 1, … for every γ, C and row of `subsets` [F, N].

    A subset holds booleans, or each point's factor on C. A machine gets at most `iterations`: by
    default 100 for each point of the two largest classes, and at least 10,000. If that is too few,
    a `warning` says so, and the result's `converged` is false.
    """
    x, device = x.detach().float(), x.device
    y = labels.cpu().numpy() if isinstance(labels, Tensor) else labels
    subsets = np.ones((1, len(x)), bool) if subsets is None else subsets
    sizes = np.bincount(y)
    if len(y) != len(x) or len(sizes) < 2:
        raise ValueError(f"expected {len(x)} labels of two or more classes, got {sizes} a class")
    iterations = iterations or max(10_000, 100 * int(np.sort(sizes)[-2:].sum()))
    order, shift = np.argsort(y, kind="stable"), x.mean(0)
    points = (x - shift)[upload(order, device)]

    layout = _Layout(sizes)
    filled = upload(layout.slots, device)
    padded = points.new_zeros(layout.blocks * BLOCK, x.shape[1]).index_copy_(0, filled, points)
    limits = points.new_zeros(len(subsets), len(costs), len(padded))
    factors = subsets[:, None, order].astype(np.float32)
    limits[..., filled] = upload(factors * np.array(costs, np.float32)[:, None], device)

    dual = points.new_zeros(len(gammas), *limits.shape, len(sizes))
    bias = points.new_zeros(*dual.shape[:3], len(sizes), len(sizes))
    violations, steps = [], 0
    together = len(gammas) if memory.fits(4 * len(gammas) * len(padded) ** 2, device) else 1
    planes = torch.arange(together, device=device).view(-1, 1, 1, 1, 1) * len(padded)
    for first in range(0, len(gammas), together):
        some = slice(first, first + together)
        table = _kernel_distances(padded, gammas[some]).view(-1, BLOCK)
        for pairs in layout.batches(_VALUES_HELD[device.type] // dual[some].shape[:3].numel()):
            blocks, slots, signs, rivals, (one, other) = (
                upload(part, device) for part in (*layout.problems(pairs), pairs.T)
            )
            grid = *dual[some].shape[:3], len(pairs)
            parts = (planes + slots) * layout.blocks, blocks, limits[:, :, slots] * signs
            starts, blocks, bounds = (part.expand(*grid, -1).flatten(0, 3) for part in parts)
            solution = _optimise(table, starts, blocks, bounds, tolerance, iterations)
            dual[some, :, :, slots, rivals] = solution.alpha.abs().view(*grid, -1)
            bias[some, :, :, one, other] = solution.bias.view(grid)
            violations.append(solution.violation)
            steps = max(steps, solution.steps)

    converged = _check_convergence(torch.cat(violations), tolerance, iterations, warning)
    classes, dual = tuple(sizes.tolist()), dual[..., filled, :]
    return Machines(points, shift, classes, tuple(gammas), dual, bias - bias.mT, converged, steps)


def _check_convergence(
    violations: Tensor, tolerance: float, iterations: int, warning: type[Warning]
) -> bool:
    """Whether all machines converged. If not, warn."""
    unconverged = len(violations) - int((violations < tolerance).sum())
    if unconverged:
        warnings.warn(
            f"{unconverged} of {len(violations)} two-class SVMs did not converge in {iterations} "
            f"iterations (off by up to {violations.max():.2g}; the tolerance is {tolerance:g}). "
            "Standardise the values, lower C, or allow more iterations.",
            warning,
            stacklevel=3,
        )
    return not unconverged
