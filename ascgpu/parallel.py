"""How work reaches the CPU's cores. Nothing here changes the process's thread settings.

Arithmetic runs as large batched operations on torch's own threads. `each` is for the rest.
"""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache

import torch

MOST_THREADS = 16  # beyond this, Python threads mostly queue for the interpreter lock


def cores() -> int:
    """How many cores this process may use: torch's thread count, which a sweep divides."""
    return torch.get_num_threads()


@cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """Threads that stay, as starting one takes as long as a small job. A fork needs its own."""
    return ThreadPoolExecutor(MOST_THREADS, "ascgpu")


def each[Item, Result](work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`[work(item) for item in items]`, side by side. Give it an item for each core.

    It pays for large calls that release the interpreter lock and use one core, such as NumPy's
    sorts. Torch's operations use every core already.
    """
    todo = list(items)
    if min(cores(), len(todo)) <= 1:
        return [work(item) for item in todo]
    others = [_helpers(os.getpid()).submit(work, item) for item in todo[1:]]
    try:
        results = [work(todo[0])]
        # What no helper has begun is done here, so that `each` may be called within `each`.
        for item, other in zip(todo[1:], others, strict=True):
            results.append(work(item) if other.cancel() else other.result())
        return results
    finally:
        wait([other for other in others if not other.cancel()])
