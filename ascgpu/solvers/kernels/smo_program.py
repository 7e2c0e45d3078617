"""The Triton kernel in which an SVM's solver iterates. `fused` launches it."""

import math

import triton
import triton.language as tl

_INF = tl.constexpr(math.inf)


@triton.jit
def _keep_larger(
    largest: tl.tensor, places: tl.tensor, values: tl.tensor, points: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Running maxima [BN] and their points. NaN never enters, so all threads reduce them alike."""
    larger = values > largest
    return tl.where(larger, values, largest), tl.where(larger, points, places)


@triton.jit
def _first_maximum(
    largest: tl.tensor, places: tl.tensor, N: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    maximum = tl.max(largest)
    return maximum, tl.min(tl.where(largest == maximum, places, N))


@triton.jit
def _columns(blocks: tl.tensor, points: tl.tensor, N: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    """Where a problem's points lie in a row of the table."""
    return tl.load(blocks + points // BLOCK, mask=points < N, other=0) * BLOCK + points % BLOCK


@triton.jit(do_not_specialize=["N", "most_steps"])
def smo_kernel(
    distances: tl.tensor,
    starts: tl.tensor,
    blocks: tl.tensor,
    bounds: tl.tensor,
    alpha: tl.tensor,
    rising: tl.tensor,
    falling: tl.tensor,
    steps: tl.tensor,
    tolerance: tl.tensor,
    most_steps: tl.tensor,
    N: tl.tensor,
    BLOCK: tl.constexpr,
    ROUND: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    """A program for each SVM of an `SmoState`: it steps until it converges or has made enough.

    The N points stay in global memory and are walked BN at a time, so N has no limit. Several
    threads may read a value that one of them writes, so barriers stand before and after stores.
    """
    problem = tl.program_id(0).to(tl.int64)
    starts += problem * N
    blocks += problem * (N // BLOCK)
    bounds += problem * N
    alpha += problem * N
    rising += problem * N
    falling += problem * N
    made = tl.load(steps + problem)

    largest, places = tl.full((BN,), -_INF, tl.float32), tl.zeros((BN,), tl.int32)
    least = tl.full((BN,), _INF, tl.float32)
    for start in range(0, N, BN):
        points = start + tl.arange(0, BN)
        up = tl.load(rising + points, mask=points < N, other=-_INF)
        down = tl.load(falling + points, mask=points < N, other=_INF)
        largest, places = _keep_larger(largest, places, up, points)
        least = tl.where(down < least, down, least)
    steepest, first = _first_maximum(largest, places, N)
    going = (steepest - tl.min(least) >= tolerance) & (made < most_steps)

    while going:
        # The partner with which the steepest point gains most: (difference / distance)² / 2.
        first_row = distances + tl.load(starts + first) * BLOCK
        largest, places = tl.full((BN,), -_INF, tl.float32), tl.zeros((BN,), tl.int32)
        for start in range(0, N, BN):
            points = start + tl.arange(0, BN)
            down = tl.load(falling + points, mask=points < N, other=_INF)
            from_first = tl.load(first_row + _columns(blocks, points, N, BLOCK))
            largest, places = _keep_larger(largest, places, (steepest - down) / from_first, points)
        slope, second = _first_maximum(largest, places, N)
        second_row = distances + tl.load(starts + second) * BLOCK

        # The best step along that line, unless a bound comes first.
        old_first, first_bound = tl.load(alpha + first), tl.load(bounds + first)
        old_second, second_bound = tl.load(alpha + second), tl.load(bounds + second)
        ceiling, floor = tl.maximum(first_bound, 0.0), tl.minimum(second_bound, 0.0)
        best = slope / tl.load(first_row + _columns(blocks, second, N, BLOCK))
        step = tl.minimum(ceiling - old_first, old_second - floor)
        step = tl.minimum(step, tl.where(best > 0, best, 0.0))
        new_first = tl.where(step >= ceiling - old_first, ceiling, old_first + step)
        new_second = tl.where(step >= old_second - floor, floor, old_second - step)
        tl.debug_barrier()
        tl.store(alpha + first, new_first)
        tl.store(alpha + second, new_second)

        # The gradient follows the difference of the two kernel rows.
        largest, places = tl.full((BN,), -_INF, tl.float32), tl.zeros((BN,), tl.int32)
        least = tl.full((BN,), _INF, tl.float32)
        for start in range(0, N, BN):
            points = start + tl.arange(0, BN)
            columns = _columns(blocks, points, N, BLOCK)
            from_first, from_second = tl.load(first_row + columns), tl.load(second_row + columns)
            change = 0.5 * (from_first * from_first - from_second * from_second) * step
            up = tl.load(rising + points, mask=points < N, other=-_INF) + change
            down = tl.load(falling + points, mask=points < N, other=_INF) + change
            gradient = tl.where(up == -_INF, down, up)
            moved = (points == first) | (points == second)
            new = tl.where(points == second, new_second, new_first)
            bound = tl.where(points == second, second_bound, first_bound)
            up = tl.where(moved, tl.where(new < tl.maximum(bound, 0.0), gradient, -_INF), up)
            down = tl.where(moved, tl.where(new > tl.minimum(bound, 0.0), gradient, _INF), down)
            tl.debug_barrier()
            tl.store(rising + points, up, mask=points < N)
            tl.store(falling + points, down, mask=points < N)
            largest, places = _keep_larger(largest, places, up, points)
            least = tl.where(down < least, down, least)
        tl.debug_barrier()
        steepest, first = _first_maximum(largest, places, N)
        made += 1
        going = made < most_steps
        if made % ROUND == 0:
            going = going & (steepest - tl.min(least) >= tolerance)
    tl.store(steps + problem, made)
