"""The passes over frames in torch, on tiles that stay in a core's cache.

Frames may live on the host while the parameters are on a GPU. Tiles are summed in float64, in an
order that depends on nothing but the problem's own size.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from ascgpu.core.frames import Frames
from ascgpu.parallel import each
from ascgpu.solvers.linear import inner

CHUNK = 8192  # rows that a thread takes at a time
_TILE_VALUES = 1 << 21  # floats in a tile; with fewer, threads mostly wait for the interpreter
_ROW_STEP = 128  # tiles are padded to a multiple, so that few matrix shapes occur


def _tiles(
    chunk: Tensor, shift: Tensor, outputs: int, squares: bool
) -> Iterator[tuple[Tensor, int]]:
    """Yield [x - shift], with its square beside it if asked, above zero rows; and the true rows."""
    width = chunk.shape[1]
    columns = width * (2 if squares else 1)
    rows = 1 << max(8, int(math.log2(_TILE_VALUES / (columns + outputs))))
    for part in chunk.split(rows if shift.is_cpu else CHUNK):
        count = len(part)
        tile = shift.new_empty(-(-count // _ROW_STEP) * _ROW_STEP, columns)
        centred = torch.sub(part.to(shift.device), shift, out=tile[:count, :width])
        if squares:
            torch.mul(centred, centred, out=tile[:count, width:])
        if count < len(tile):
            tile[count:] = 0
        yield tile, count


def _add_chunks(
    frames: Frames, wanted: list[bool], work: Callable[[int, Tensor], Tensor], totals: Tensor
) -> Tensor:
    """Add `work(sequence, chunk)` into the leading part of `totals[sequence]`, for every chunk."""
    owners, chunks = frames.chunks(CHUNK)
    jobs = [(owner, index) for index, owner in enumerate(owners.tolist()) if wanted[owner]]
    wave = max(32, (1 << 24) // totals[0].numel())  # bounds the partial sums held at once
    for first in range(0, len(jobs), wave):
        some = jobs[first : first + wave]
        parts = each(lambda job: work(job[0], chunks[job[1]]), some)
        for (owner, _), part in zip(some, parts, strict=True):
            totals[owner, : len(part)] += part
    return totals


def gmm_statistics(
    frames: Frames, shift: Tensor, linear: Tensor, bias: Tensor, counts: np.ndarray, active: Tensor
) -> Tensor:
    """The E-step of P mixtures, each on its own sequence.

    With z = [x - shift, (x - shift)²], log2 of a component's weighted density is linear·z + bias.
    shift [P, D], linear [P, K, 2D], bias [P, K]; `counts` [P] are the components in use; `active`
    [P] are the problems to compute. Returns [P, K, 2D + 2] float64: for each component Σ r·z and
    Σ r, then a last column that adds up to the sequence's log2-likelihood.
    """

    def work(problem: int, chunk: Tensor) -> Tensor:
        count = int(counts[problem])
        weights, offsets = linear[problem, :count], bias[problem, :count, None]
        total = linear.new_zeros(count, linear.shape[2] + 2, dtype=torch.float64)
        sums, mass, likelihood = total[:, :-2], total[:, -2], total[0, -1]
        for tile, rows in _tiles(chunk, shift[problem], count, squares=True):
            shares = inner(weights, tile).add_(offsets)  # [K, rows]
            top = shares.amax(0)
            norm = shares.sub_(top).exp2_().sum(0)
            shares.div_(norm)
            sums += inner(shares, tile.T)
            mass += shares[:, :rows].sum(1)
            likelihood += top.add_(norm.log2_())[:rows].sum(dtype=torch.float64)
        return total

    totals = linear.new_zeros(*bias.shape, linear.shape[2] + 2, dtype=torch.float64)
    return _add_chunks(frames, active.tolist(), work, totals)


def gmm_scores(frames: Frames, shift: Tensor, linear: Tensor, bias: Tensor) -> Tensor:
    """Each of N sequences' log2-likelihood under each of G mixtures: [N, G] float64.

    shift [D], linear [G, K, 2D], bias [G, K], as in `gmm_statistics`.
    """
    size = bias.shape[1]
    step = max(1, 256 // size) if shift.is_cpu else len(bias)
    blocks = [
        (weights.flatten(0, 1), offsets[:, :, None])
        for weights, offsets in zip(linear.split(step), bias.split(step), strict=True)
    ]

    def work(_: int, chunk: Tensor) -> Tensor:
        total = linear.new_zeros(len(bias), dtype=torch.float64)
        for tile, rows in _tiles(chunk, shift, step * size, squares=True):
            for (weights, offsets), part in zip(blocks, total.split(step), strict=True):
                logs = inner(weights, tile).view(-1, size, len(tile)).add_(offsets)
                top = logs.amax(1, keepdim=True)
                likelihood = logs.sub_(top).exp2_().sum(1).log2_().add_(top[:, 0])
                part += likelihood[:, :rows].sum(1)
        return total

    totals = linear.new_zeros(len(frames), len(bias), dtype=torch.float64)
    return _add_chunks(frames, [True] * len(frames), work, totals)


def _first_minimum(costs: Tensor) -> tuple[Tensor, Tensor]:
    """Overwrite [S, K, rows] with one-hot minima over K; return those and the minima themselves.

    Several times faster than `argmin` on a CPU, which is not vectorised.
    """
    least = costs.amin(1, keepdim=True)
    ranks = torch.arange(costs.shape[1], 0, -1, dtype=costs.dtype, device=costs.device)[:, None]
    torch.eq(costs, least, out=costs).mul_(ranks)
    return torch.eq(costs, costs.amax(1, keepdim=True), out=costs), least


def kmeans_step(
    frames: Frames, shift: Tensor, centres: Tensor, live: Tensor, measure: bool
) -> Tensor:
    """Assign each of P sequences' frames to their nearest centre, in each of S solutions.

    shift [P, D]; centres [P, S, K, D], relative to it; `live` [P, S, K] are the centres to use.
    Returns [P, S, K, D + 3] float64: each cluster's Σ (x - shift) and size, then, if `measure`,
    its sums of squared and of plain distances to the centre.
    """
    size, width = centres.shape[2:]
    on_host = live.cpu().numpy()

    def plan(problem: int) -> tuple[Tensor, ...]:
        used = on_host[problem]
        slots, within = (
            torch.as_tensor(np.flatnonzero(mask), device=live.device)
            for mask in (used, used[used.any(1)])
        )
        own = centres[problem].flatten(0, 1)[slots]
        return slots, within, own * -2, own.square().sum(1, keepdim=True)

    wanted = [bool(own.any()) for own in on_host]
    plans = {problem: plan(problem) for problem in range(len(frames)) if wanted[problem]}
    solutions = on_host.any(2).sum(1).tolist()

    def work(problem: int, chunk: Tensor) -> Tensor:
        slots, within, weights, offsets = plans[problem]
        padded = solutions[problem] * size
        total = centres.new_zeros(len(slots), width + 3, dtype=torch.float64)
        for tile, rows in _tiles(chunk, shift[problem], len(slots), squares=False):
            costs = inner(weights, tile).add_(offsets)  # distance² - |x|², [centres, rows]
            if padded > len(slots):
                costs = costs.new_full((padded, len(tile)), math.inf).index_copy_(0, within, costs)
            members, least = _first_minimum(costs.view(-1, size, len(tile)))
            members = members.flatten(0, 1)
            if padded > len(slots):
                members = members.index_select(0, within)
            total[:, :width] += inner(members, tile.T)
            total[:, width] += members[:, :rows].sum(1)
            if measure:
                squared = least[:, 0].add_(tile.square().sum(1)).clamp_(min=0)
                squared[:, rows:] = 0
                for column, distances in ((-2, squared), (-1, squared.sqrt())):
                    total[:, column] += (distances[within // size].mul_(members)).sum(1)
        return total

    packed = centres.new_zeros(len(frames), live[0].numel(), width + 3, dtype=torch.float64)
    _add_chunks(frames, wanted, work, packed)
    totals = torch.zeros_like(packed)
    for problem, (slots, *_) in plans.items():
        totals[problem].index_copy_(0, slots, packed[problem, : len(slots)])
    return totals.view(*live.shape, width + 3)
