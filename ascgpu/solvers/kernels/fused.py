"""The passes of `tiled` as Triton kernels: one launch serves every problem of a batch.

A program walks one chunk of one sequence and writes its own partial sums, so there are no atomics
and a result is the same on every run. Wider problems are covered by blocks of components and of
dimensions. Products use three TF32 terms, because one is too coarse for the expanded square.
"""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from ascgpu.core.frames import Frames
from ascgpu.solvers.kernels import IMPOSSIBLE

CHUNK = 1024  # rows that a program walks
LAUNCH = {"num_warps": 4, "num_stages": 1}
_WAVE_VALUES = 1 << 27  # floats of frames, or of partial sums, that one launch may hold
_FEW = tl.constexpr(16)
_IMPOSSIBLE = tl.constexpr(IMPOSSIBLE)


@triton.jit
def _centred(
    x: tl.tensor,
    shift: tl.tensor,
    rows: tl.tensor,
    length: tl.tensor,
    dims: tl.tensor,
    D: tl.constexpr,
) -> tl.tensor:
    """[rows, dims] of x - shift, zero outside the chunk."""
    inside = (rows[:, None] < length) & (dims[None, :] < D)
    values = tl.load(x + rows[:, None] * D + dims[None, :], mask=inside, other=0.0)
    return tl.where(inside, values - tl.load(shift + dims, mask=dims < D, other=0.0)[None, :], 0.0)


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
    """[rows, parts] log2 weighted densities."""
    logs = tl.zeros((BN, BK), tl.float32)
    for first in range(0, D, BD):
        dims = first + tl.arange(0, BD)
        z = _centred(x, shift, rows, length, dims, D)
        at = linear + parts[None, :] * (2 * D) + dims[:, None]
        inside = (parts[None, :] < K) & (dims[:, None] < D)
        logs = tl.dot(z, tl.load(at, mask=inside, other=0.0), logs, input_precision="tf32x3")
        logs = tl.dot(
            z * z, tl.load(at + D, mask=inside, other=0.0), logs, input_precision="tf32x3"
        )
    return logs + tl.load(bias + parts, mask=parts < K, other=_IMPOSSIBLE)[None, :]


@triton.jit
def _log_likelihoods(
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
    top = tl.full((BN,), _IMPOSSIBLE, tl.float32)
    norm = tl.zeros((BN,), tl.float32)
    for first in range(0, K, BK):
        parts = first + tl.arange(0, BK)
        logs = _log_densities(x, shift, linear, bias, rows, length, parts, K, D, BN, BK, BD)
        higher = tl.maximum(top, tl.max(logs, 1))
        norm = norm * tl.exp2(top - higher) + tl.sum(tl.exp2(logs - higher[:, None]), 1)
        top = higher
    return top, norm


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
) -> None:
    # Neighbouring programs share a chunk, so it is read from memory once.
    program = tl.program_id(0).to(tl.int64)
    chunk, mixture = program // G, program % G
    x += tl.load(table + 3 * chunk + 1) * D
    length = tl.load(table + 3 * chunk + 2).to(tl.int32)
    linear += mixture * K * 2 * D
    bias += mixture * K
    total = tl.zeros((BN,), tl.float32)
    for first in range(0, length, BN):
        rows = first + tl.arange(0, BN)
        top, norm = _log_likelihoods(x, shift, linear, bias, rows, length, K, D, BN, BK, BD)
        total += tl.where(rows < length, top + tl.log2(norm), 0.0)
    tl.store(out + program, tl.sum(total))


