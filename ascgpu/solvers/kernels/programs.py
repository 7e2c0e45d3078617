"""The Triton kernels of EM and k-means. None uses atomics, so every run gives the same result.

In a pass over frames, a program walks one chunk of one sequence and writes its own partial sums.
Products use three TF32 terms, because one is too coarse for the expanded square. Rows, components
and dimensions go in blocks of BN, BK and BD. Where one block holds a whole model (`WHOLE`), it is
loaded before the loop, and each frame is loaded once. `table` has a row for each chunk: its
sequence, its first row in `x`, and its length.
"""

import math

import triton
import triton.language as tl

from ascgpu.solvers.densities import IMPOSSIBLE, LN2, STARVED

_IMPOSSIBLE = tl.constexpr(IMPOSSIBLE)
_INF = tl.constexpr(math.inf)
_LN2 = tl.constexpr(LN2)
_STARVED = tl.constexpr(STARVED)
_TWO_PI = tl.constexpr(2 * math.pi)


@triton.jit
def _load_frames(
    x: tl.tensor, rows: tl.tensor, length: tl.tensor, dims: tl.tensor, D: tl.constexpr
) -> tl.tensor:
    """[rows, dims], zero outside the chunk."""
    inside = (rows[:, None] < length) & (dims[None, :] < D)
    return tl.load(x + rows[:, None] * D + dims[None, :], mask=inside, other=0.0)


@triton.jit
def _load_shift(shift: tl.tensor, dims: tl.tensor, D: tl.constexpr) -> tl.tensor:
    """[1, dims]"""
    return tl.load(shift + dims, mask=dims < D, other=0.0)[None, :]


@triton.jit
def _load_transposed(
    matrix: tl.tensor,
    parts: tl.tensor,
    dims: tl.tensor,
    K: tl.tensor,
    D: tl.constexpr,
    STRIDE: tl.constexpr,
) -> tl.tensor:
    """[dims, parts] of K rows of D values."""
    inside = (parts[None, :] < K) & (dims[:, None] < D)
    return tl.load(matrix + parts[None, :] * STRIDE + dims[:, None], mask=inside, other=0.0)


