"""The runtime while it is in use: its device, cache, memory budget and clock."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

import torch

from ascgpu.runtime import devices, memory
from ascgpu.runtime.modes import default_modes
from ascgpu.runtime.options import Runtime
from ascgpu.runtime.store import Store


@dataclass(frozen=True)
class Session:
    device: torch.device
    store: Store | None = None
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # by stage


_active: ContextVar[Session] = ContextVar("session")


def current() -> Session:
    """Outside `started`, nothing is cached or timed."""
    return _active.get(None) or Session(devices.CPU)


@contextmanager
def started(runtime: Runtime, shares_gpus: bool = False) -> Iterator[Session]:
    """For this thread. The jobs of a sweep share the GPUs, and take one each."""
    store = Store.at(runtime.cache_dir, runtime.cache_gb)
    scratch = store if store.can_write() else Store(Path(tempfile.gettempdir()))
    budget = memory.Budget(runtime.memory_gb, runtime.gpu_memory_gb, scratch.folder("spill"))
    locks = scratch.folder("locks") if shares_gpus else None
    with (
        default_modes(),
        torch.enable_grad(),  # for systems that train by it
        devices.claim(runtime.device, runtime.gpus, runtime.gpu_memory_gb, locks) as device,
        memory.limited_to(budget),
    ):
        token = _active.set(Session(device, store))
        try:
            yield current()
        finally:
            _active.reset(token)
            store.trim()


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Time a stage. Time in an inner stage is not counted in the outer one."""
    seconds = current().seconds
    start, counted = time.perf_counter(), sum(seconds.values())
    yield
    inner = sum(seconds.values()) - counted
    seconds[name] += time.perf_counter() - start - inner
