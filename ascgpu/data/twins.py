"""Files that sound far more alike than their class does. They stand in where names say nothing."""

from collections import Counter

import numpy as np

from ascgpu.data.neighbours import distances, random_pairs

_CLOSE = 0.35  # of the usual distance within a class
_NEAREST = 3  # candidates for each file
_BLOCK = 2048  # files of like level among which twins are sought, which keeps the time linear


def _nearest(block: np.ndarray, sounds: np.ndarray) -> np.ndarray:
    """[pairs, 2]: each of these files with the few among them that sound most like it."""
    centred = (sounds[block] - sounds[block].mean(0)).astype(np.float32)
    squares = centred @ (-2 * centred.T)
    squares += np.square(centred).sum(1)  # squared distances, less a constant in each row
    rows = nearest = np.arange(len(block))
    pairs = []
    for _ in range(min(_NEAREST, len(block) - 1)):
        squares[rows, nearest] = np.inf
        nearest = squares.argmin(1)
        pairs.append(np.stack([block, block[nearest]], 1))
    return np.concatenate(pairs)


def close_pairs(members: np.ndarray, sounds: np.ndarray) -> np.ndarray:
    """[pairs, 2]: the twins among two or more files of a class, the likest first."""
    usual = np.median(distances(sounds, random_pairs([members])))
    by_level = members[sounds[members].sum(1).argsort(kind="stable")]
    blocks = np.array_split(by_level, -(-len(members) // _BLOCK))
    pairs = np.concatenate([_nearest(block, sounds) for block in blocks])
    gaps = distances(sounds, pairs)
    return pairs[gaps.argsort(kind="stable")[: (gaps < _CLOSE * usual).sum()]]


def fitting(pairs: np.ndarray, members: np.ndarray, units: np.ndarray, folds: int) -> np.ndarray:
    """Those of a class's `pairs` that join its `units` into no more than a fold's share each."""
    sizes, joined = Counter(units[members].tolist()), []
    parents: dict[int, int] = {}
    for place, (one, other) in enumerate(units[pairs].tolist()):
        while one in parents or other in parents:
            one, other = parents.get(one, one), parents.get(other, other)
        fits = sizes[one] + sizes[other] <= len(members) / folds
        if one != other and fits and len(sizes) > folds:
            smaller, larger = sorted((one, other), key=sizes.__getitem__)
            parents[smaller] = larger
            sizes[larger] += sizes.pop(smaller)
            joined.append(place)
    return pairs[joined]
