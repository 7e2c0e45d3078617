"""Where large arrays live: on the GPU, in memory, or in a file that the system pages in."""

import math
import os
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ascgpu.core.files import require_space

# A run holds at most three large arrays: the features, a fold's scaled copy, and a part of it.
LARGE_ARRAYS = 3
_SMALL = 1 << 16  # bytes that are not worth a file
_RECYCLED = 1 << 25  # bytes. The C library reuses smaller blocks by itself
_HEADROOM = 1.4  # for a final fit after its folds. Pages cost nothing until they are written
_MOST_SLACK = 3  # a block's size over its array's


@dataclass(frozen=True)
class Budget:
    host_gb: float = 3.0
    gpu_gb: float | None = None  # None: what is free when the run starts
    spill_dir: Path | None = None  # None: the system's temporary folder


def _in_memory(size: int) -> np.ndarray:
    return np.empty(size, np.uint8)  # NumPy asks for huge pages, and torch does not


def _in_a_file(size: int) -> np.ndarray:
    folder = _budget.get().spill_dir or Path(tempfile.gettempdir())
    require_space(folder, size)
    with tempfile.TemporaryFile(dir=folder) as file:
        if hasattr(os, "posix_fallocate"):  # else a disk that fills later kills the process
            os.posix_fallocate(file.fileno(), 0, size)
        return np.memmap(file, np.uint8, "w+", shape=size)


class _Blocks:
    """Large blocks of bytes, each lent again once its array has gone.

    Every fold wants arrays like the last one's, and fresh pages cost more than filling them does.
    """

    def __init__(self, make: Callable[[int], np.ndarray]) -> None:
        self._make = make
        self._loans: list[tuple[np.ndarray, weakref.ref[np.ndarray]]] = []

    def lend(self, size: int) -> np.ndarray:
        """Idle blocks make way for a new one, so they never raise the peak."""
        idle = sorted((block for block, array in self._loans if array() is None), key=len)
        if suitable := [block for block in idle if size <= len(block) <= _MOST_SLACK * size]:
            block, released = suitable[0], suitable[:1]
        else:
            block = self._make(int(_HEADROOM * size))
            released = idle[: 1 + np.cumsum([*map(len, idle)]).searchsorted(len(block))]
        self._loans = [loan for loan in self._loans if not any(loan[0] is b for b in released)]
        array = block[:size]
        self._loans.append((block, weakref.ref(array)))
        return array


_budget = ContextVar("budget", default=Budget())  # noqa: B039 (it is frozen)
_blocks: ContextVar[dict[object, _Blocks]] = ContextVar("blocks")
_free_at_start: ContextVar[dict[torch.device, float]] = ContextVar("free_at_start")


@contextmanager
def limited_to(budget: Budget) -> Iterator[None]:
    budget_token, blocks_token = _budget.set(budget), _blocks.set({})
    free_token = _free_at_start.set({})
    try:
        yield
    finally:
        _budget.reset(budget_token)
        _blocks.reset(blocks_token)
        _free_at_start.reset(free_token)


def _free(gpu: torch.device) -> int:
    """Bytes. The driver counts torch's idle blocks as used, but torch can use them again."""
    idle = torch.cuda.memory_reserved(gpu) - torch.cuda.memory_allocated(gpu)
    return torch.cuda.mem_get_info(gpu)[0] + idle


def limit(device: torch.device) -> float:
    """The budget there, in bytes."""
    budget = _budget.get()
    if device.type == "cpu":
        return budget.host_gb * 1e9
    if budget.gpu_gb:
        return budget.gpu_gb * 1e9
    # A run asks before it holds anything. Asking again would count its own arrays twice.
    free = _free_at_start.get({})
    if device not in free:
        free[device] = _free(device)
    return 0.8 * free[device]


def working_bytes(device: torch.device, parts: int, most: int) -> int:
    """For a buffer that may take one of `parts` of the budget there.

    It is a power of two, to which torch rounds pinned memory, and so seldom varies between runs.
    """
    allowed = max(_SMALL, int(limit(device) / parts))
    return min(most, 1 << (allowed.bit_length() - 1))


def fits(size: int, device: torch.device) -> bool:
    """Whether an array of `size` bytes is within the budget there."""
    return size * LARGE_ARRAYS <= limit(device)


def allocate(
    shape: tuple[int, ...],
    device: torch.device,
    share: float = 1,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    """An empty array, as near to `device` as the budget allows.

    If it is a `share` of several that are held together, the budget must allow all of them.
    """
    size = dtype.itemsize * math.prod(shape)
    together = int(size / share)
    if size <= _SMALL or (device.type != "cpu" and fits(together, device)):
        return torch.empty(shape, dtype=dtype, device=device)
    make = _in_memory if fits(together, torch.device("cpu")) else _in_a_file
    if share == 1 and size >= _RECYCLED:  # a share is of the features, which outlast every fold
        make = _blocks.get({}).setdefault(make, _Blocks(make)).lend
    return torch.from_numpy(make(size)).view(dtype).view(shape)


def take(values: Tensor, rows: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """A copy of these rows of [N, D], within the budget."""
    taken = allocate((len(rows), values.shape[1]), device)
    index = rows if isinstance(rows, Tensor) else torch.from_numpy(rows)
    index = index.to(values.device, non_blocking=not values.is_cpu)
    if taken.device == values.device:
        return torch.index_select(values, 0, index, out=taken)
    step = 1 << 18  # rows that are held twice on their way between devices
    for some, target in zip(index.split(step), taken.split(step), strict=True):
        target.copy_(values.index_select(0, some))
    return taken
