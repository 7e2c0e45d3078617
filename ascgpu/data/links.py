"""Sets of clips that are joined by pairs or by equal keys."""

from collections.abc import Hashable, Iterable

import numpy as np

NO_PAIRS = np.empty((0, 2), int)


def pairs_by_key(keys: Iterable[Hashable | None]) -> np.ndarray:
    """[pairs, 2] indices that tie each item to the first with its key. None ties nothing."""
    firsts: dict[Hashable, int] = {}
    pairs = [(firsts.setdefault(key, i), i) for i, key in enumerate(keys) if key is not None]
    return np.array([pair for pair in pairs if pair[0] != pair[1]], int).reshape(-1, 2)


def components(count: int, *links: np.ndarray) -> np.ndarray:
    """[count]: the lowest index that each item reaches through the [pairs, 2] arrays."""
    roots, pairs = np.arange(count), np.concatenate([NO_PAIRS, *links])
    while len(pairs := pairs[pairs[:, 0] != pairs[:, 1]]):
        np.minimum.at(roots, pairs.max(1), pairs.min(1))
        while (roots != (grandparents := roots[roots])).any():
            roots = grandparents
        pairs = roots[pairs]
    return roots


def pairs_of(numbers: np.ndarray) -> np.ndarray:
    """[N, 2]: the result of `components`, as links again."""
    return np.stack([numbers, np.arange(len(numbers))], 1)


def members_by_key(keys: Iterable[Hashable]) -> list[np.ndarray]:
    """The indices that have each key, in order of first appearance."""
    members: dict[Hashable, list[int]] = {}
    for index, key in enumerate(keys):
        members.setdefault(key, []).append(index)
    return [np.array(indices) for indices in members.values()]
