"""CPU parallelism: one piece of work a thread, and one thread a torch operation.

Small tiles then stay in one core's cache, and no result depends on the number of cores.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_THREADS = 16  # beyond this, threads mostly queue for the interpreter lock

# glibc hands freed blocks back to the system, and faults them in again, until it has seen a larger
# one freed. Freeing one now halves the time of every tiled loop.
torch.empty(31 << 20, dtype=torch.uint8, device="cpu")


class _Share(threading.local):
    cores = 0  # how many this thread may spread work over; 0 outside `serial_ops`


_share = _Share()


@contextmanager
def serial_ops() -> Iterator[None]:
    """Keep each torch operation on its calling thread, and leave the cores to `each`."""
    if _share.cores:
        yield
        return
    threads = torch.get_num_threads()
    _share.cores = min(threads, MOST_THREADS)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        _share.cores = 0
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)


def _start_worker() -> None:
    torch.get_num_threads()  # torch sets a thread up on first use, which would undo the next line
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    _share.cores = 1


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, because threads do not survive a fork."""
    return ThreadPoolExecutor(MOST_THREADS, initializer=_start_worker)


def each(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`[work(item) for item in items]` on all cores. Nested calls stay on their thread."""
    todo = list(items)
    with serial_ops():
        cores = _share.cores
        if min(cores, len(todo)) <= 1:
            return [work(item) for item in todo]
        results: list[Any] = [None] * len(todo)
        queue = iter(range(len(todo)))

        def drain() -> None:
            try:
                for index in queue:
                    results[index] = work(todo[index])
            finally:
                for _ in queue:  # after a failure, leave the other threads nothing to start
                    pass

        helpers = [_pool(os.getpid()).submit(drain) for _ in range(min(cores, len(todo)) - 1)]
        _share.cores = 1
        try:
            drain()
        finally:
            _share.cores = cores
            wait(helpers)
        for helper in helpers:
            helper.result()
        return results
