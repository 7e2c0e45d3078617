"""How work reaches the CPU's cores. Nothing here changes the process's thread settings.

Arithmetic runs as large batched operations on torch's own threads. `each` is for the rest.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_THREADS = 16  # beyond this, Python threads mostly queue for the interpreter lock

# glibc hands freed blocks back to the system, and faults them in again, until it has seen a larger
# one freed. Freeing one now halves the time of every loop over batches.
torch.empty(31 << 20, dtype=torch.uint8, device="cpu")


def cores() -> int:
    """How many cores this process may use: torch's thread count, which a sweep divides."""
    return torch.get_num_threads()


def each(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`[work(item) for item in items]`, on a thread for each core.

    It pays for large calls that release the interpreter lock and use one core, such as NumPy's
    sorts. Torch's operations use every core already.
    """
    todo = list(items)
    threads = min(cores(), MOST_THREADS, len(todo))
    if threads <= 1:
        return [work(item) for item in todo]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, todo))