@triton.jit(do_not_specialize=["V"])
def add_chunks_kernel(
    partial: tl.tensor,
    ranges: tl.tensor,
    totals: tl.tensor,
    V: tl.tensor,
    BC: tl.constexpr,
    BV: tl.constexpr,
) -> None:
    """Add chunks' [chunks, V] to their sequences' [N, V], in float64, BC chunks at a time.

    `ranges` has a row for each sequence that has chunks here: itself, its first, and its end.
    """
    program, blocks = tl.program_id(0).to(tl.int64), tl.cdiv(V, BV)
    ranges += 3 * (program // blocks)
    columns = (program % blocks) * BV + tl.arange(0, BV)
    partial += tl.load(ranges + 1) * V
    count = (tl.load(ranges + 2) - tl.load(ranges + 1)).to(tl.int32)
    sums = tl.zeros((BC, BV), tl.float64)
    for first in range(0, count, BC):
        chunks = (first + tl.arange(0, BC)).to(tl.int64)
        inside = (chunks[:, None] < count) & (columns[None, :] < V)
        at = partial + chunks[:, None] * V + columns[None, :]
        sums += tl.load(at, mask=inside, other=0.0).to(tl.float64)
    totals += tl.load(ranges) * V + columns
    earlier = tl.load(totals, mask=columns < V, other=0.0).to(tl.float64)
    tl.store(totals, earlier + tl.sum(sums, 0), mask=columns < V)


@triton.jit
def _quadratic(
    z: tl.tensor, slopes: tl.tensor, curvatures: tl.tensor, sums: tl.tensor
) -> tl.tensor:
    sums = tl.dot(z, slopes, sums, input_precision="tf32x3")
    return tl.dot(z * z, curvatures, sums, input_precision="tf32x3")


@triton.jit
def _log_densities(
    x: tl.tensor,
    shift: tl.tensor,
    linear: tl.tensor,
    bias: tl.tensor,
    rows: tl.tensor,
    length: tl.tensor,
    parts: tl.tensor,
    K: tl.tensor,
    D: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    BD: tl.constexpr,
) -> tl.tensor:
    """[rows, parts] log2 weighted densities, over blocks of dimensions."""
    logs = tl.zeros((BN, BK), tl.float32)
    for first in range(0, D, BD):
        dims = first + tl.arange(0, BD)
        z = _load_frames(x, rows, length, dims, D) - _load_shift(shift, dims, D)
        slopes = _load_transposed(linear, parts, dims, K, D, 2 * D)
        logs = _quadratic(z, slopes, _load_transposed(linear + D, parts, dims, K, D, 2 * D), logs)
    return logs + tl.load(bias + parts, mask=parts < K, other=_IMPOSSIBLE)[None, :]


@triton.jit
def _normalisers(
    x: tl.tensor,
    shift: tl.tensor,
    linear: tl.tensor,
    bias: tl.tensor,
    rows: tl.tensor,
    length: tl.tensor,
    K: tl.tensor,
    D: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    BD: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Each row's largest log2 density and the sum of densities relative to it, block by block."""
    largest = tl.full((BN,), _IMPOSSIBLE, tl.float32)
    norm = tl.zeros((BN,), tl.float32)
    for first in range(0, K, BK):
        parts = first + tl.arange(0, BK)
        logs = _log_densities(x, shift, linear, bias, rows, length, parts, K, D, BN, BK, BD)
        higher = tl.maximum(largest, tl.max(logs, 1))
        norm = norm * tl.exp2(largest - higher) + tl.sum(tl.exp2(logs - higher[:, None]), 1)
        largest = higher
    return largest, norm


@triton.jit(do_not_specialize=["K", "G"])
def score_kernel(
    x: tl.tensor,
    table: tl.tensor,
    shift: tl.tensor,
    linear: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    K: tl.tensor,
    G: tl.tensor,
    D: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    BD: tl.constexpr,
    WHOLE: tl.constexpr,
) -> None:
    # Neighbouring programs share a chunk, so it is read from memory once.
    program = tl.program_id(0).to(tl.int64)
    chunk, mixture = program // G, program % G
    x += tl.load(table + 3 * chunk + 1) * D
    length = tl.load(table + 3 * chunk + 2).to(tl.int32)
    linear += mixture * K * 2 * D
    bias += mixture * K
    if WHOLE:
        parts, dims = tl.arange(0, BK), tl.arange(0, BD)
        origin = _load_shift(shift, dims, D)
        slopes = _load_transposed(linear, parts, dims, K, D, 2 * D)
        curvatures = _load_transposed(linear + D, parts, dims, K, D, 2 * D)
        offsets = tl.load(bias + parts, mask=parts < K, other=_IMPOSSIBLE)[None, :]
    likelihood = tl.zeros((BN,), tl.float32)
    for first in range(0, length, BN):
        rows = first + tl.arange(0, BN)
        if WHOLE:
            z = _load_frames(x, rows, length, dims, D) - origin
            logs = _quadratic(z, slopes, curvatures, tl.zeros((BN, BK), tl.float32)) + offsets
            largest = tl.max(logs, 1)
            norm = tl.sum(tl.exp2(logs - largest[:, None]), 1)
        else:
            largest, norm = _normalisers(x, shift, linear, bias, rows, length, K, D, BN, BK, BD)
        likelihood += tl.where(rows < length, largest + tl.log2(norm), 0.0)
    tl.store(out + program, tl.sum(likelihood))


@triton.jit(do_not_specialize=["K", "MIXTURES"])
def statistics_kernel(
    x: tl.tensor,
    table: tl.tensor,
    shift: tl.tensor,
    linear: tl.tensor,
    bias: tl.tensor,
    active: tl.tensor,
    out: tl.tensor,
    K: tl.tensor,
    MIXTURES: tl.tensor,
    D: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    BD: tl.constexpr,
    WHOLE: tl.constexpr,
) -> None:
    chunk = tl.program_id(0).to(tl.int64)
    parts = tl.program_id(1) * BK + tl.arange(0, BK)
    dims = tl.program_id(2) * BD + tl.arange(0, BD)
    problem = tl.load(table + 3 * chunk)
    x += tl.load(table + 3 * chunk + 1) * D
    length = tl.where(tl.load(active + problem), tl.load(table + 3 * chunk + 2), 0).to(tl.int32)
    mixture = problem % MIXTURES  # one for each problem, or one for all
    shift += mixture * D
    linear += mixture * K * 2 * D
    bias += mixture * K
    origin = _load_shift(shift, dims, D)
    if WHOLE:
        slopes = _load_transposed(linear, parts, dims, K, D, 2 * D)
        curvatures = _load_transposed(linear + D, parts, dims, K, D, 2 * D)
        offsets = tl.load(bias + parts, mask=parts < K, other=_IMPOSSIBLE)[None, :]
    sums = tl.zeros((BK, BD), tl.float32)
    squares = tl.zeros((BK, BD), tl.float32)
    mass = tl.zeros((BN, BK), tl.float32)  # sums across rows are slow, so they wait for the end
    likelihood = tl.zeros((BN,), tl.float32)
    for first in range(0, length, BN):
        rows = first + tl.arange(0, BN)
        z = _load_frames(x, rows, length, dims, D) - origin
        if WHOLE:
            logs = _quadratic(z, slopes, curvatures, tl.zeros((BN, BK), tl.float32)) + offsets
            largest = tl.max(logs, 1)
            densities = tl.exp2(logs - largest[:, None])
            norm = tl.sum(densities, 1)
        else:
            logs = _log_densities(x, shift, linear, bias, rows, length, parts, K, D, BN, BK, BD)
            largest, norm = _normalisers(x, shift, linear, bias, rows, length, K, D, BN, BK, BD)
            densities = tl.exp2(logs - largest[:, None])
        shares = tl.where(rows[:, None] < length, densities * (1 / norm)[:, None], 0.0)
        sums = tl.dot(tl.trans(shares), z, sums, input_precision="tf32x3")
        squares = tl.dot(tl.trans(shares), z * z, squares, input_precision="tf32x3")
        mass += shares
        likelihood += tl.where(rows < length, largest + tl.log2(norm), 0.0)
    out += (chunk * K + parts) * (2 * D + 2)
    inside = (parts[:, None] < K) & (dims[None, :] < D)
    tl.store(out[:, None] + dims[None, :], sums, mask=inside)
    tl.store(out[:, None] + D + dims[None, :], squares, mask=inside)
    once = parts < tl.where(tl.program_id(2) == 0, K, 0)
    tl.store(out + 2 * D, tl.sum(mass, 0), mask=once)
    tl.store(out + 2 * D + 1, tl.where(parts == 0, tl.sum(likelihood), 0.0), mask=once)


@triton.jit(do_not_specialize=["K"])
def m_step_kernel(
    totals: tl.tensor,
    lengths: tl.tensor,
    old_weights: tl.tensor,
    old_means: tl.tensor,
    old_variances: tl.tensor,
    old_likelihood: tl.tensor,
    old_active: tl.tensor,
    weights: tl.tensor,
    means: tl.tensor,
    variances: tl.tensor,
    linear: tl.tensor,
    bias: tl.tensor,
    likelihood: tl.tensor,
    active: tl.tensor,
    regularisation: tl.tensor,
    tolerance: tl.tensor,
    K: tl.tensor,
    D: tl.constexpr,
    BD: tl.constexpr,
) -> None:
    """A program for each component: its M-step and linear form, in float64."""
    component = tl.program_id(0).to(tl.int64)
    problem = component // K
    totals += component * (2 * D + 2)
    moving = tl.load(old_active + problem)
    length = tl.load(lengths + problem).to(tl.float64)
    mass = tl.load(totals + 2 * D)
    fed = mass > _STARVED
    weight = tl.where(moving, tl.where(fed, mass / length, 0.0), tl.load(old_weights + component))
    divisor = tl.maximum(mass, _STARVED)
    volume = tl.zeros((BD,), tl.float64)
    for first in range(0, D, BD):
        dims = first + tl.arange(0, BD)
        inside, at = dims < D, component * D + dims
        mean = tl.load(totals + dims, mask=inside, other=0.0) / divisor
        square = tl.load(totals + D + dims, mask=inside, other=0.0) / divisor
        variance = tl.maximum(square - mean * mean, 0.0) + regularisation
        mean = tl.where(moving, mean, tl.load(old_means + at, mask=inside, other=0.0))
        variance = tl.where(moving, variance, tl.load(old_variances + at, mask=inside, other=1.0))
        tl.store(means + at, mean, mask=inside)
        tl.store(variances + at, variance, mask=inside)
        slope = mean / variance
        tl.store(linear + component * 2 * D + dims, slope / _LN2, mask=inside)
        tl.store(linear + component * 2 * D + D + dims, -0.5 / variance / _LN2, mask=inside)
        volume += tl.where(inside, mean * slope + tl.log(variance * _TWO_PI), 0.0)
    tl.store(weights + component, weight)
    offset = (tl.log(tl.where(weight > 0, weight, 1.0)) - 0.5 * tl.sum(volume)) / _LN2
    tl.store(bias + component, tl.where(weight > 0, tl.maximum(offset, _IMPOSSIBLE), _IMPOSSIBLE))
    if component % K == 0:
        latest = tl.where(moving, tl.load(totals + 2 * D + 1) * _LN2 / length, float("nan"))
        converged = tl.abs(latest - tl.load(old_likelihood + problem)) < tolerance
        tl.store(likelihood + problem, latest)
        tl.store(active + problem, moving & (converged == 0))


@triton.jit
def _nearest(
    x: tl.tensor,
    shift: tl.tensor,
    centres: tl.tensor,
    norms: tl.tensor,
    rows: tl.tensor,
    length: tl.tensor,
    K: tl.tensor,
    D: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    BD: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Each row's squared distance to its nearest centre, and that centre, block by block."""
    least = tl.full((BN,), _INF, tl.float32)
    nearest = tl.zeros((BN,), tl.int32)
    for first_part in range(0, K, BK):
        parts = first_part + tl.arange(0, BK)
        products = tl.zeros((BN, BK), tl.float32)
        squares = tl.zeros((BN,), tl.float32)
        for first_dim in range(0, D, BD):
            dims = first_dim + tl.arange(0, BD)
            z = _load_frames(x, rows, length, dims, D) - _load_shift(shift, dims, D)
            block = _load_transposed(centres, parts, dims, K, D, D)
            products = tl.dot(z, block, products, input_precision="tf32x3")
            squares += tl.sum(z * z, 1)
        costs = tl.load(norms + parts, mask=parts < K, other=_INF)[None, :] - 2 * products
        distance = tl.min(costs, 1) + squares
        nearest = tl.where(distance < least, first_part + tl.argmin(costs, 1), nearest)
        least = tl.minimum(distance, least)
    return least, nearest


@triton.jit(do_not_specialize=["K", "S"])
def kmeans_kernel(
    x: tl.tensor,
    table: tl.tensor,
    shift: tl.tensor,
    centres: tl.tensor,
    norms: tl.tensor,
    out: tl.tensor,
    K: tl.tensor,
    S: tl.tensor,
    D: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    BD: tl.constexpr,
    WHOLE: tl.constexpr,
    MEASURE: tl.constexpr,
) -> None:
    program = tl.program_id(0).to(tl.int64)
    chunk = program // S
    parts = tl.program_id(1) * BK + tl.arange(0, BK)
    dims = tl.program_id(2) * BD + tl.arange(0, BD)
    problem = tl.load(table + 3 * chunk)
    x += tl.load(table + 3 * chunk + 1) * D
    shift += problem * D
    centres += (problem * S + program % S) * K * D
    norms += (problem * S + program % S) * K  # |centre|², or infinity where it is not live
    offsets = tl.load(norms + parts, mask=parts < K, other=_INF)
    length = tl.where(tl.min(offsets) < _INF, tl.load(table + 3 * chunk + 2), 0).to(tl.int32)
    origin = _load_shift(shift, dims, D)
    if WHOLE:
        block = _load_transposed(centres, parts, dims, K, D, D)
    sums = tl.zeros((BK, BD), tl.float32)
    sizes = tl.zeros((BN, BK), tl.float32)  # sums across rows are slow, so they wait for the end
    squares = tl.zeros((BN, BK), tl.float32)
    spreads = tl.zeros((BN, BK), tl.float32)
    for first in range(0, length, BN):
        rows = first + tl.arange(0, BN)
        z = _load_frames(x, rows, length, dims, D) - origin
        if WHOLE:
            costs = offsets[None, :] - 2 * tl.dot(z, block, input_precision="tf32x3")
            least, nearest = tl.min(costs, 1) + tl.sum(z * z, 1), tl.argmin(costs, 1)
        else:
            least, nearest = _nearest(x, shift, centres, norms, rows, length, K, D, BN, BK, BD)
        members = ((nearest[:, None] == parts[None, :]) & (rows[:, None] < length)).to(tl.float32)
        sizes += members
        if MEASURE:
            least = tl.maximum(least, 0.0)
            squares += members * least[:, None]
            spreads += members * tl.sqrt(least)[:, None]
        else:
            sums = tl.dot(tl.trans(members), z, sums, input_precision="tf32x3")
    if MEASURE:
        out += (program * K + parts) * 3
        tl.store(out, tl.sum(squares, 0), mask=parts < K)
        tl.store(out + 1, tl.sum(spreads, 0), mask=parts < K)
        tl.store(out + 2, tl.sum(sizes, 0), mask=parts < K)
    else:
        out += (program * K + parts) * (D + 1)
        inside = (parts[:, None] < K) & (dims[None, :] < D)
        tl.store(out[:, None] + dims[None, :], sums, mask=inside)
        tl.store(out + D, tl.sum(sizes, 0), mask=parts < tl.where(tl.program_id(2) == 0, K, 0))
