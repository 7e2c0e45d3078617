"""Timing contestants, and what a row of the benchmark holds."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil
import torch

from ascgpu.cli import BRIEF_WAITS
from ascgpu.core.errors import UserError

ROOT = Path(__file__).parents[2]
Work = Callable[[], Any]


@dataclass
class Row:
    task: str
    case: str
    seconds: float
    peers: dict[str, float | str] = field(default_factory=dict)  # seconds, or why there are none
    memory_gb: float | None = None
    floor_seconds: float | None = None
    quality: str = ""

    @property
    def fastest(self) -> tuple[str, float] | None:
        timed = [(name, time) for name, time in self.peers.items() if isinstance(time, float)]
        return min(timed, key=lambda peer: peer[1], default=None)

    @property
    def ratio(self) -> float | None:
        return self.fastest[1] / self.seconds if self.fastest else None


def best_time(work: Work, budget: float = 1.5, before: Work = lambda: None) -> float:
    """The fastest of the runs that fit the budget, after one that warms up, unless that is long."""
    time.sleep(0.1)  # the last contestant's threads stop spinning
    times: list[float] = []
    while len(times) < 2 or (sum(times[1:]) < budget and len(times) < 200):
        before()
        start = time.perf_counter()
        work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
        if times[0] > 10 and not torch.cuda.is_initialized():  # nothing compiles on a CPU
            break
    return min(times)


def each_peer(peers: Mapping[str, Callable[[], float]]) -> dict[str, float | str]:
    seconds: dict[str, float | str] = {}
    for name, measure in peers.items():
        try:
            seconds[name] = measure()
        except ImportError:
            seconds[name] = "missing"
        except Exception as error:  # one peer's trouble must not cost the whole run
            seconds[name] = f"failed: {type(error).__name__}: {error}"[:100]
    return seconds


def _anonymous(process: psutil.Process) -> int:
    """Resident memory that is no file's, which the system cannot take back."""
    with suppress(psutil.Error):
        info = process.memory_info()
        return info.rss - getattr(info, "shared", 0)
    return 0


@contextmanager
def _watched(process: psutil.Process, period: float) -> Iterator[list[int]]:
    samples, done = [_anonymous(process)], threading.Event()

    def watch() -> None:
        while not done.wait(period):
            samples.append(_anonymous(process))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield samples
    finally:
        done.set()
        watcher.join()


def extra_memory(work: Work, device: torch.device) -> float:
    """GB that one run takes beyond what the process holds already."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        held = torch.cuda.memory_allocated()
        work()
        return (torch.cuda.max_memory_allocated() - held) / 1e9
    with _watched(psutil.Process(), 0.001) as samples:
        work()
    return (max(samples) - samples[0]) / 1e9


@dataclass(frozen=True)
class Finished:
    seconds: float
    memory_gb: float  # the peak, anonymous
    out: str


def process(*arguments: object, cores: int | None = None) -> Finished:
    """Python with these arguments, as a whole process; perhaps held to the first few cores."""
    line, variables = [sys.executable, *map(str, arguments)], os.environ | {"PYTHONPATH": str(ROOT)}
    for name in BRIEF_WAITS:  # our commands set these themselves, and a peer keeps its defaults
        variables.pop(name, None)
    if cores:
        allowed = sorted(os.sched_getaffinity(0))[:cores]
        line = ["taskset", "-c", ",".join(map(str, allowed)), *line]
        variables["OMP_NUM_THREADS"] = str(cores)
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        child = subprocess.Popen(line, stdout=out, stderr=errors, cwd=ROOT, env=variables)
        with _watched(psutil.Process(child.pid), 0.05) as samples:
            child.wait()
            seconds = time.perf_counter() - start
        out.seek(0)
        errors.seek(0)
        if child.returncode:
            raise UserError(
                f"{' '.join(line[1:])} failed:\n{out.read()[-2000:]}{errors.read()[-2000:]}"
            )
        return Finished(seconds, max(samples) / 1e9, out.read())
