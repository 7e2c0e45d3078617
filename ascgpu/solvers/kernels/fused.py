"""The functions of `tiled` on Triton kernels: one launch serves every problem of a batch."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from ascgpu.core.frames import Frames, upload
from ascgpu.solvers.densities import EmState
from ascgpu.solvers.kernels import FUSED_MULTIPLY_ADDS, programs, smo_program
from ascgpu.solvers.kernels.tiled import BLOCK, SMO_ROUND, SmoState

CHUNK = 1024  # rows that a program walks
ADDING = {"BC": 16, "BV": 128}
_WAVE_VALUES = 1 << 27  # floats of partial sums, or of streamed frames, that one launch may hold
_FEW = 16
_SMO_STEPS = 64 * SMO_ROUND  # at most in a launch, so that it ends before a display's watchdog acts


def blocks(components: int, width: int, stages: int = 1) -> dict[str, Any]:
    """Block sizes and launch options; `stages` is for a model that one block holds.

    Counts up to 16 share a block size, so a sweep over them compiles a kernel once.
    """
    whole = components <= _FEW and width <= 64
    return {
        "D": width,
        "BN": 64 if whole else 32,
        "BK": _FEW if components <= _FEW else 64,
        "BD": min(64, max(16, next_power_of_2(width))),
        "WHOLE": whole,
        "num_warps": 4,
        "num_stages": stages if whole else 1,
        **FUSED_MULTIPLY_ADDS,
    }


class _Wave(NamedTuple):
    """The chunks of one launch, and the tables that tell the kernels of them."""

    chunks: Frames
    table: Tensor  # [chunks, 3] sequence, first row, length
    ranges: Tensor  # [sequences, 3] sequence, first chunk, end


# A loop's iterations share their tables.
_plans: WeakKeyDictionary[Frames, dict[tuple[int, torch.device], list[_Wave]]] = WeakKeyDictionary()


def _waves(frames: Frames, most_chunks: int, device: torch.device) -> list[_Wave]:
    plans = _plans.setdefault(frames, {})
    if (most_chunks, device) not in plans:
        owners, chunks = frames.chunks(CHUNK)
        waves = []
        for first in range(0, len(owners), most_chunks):
            which = np.arange(first, min(first + most_chunks, len(owners)))
            some = chunks.select(which)
            resident = frames.values.device == device
            starts = some.starts if resident else some.lengths.cumsum() - some.lengths
            table = np.stack([owners[which], starts, some.lengths], 1)
            sequences, firsts, counts = np.unique(
                table[:, 0], return_index=True, return_counts=True
            )
            ranges = np.stack([sequences, firsts, firsts + counts], 1)
            waves.append(_Wave(some, upload(table, device), upload(ranges, device)))
        plans[most_chunks, device] = waves
    return plans[most_chunks, device]


def _on(device: torch.device) -> torch.cuda.device:
    """Triton launches on the current GPU. Its interpreter needs none."""
    return torch.cuda.device(device if device.type == "cuda" else -1)


def _add_chunks(
    frames: Frames, totals: Tensor, launch: Callable[[Tensor, Tensor, Tensor], None]
) -> Tensor:
    """Run `launch(values, table, partial sums)` over all chunks, and add to `totals` [N, ...]."""
    device, size = totals.device, math.prod(totals.shape[1:])
    resident = frames.values.device == device
    most_chunks = max(1, _WAVE_VALUES // max(size, 0 if resident else CHUNK * frames.width))
    with _on(device):
        for chunks, table, ranges in _waves(frames, most_chunks, device):
            partial = totals.new_empty(len(table), size, dtype=torch.float32)
            launch(frames.values if resident else chunks.gather().to(device), table, partial)
            grid = (len(ranges) * cdiv(size, ADDING["BV"]),)
            programs.add_chunks_kernel[grid](
                partial, ranges, totals, size, **ADDING, **FUSED_MULTIPLY_ADDS
            )
    return totals


def gmm_statistics(
    frames: Frames,
    shift: Tensor,
    linear: Tensor,
    bias: Tensor,
    counts: np.ndarray,
    active: Tensor,
    dtype: torch.dtype = torch.float64,
) -> Tensor:
    (mixtures, size), width = bias.shape, frames.width
    options = blocks(size, width, stages=2)
    inputs = [part.contiguous() for part in (shift, linear, bias, active)]

    def launch(values: Tensor, table: Tensor, out: Tensor) -> None:
        grid = len(table), cdiv(size, options["BK"]), cdiv(width, options["BD"])
        programs.statistics_kernel[grid](values, table, *inputs, out, size, mixtures, **options)

    return _add_chunks(
        frames, bias.new_zeros(len(frames), size, 2 * width + 2, dtype=dtype), launch
    )


def gmm_m_step(
    totals: Tensor, state: EmState, lengths: Tensor, regularisation: float, tolerance: float
) -> EmState:
    problems, size, width = state.means.shape
    old = state.weights, state.means, state.variances, state.likelihood, state.active
    new = EmState(*(part.new_empty(part.shape) for part in state))
    scalars = float(regularisation), float(tolerance), size
    with _on(totals.device):
        programs.m_step_kernel[(problems * size,)](
            totals, lengths, *old, *new, *scalars, D=width, BD=128, **FUSED_MULTIPLY_ADDS
        )
    return new


def gmm_scores(frames: Frames, shift: Tensor, linear: Tensor, bias: Tensor) -> Tensor:
    mixtures, size = bias.shape
    options = blocks(size, frames.width)
    inputs = [part.contiguous() for part in (shift, linear, bias)]

    def launch(values: Tensor, table: Tensor, out: Tensor) -> None:
        grid = (len(table) * mixtures,)
        programs.score_kernel[grid](values, table, *inputs, out, size, mixtures, **options)

    return _add_chunks(frames, bias.new_zeros(len(frames), mixtures, dtype=torch.float64), launch)


def kmeans_step(
    frames: Frames, shift: Tensor, centres: Tensor, live: Tensor, measure: bool
) -> Tensor:
    solutions, size, width = centres.shape[1:]
    options = blocks(size, width) | {"MEASURE": measure}
    norms = centres.square().sum(3).masked_fill_(~live, math.inf)
    inputs = [part.contiguous() for part in (shift, centres, norms)]

    def launch(values: Tensor, table: Tensor, out: Tensor) -> None:
        across = 1 if measure else cdiv(width, options["BD"])
        grid = len(table) * solutions, cdiv(size, options["BK"]), across
        programs.kmeans_kernel[grid](values, table, *inputs, out, size, solutions, **options)

    totals = centres.new_zeros(*live.shape, 3 if measure else width + 1, dtype=torch.float64)
    return _add_chunks(frames, totals, launch)


def smo_blocks(points: int) -> dict[str, Any]:
    """Block sizes and launch options, in three sizes so that few kernels are compiled."""
    warps = 1 if points <= 256 else 4 if points <= 4096 else 16
    sizes = {"BLOCK": BLOCK, "ROUND": SMO_ROUND, "BN": 128 * warps, **FUSED_MULTIPLY_ADDS}
    return sizes | {"num_warps": warps, "num_stages": 1}  # no load may run ahead of a barrier


def smo_solve_(table: Tensor, problems: SmoState, tolerance: float, most_steps: int) -> int:
    count, points = problems.bounds.shape
    steps = problems.starts.new_zeros(count)
    slowest = limit = 0
    with _on(table.device):
        while slowest == limit < most_steps:
            limit = min(limit + _SMO_STEPS, most_steps)
            smo_program.smo_kernel[(count,)](
                table, *problems, steps, float(tolerance), limit, points, **smo_blocks(points)
            )
            slowest = int(steps.max())
    return slowest