@triton.jit(do_not_specialize=["K"])
def statistics_kernel(
    x: tl.tensor,
    table: tl.tensor,
    shift: tl.tensor,
    linear: tl.tensor,
    bias: tl.tensor,
    active: tl.tensor,
    out: tl.tensor,
    K: tl.tensor,
    D: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    BD: tl.constexpr,
) -> None:
    chunk = tl.program_id(0).to(tl.int64)
    parts = tl.program_id(1) * BK + tl.arange(0, BK)
    dims = tl.program_id(2) * BD + tl.arange(0, BD)
    problem = tl.load(table + 3 * chunk)
    x += tl.load(table + 3 * chunk + 1) * D
    length = tl.where(tl.load(active + problem), tl.load(table + 3 * chunk + 2), 0).to(tl.int32)
    shift += problem * D
    linear += problem * K * 2 * D
    bias += problem * K
    sums = tl.zeros((BK, BD), tl.float32)
    squares = tl.zeros((BK, BD), tl.float32)
    mass = tl.zeros((BK,), tl.float32)
    likelihood = tl.zeros((BN,), tl.float32)
    for first in range(0, length, BN):
        rows = first + tl.arange(0, BN)
        logs = _log_densities(x, shift, linear, bias, rows, length, parts, K, D, BN, BK, BD)
        if BK == _FEW:  # all components are in this block
            top = tl.max(logs, 1)
            norm = tl.sum(tl.exp2(logs - top[:, None]), 1)
        else:
            top, norm = _log_likelihoods(x, shift, linear, bias, rows, length, K, D, BN, BK, BD)
        shares = tl.where(rows[:, None] < length, tl.exp2(logs - top[:, None]) / norm[:, None], 0.0)
        z = _centred(x, shift, rows, length, dims, D)
        sums = tl.dot(tl.trans(shares), z, sums, input_precision="tf32x3")
        squares = tl.dot(tl.trans(shares), z * z, squares, input_precision="tf32x3")
        mass += tl.sum(shares, 0)
        likelihood += tl.where(rows < length, top + tl.log2(norm), 0.0)
    out += (chunk * K + parts) * (2 * D + 2)
    inside = (parts[:, None] < K) & (dims[None, :] < D)
    tl.store(out[:, None] + dims[None, :], sums, mask=inside)
    tl.store(out[:, None] + D + dims[None, :], squares, mask=inside)
    once = (parts < K) & (tl.program_id(2) == 0)
    tl.store(out + 2 * D, mass, mask=once)
    tl.store(out + 2 * D + 1, tl.where(parts == 0, tl.sum(likelihood), 0.0), mask=once)


@triton.jit(do_not_specialize=["K", "S"])
def kmeans_kernel(
    x: tl.tensor,
    table: tl.tensor,
    shift: tl.tensor,
    centres: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    K: tl.tensor,
    S: tl.tensor,
    D: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    BD: tl.constexpr,
) -> None:
    program = tl.program_id(0).to(tl.int64)
    chunk = program // S
    parts = tl.program_id(1) * BK + tl.arange(0, BK)
    dims = tl.program_id(2) * BD + tl.arange(0, BD)
    problem = tl.load(table + 3 * chunk)
    x += tl.load(table + 3 * chunk + 1) * D
    shift += problem * D
    centres += (problem * S + program % S) * K * D
    bias += (problem * S + program % S) * K  # |centre|², or infinity where it is not live
    any_live = tl.min(tl.load(bias + parts, mask=parts < K, other=float("inf"))) < float("inf")
    length = tl.where(any_live, tl.load(table + 3 * chunk + 2), 0).to(tl.int32)
    sums = tl.zeros((BK, BD), tl.float32)
    sizes = tl.zeros((BK,), tl.float32)
    squares = tl.zeros((BK,), tl.float32)
    spreads = tl.zeros((BK,), tl.float32)
    for first in range(0, length, BN):
        rows = first + tl.arange(0, BN)
        least = tl.full((BN,), float("inf"), tl.float32)
        nearest = tl.zeros((BN,), tl.int32)
        for first_rival in range(0, K, BK):
            rivals = first_rival + tl.arange(0, BK)
            products = tl.zeros((BN, BK), tl.float32)
            norms = tl.zeros((BN,), tl.float32)
            for first_dim in range(0, D, BD):
                across = first_dim + tl.arange(0, BD)
                z = _centred(x, shift, rows, length, across, D)
                inside = (rivals[None, :] < K) & (across[:, None] < D)
                c = tl.load(centres + rivals[None, :] * D + across[:, None], mask=inside, other=0.0)
                products = tl.dot(z, c, products, input_precision="tf32x3")
                norms += tl.sum(z * z, 1)
            offsets = tl.load(bias + rivals, mask=rivals < K, other=float("inf"))
            costs = offsets[None, :] - 2 * products
            distance = tl.min(costs, 1) + norms
            nearest = tl.where(distance < least, first_rival + tl.argmin(costs, 1), nearest)
            least = tl.minimum(distance, least)
        members = ((nearest[:, None] == parts[None, :]) & (rows[:, None] < length)).to(tl.float32)
        own = _centred(x, shift, rows, length, dims, D)
        sums = tl.dot(tl.trans(members), own, sums, input_precision="tf32x3")
        least = tl.maximum(least, 0.0)
        sizes += tl.sum(members, 0)
        squares += tl.sum(members * least[:, None], 0)
        spreads += tl.sum(members * tl.sqrt(least)[:, None], 0)
    out += (program * K + parts) * (D + 3)
    tl.store(out[:, None] + dims[None, :], sums, mask=(parts[:, None] < K) & (dims[None, :] < D))
    once = (parts < K) & (tl.program_id(2) == 0)
    tl.store(out + D, sizes, mask=once)
    tl.store(out + D + 1, squares, mask=once)
    tl.store(out + D + 2, spreads, mask=once)


