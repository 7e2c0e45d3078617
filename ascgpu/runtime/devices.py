"""Choosing a device, and sharing a host's GPUs among the jobs of a sweep."""

import itertools
import socket
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from ascgpu.core.errors import UserError
from ascgpu.core.settings import checked
from ascgpu.runtime.console import log
from ascgpu.runtime.options import DeviceName

CPU = torch.device("cpu")
_LEAST_FREE_GB = 1.0


@cache
def _failure_on(index: int) -> str | None:
    """Why torch cannot compute on this GPU, such as having no code for its architecture."""
    try:
        with warnings.catch_warnings(action="ignore"):  # torch's own account fills a screen
            # This also loads the linear algebra, which fails if two threads do so at once.
            torch.linalg.inv(torch.ones(1, 1, device=torch.device("cuda", index))).item()
    except RuntimeError as error:
        return str(error).strip().partition("\n")[0]
    return None


def choose(name: str, gpus: Sequence[int] | None = None) -> list[torch.device]:
    """The devices that may be used, the preferred one first."""
    checked("device", name, DeviceName)
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return [CPU]
    if not torch.cuda.is_available():
        raise UserError(f"device={name}, but torch finds no CUDA GPU. Use device=cpu or auto.")
    count = torch.cuda.device_count()
    indices = [int(name.partition(":")[2])] if ":" in name else gpus or range(count)
    if absent := [index for index in indices if index >= count]:
        raise UserError(
            f"There is no GPU {absent[0]}: {count} are visible, numbered from 0 "
            "within CUDA_VISIBLE_DEVICES."
        )
    for place, index in enumerate(indices):  # trying a GPU costs memory on it, so stop early
        if not (failure := _failure_on(index)):
            return [torch.device("cuda", usable) for usable in indices[place:]]
    if name != "auto":
        raise UserError(f"torch cannot use the GPU ({failure}). Use device=cpu.")
    log.warning(f"Using the CPU, because torch cannot use the GPU ({failure}).")
    return [CPU]


@contextmanager
def claim(
    name: str, gpus: Sequence[int] | None, need_gb: float | None, locks: Path | None
) -> Iterator[torch.device]:
    """Hold a GPU of `gpus` that no other job holds and that has memory free; wait for a turn.

    A run on its own gives no `locks`, and takes the first GPU at once.
    """
    pool = choose(name, gpus)
    if locks is None or pool == [CPU]:
        yield pool[0]
        return
    need = need_gb or _LEAST_FREE_GB
    locks.mkdir(parents=True, exist_ok=True)
    for attempt in itertools.count():
        unfit = 0
        for gpu in pool:
            identity = torch.cuda.get_device_properties(gpu).uuid
            lock = FileLock(locks / f"{socket.gethostname()}-{identity}.lock")
            with suppress(Timeout):
                lock.acquire(blocking=False)
            if not lock.is_locked:
                continue
            try:
                if not _failure_on(gpu.index) and torch.cuda.mem_get_info(gpu)[0] >= need * 1e9:
                    yield gpu
                    return
                unfit += 1
            finally:
                torch.cuda.empty_cache()
                lock.release()
        if unfit == len(pool):
            break
        if not attempt:
            log.info("Waiting for a GPU that another job holds.")
        time.sleep(0.5)
    if name != "auto":
        raise UserError(f"No GPU has {need} GB free. Lower gpu_memory_gb, or use device=cpu.")
    log.warning(f"Using the CPU, because no GPU has {need} GB free.")
    yield CPU


def name_of(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
