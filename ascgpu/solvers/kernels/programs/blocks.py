"""What the programs share: loading blocks, and adding up their chunks' sums."""

import triton
import triton.language as tl


@triton.jit
def load_frames(
    x: tl.tensor, rows: tl.tensor, length: tl.tensor, dims: tl.tensor, D: tl.constexpr
) -> tl.tensor:
    """[rows, dims], zero outside the chunk."""
    inside = (rows[:, None] < length) & (dims[None, :] < D)
    return tl.load(x + rows[:, None] * D + dims[None, :], mask=inside, other=0.0)


@triton.jit
def load_shift(shift: tl.tensor, dims: tl.tensor, D: tl.constexpr) -> tl.tensor:
    """[1, dims]"""
    return tl.load(shift + dims, mask=dims < D, other=0.0)[None, :]


@triton.jit
def load_transposed(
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