def blocks(components: int, width: int) -> dict[str, int]:
    """Block sizes. Counts up to 16 share one, so a sweep over them compiles a kernel once.

    They are chosen so that the compiler spills few registers, and have not been timed on a GPU.
    """
    across = min(64, max(16, triton.next_power_of_2(width)))
    return {
        "D": width,
        "BN": 32,
        "BK": _FEW.value if components <= _FEW.value else 64,
        "BD": across,
    }


# Uploading a table makes the host wait for the GPU, so a loop's iterations share one.
_plans: WeakKeyDictionary[Frames, dict[Any, list[Any]]] = WeakKeyDictionary()


def _plan(frames: Frames, wave: int, device: torch.device) -> list[Any]:
    """For each launch: its chunks, their (owner, start, length) table, and chunks per owner."""
    known = _plans.setdefault(frames, {})
    if (wave, device) not in known:
        owners, chunks = frames.chunks(CHUNK)
        launches = known[wave, device] = []
        for first in range(0, len(owners), wave):
            which = np.arange(first, min(first + wave, len(owners)))
            some = chunks.select(which)
            resident = frames.values.device == device
            starts = some.starts if resident else some.lengths.cumsum() - some.lengths
            table = np.stack([owners[which], starts, some.lengths], 1)
            counts = np.bincount(owners[which], minlength=len(frames))
            launches.append((some, *(torch.as_tensor(a, device=device) for a in (table, counts))))
    return known[wave, device]


def _add_chunks(
    frames: Frames, like: Tensor, shape: tuple[int, ...], launch: Callable[..., None]
) -> Tensor:
    """Run `launch(values, table, partial sums)` over all chunks, and add up each sequence's."""
    wave = max(1, _WAVE_VALUES // max(int(np.prod(shape)), CHUNK * frames.width))
    totals = like.new_zeros(len(frames), *shape, dtype=torch.float64)
    with torch.cuda.device(like.device if like.is_cuda else -1):
        for some, table, counts in _plan(frames, wave, like.device):
            resident = frames.values.device == like.device
            partial = like.new_empty(len(table), *shape)
            launch(frames.values if resident else some.gather().to(like.device), table, partial)
            totals += torch.segment_reduce(partial.double(), "sum", lengths=counts, unsafe=True)
    return totals


def gmm_statistics(
    frames: Frames, shift: Tensor, linear: Tensor, bias: Tensor, counts: np.ndarray, active: Tensor
) -> Tensor:
    size, sizes = bias.shape[1], blocks(bias.shape[1], frames.width)

    def launch(values: Tensor, table: Tensor, out: Tensor) -> None:
        grid = len(table), triton.cdiv(size, sizes["BK"]), triton.cdiv(frames.width, sizes["BD"])
        statistics_kernel[grid](
            values, table, shift, linear, bias, active, out, size, **sizes, **LAUNCH
        )

    return _add_chunks(frames, linear, (size, 2 * frames.width + 2), launch)


def gmm_scores(frames: Frames, shift: Tensor, linear: Tensor, bias: Tensor) -> Tensor:
    mixtures, size = bias.shape
    sizes = blocks(size, frames.width)

    def launch(values: Tensor, table: Tensor, out: Tensor) -> None:
        score_kernel[(len(table) * mixtures,)](
            values, table, shift, linear, bias, out, size, mixtures, **sizes, **LAUNCH
        )

    return _add_chunks(frames, linear, (mixtures,), launch)


def kmeans_step(
    frames: Frames, shift: Tensor, centres: Tensor, live: Tensor, measure: bool
) -> Tensor:
    solutions, size, width = centres.shape[1:]
    sizes = blocks(size, width)
    bias = centres.square().sum(3).masked_fill(~live, float("inf")).contiguous()

    def launch(values: Tensor, table: Tensor, out: Tensor) -> None:
        grid = (
            len(table) * solutions,
            triton.cdiv(size, sizes["BK"]),
            triton.cdiv(width, sizes["BD"]),
        )
        kmeans_kernel[grid](
            values,
            table,
            shift,
            centres.contiguous(),
            bias,
            out,
            size,
            solutions,
            **sizes,
            **LAUNCH,
        )

    return _add_chunks(frames, centres, (solutions, size, width + 3), launch)
