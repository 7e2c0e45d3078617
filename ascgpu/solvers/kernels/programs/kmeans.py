"""One step of k-means."""

import triton
import triton.language as tl

from ascgpu.solvers.kernels.programs.blocks import load_frames, load_shift, load_transposed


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
    least = tl.full((BN,), float("inf"), tl.float32)
    nearest = tl.zeros((BN,), tl.int32)
    for first_part in range(0, K, BK):
        parts = first_part + tl.arange(0, BK)
        products = tl.zeros((BN, BK), tl.float32)
        squares = tl.zeros((BN,), tl.float32)
        for first_dim in range(0, D, BD):
            dims = first_dim + tl.arange(0, BD)
            z = load_frames(x, rows, length, dims, D) - load_shift(shift, dims, D)
            block = load_transposed(centres, parts, dims, K, D, D)
            products = tl.dot(z, block, products, input_precision="tf32x3")
            squares += tl.sum(z * z, 1)
        costs = tl.load(norms + parts, mask=parts < K, other=float("inf"))[None, :] - 2 * products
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
    offsets = tl.load(norms + parts, mask=parts < K, other=float("inf"))
    length = tl.where(tl.min(offsets) < float("inf"), tl.load(table + 3 * chunk + 2), 0).to(
        tl.int32
    )
    origin = load_shift(shift, dims, D)
    if WHOLE:
        block = load_transposed(centres, parts, dims, K, D, D)
    sums = tl.zeros((BK, BD), tl.float32)
    sizes = tl.zeros((BN, BK), tl.float32)  # sums across rows are slow, so they wait for the end
    squares = tl.zeros((BN, BK), tl.float32)
    spreads = tl.zeros((BN, BK), tl.float32)
    for first in range(0, length, BN):
        rows = first + tl.arange(0, BN)
        z = load_frames(x, rows, length, dims, D) - origin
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
        tl.store(out + D, tl.sum(sizes, 0), mask=(parts < K) & (tl.program_id(2) == 0))
