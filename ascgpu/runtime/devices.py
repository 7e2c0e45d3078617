"""Choosing a device, and sharing a host's GPUs among the jobs of a sweep."""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from ascgpu.core.errors import UserError
from ascgpu.core.settings import check
from ascgpu.runtime.console import say

_LEAST_FREE_GB = 1.0


def choose(name: str) -> torch.device:
    check("device", name)
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise UserError(f"device={name}, but torch finds no CUDA GPU. Use device=cpu or auto.")
    return _gpu(int(name.partition(":")[2] or 0))


def _gpu(index: int) -> torch.device:
    if index >= torch.cuda.device_count():
        raise UserError(
            f"There is no GPU {index}: {torch.cuda.device_count()} are visible, numbered from 0 "
            "within CUDA_VISIBLE_DEVICES."
        )
    return torch.device("cuda", index)


@contextmanager
def claim(
    name: str, gpus: list[int] | None, need_gb: float | None, locks: Path | None
) -> Iterator[torch.device]:
    """Hold a GPU of `gpus` that no other job holds and that has memory free; wait for a turn.

    A run on its own gives no `locks`, and takes the first GPU at once.
    """
    device = choose(name)
    if device.type == "cpu":
        yield device
        return
    pool = [device] if ":" in name else [*map(_gpu, gpus or range(torch.cuda.device_count()))]
    if locks is None:
        yield pool[0]
        return
    need = need_gb or _LEAST_FREE_GB
    locks.mkdir(parents=True, exist_ok=True)
    waiting = False
    while True:
        short = 0
        for gpu in pool:
            identity = torch.cuda.get_device_properties(gpu).uuid
            lock = FileLock(locks / f"{socket.gethostname()}-{identity}.lock")
            with suppress(Timeout):
                lock.acquire(blocking=False)
            if not lock.is_locked:
                continue
            try:
                if torch.cuda.mem_get_info(gpu)[0] >= need * 1e9:
                    yield gpu
                    return
                short += 1
            finally:
                torch.cuda.empty_cache()
                lock.release()
        if short == len(pool):
            raise UserError(f"No GPU has {need} GB free. Lower gpu_memory_gb, or use device=cpu.")
        if not waiting:
            say("Waiting for a GPU that another job holds.")
            waiting = True
        time.sleep(0.5)


def warm_up(device: torch.device) -> None:
    """torch loads CUDA's linear algebra on first use, and fails if two threads do so at once."""
    if device.type == "cuda":
        torch.linalg.inv(torch.ones(1, 1, device=device))


def name_of(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"
