"""A cautious guess at recordings, from the order of file names and from how files sound.

Cuts of a recording are nearly always neighbours by name. Files whose names start alike form a
series, which stays whole, and each class is cut into a few runs, where the sound changes most.
"""

import re
from collections.abc import Hashable
from itertools import chain, groupby

import numpy as np

from ascgpu.data.links import components, members_by_key, pairs_by_key, pairs_of

Word = tuple[int, str]  # (digits, text) for a number and (0, text) for letters, so 9 precedes 10
Name = tuple[Word, ...]

RUNS = 8  # for each class. More give steadier folds, and more places to cut a recording by mistake.
_WORD = re.compile(r"(\d+)|([^\W\d_]+)")
_MUCH_CLOSER = 0.75  # a ratio of distances that chance seldom gives
_FEWEST_PAIRS = 8  # to judge by


def words(text: str) -> Name:
    """The numbers and words of a name. Padding zeros, case and punctuation do not count."""
    parts = [(digits.lstrip("0") or "0" * bool(digits), w) for digits, w in _WORD.findall(text)]
    return tuple((len(number), number or letters.casefold()) for number, letters in parts)


def distances(sounds: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    return np.linalg.norm(sounds[pairs[:, 0]] - sounds[pairs[:, 1]], axis=1)


def much_closer(sounds: np.ndarray, pairs: np.ndarray, usual: np.ndarray) -> bool:
    """Whether the files of `pairs` clearly sound more alike than those of the `usual` pairs."""
    if min(len(pairs), len(usual)) < _FEWEST_PAIRS:
        return False
    near, far = distances(sounds, pairs), distances(sounds, usual)
    error = np.sqrt(near.var() / len(near) + far.var() / len(far))
    return bool(near.mean() < min(_MUCH_CLOSER * far.mean(), far.mean() - 2.5 * error))


def _successive(orders: list[np.ndarray]) -> np.ndarray:
    pairs = [np.stack([order[:-1], order[1:]], 1) for order in orders]
    return np.concatenate([np.empty((0, 2), int), *pairs])


def _sorted(members: np.ndarray, names: list[Name]) -> np.ndarray:
    return np.array(sorted(members.tolist(), key=names.__getitem__))


def name_neighbours(sets: list[np.ndarray], names: list[Name]) -> np.ndarray:
    """[pairs, 2]: files that follow each other by name, within each set of indices."""
    return _successive([_sorted(members, names) for members in sets])


def random_pairs(sets: list[np.ndarray]) -> np.ndarray:
    """[pairs, 2]: files drawn from within each set of indices."""
    rng = np.random.default_rng(0)
    return _successive([rng.permutation(members) for members in sets for _ in range(3)])


def best_reading(
    stems: list[Name], paths: list[Name], classes: list[np.ndarray], sounds: np.ndarray
) -> list[Name]:
    """Names with the word that tells the recording first: in `part2_kitchen` it is the last.

    File names are read as written, unless their whole `paths`, or starting from a later word, puts
    clearly more alike files side by side.
    """
    best, best_pairs = stems, name_neighbours(classes, stems)
    later = range(1, min(6, max(map(len, stems))))
    for reading in chain([paths], ([stem[n:] + stem[:n] for stem in stems] for n in later)):
        if reading != best and much_closer(
            sounds, pairs := name_neighbours(classes, reading), best_pairs
        ):
            best, best_pairs = reading, pairs
    return best


def _branches(members: list[int], names: list[Name], depth: int) -> list[list[int]]:
    """Sorted files, parted by their word at this depth. Those that have no more words drop out."""
    longer = (index for index in members if len(names[index]) > depth)
    return [list(branch) for _, branch in groupby(longer, lambda index: names[index][depth])]


def series(names: list[Name], classes: list[np.ndarray], units: np.ndarray) -> list[Name | None]:
    """The start of its name that each file shares with the rest of its series, such as `rec 7`.

    A start that most of a class has, such as `clip`, tells nothing. `units` [N] numbers the files
    that are already tied together, which would all come along with a series.
    """
    starts: list[Name | None] = [None] * len(names)
    several: set[Name] = set()
    for members in classes:
        total = len(np.unique(units[members]))
        pending = [(_sorted(members, names).tolist(), 0)]
        while pending:
            files, depth = pending.pop()
            branches = _branches(files, names, depth)
            sizes = [len(set(units[branch].tolist())) for branch in branches]
            numbered = sum(
                size > 1 and names[branch[0]][depth][0] > 0
                for branch, size in zip(branches, sizes, strict=True)
            )
            for branch, size in zip(branches, sizes, strict=True):
                start = names[branch[0]][: depth + 1]
                has_peers = numbered > 1 and start[-1][0] > 0 and size < total
                if size > max(1, total / 4) and (
                    (size > 2 * total / 3 and not has_peers) or _has_parts(branch, names, depth + 1)
                ):
                    pending.append((branch, depth + 1))
                elif len(branch) > 1 or len(names[branch[0]]) > len(start):
                    several.update([start] * (size > 1))
                    for index in branch:
                        starts[index] = start
    return [start if start in several else None for start in starts]


def _has_parts(files: list[int], names: list[Name], depth: int) -> bool:
    """Whether these files hold several series, and are not just one with a counter."""
    while len(branches := _branches(files, names, depth)) == 1:
        depth += 1
    parts = [branch for branch in branches if names[branch[0]] != names[branch[-1]]]
    return len(parts) > 1 and 2 * sum(map(len, parts)) > len(files)


def _cut_into_runs(sounds: np.ndarray, count: int) -> np.ndarray:
    """[N] run numbers for sounds [N, values] in order: the likest neighbours are joined first."""
    starts, sizes = np.arange(len(sounds)), np.ones(len(sounds))
    sums = sounds.astype(float)
    while len(starts) > count:
        # Ward's criterion, which keeps runs of like size, and leaves no odd clip on its own.
        costs = np.square(np.diff(sums / sizes[:, None], axis=0)).sum(1)
        costs *= sizes[1:] * sizes[:-1] / (sizes[1:] + sizes[:-1])
        # While there are many, the cheapest tenth are joined at once, though no two in a row.
        cheapest = np.argsort(costs, kind="stable")[: max(1, (len(starts) - 4 * count) // 10)]
        cheapest = cheapest[~(np.isin(cheapest - 1, cheapest) & (cheapest % 2 == 1))]
        kept = np.delete(np.arange(len(starts)), cheapest + 1)
        starts, sizes, sums = starts[kept], *(np.add.reduceat(v, kept) for v in (sizes, sums))
    return np.searchsorted(starts, np.arange(len(sounds)), side="right")


def runs(
    names: list[Name], labels: list[str], sounds: np.ndarray, units: np.ndarray, count: int
) -> np.ndarray:
    """[N] numbers that join the `units` of each class into `count` runs of neighbours."""
    # Of a file and its copies, the one that sounds most like its neighbours gives their place.
    pairs = name_neighbours(members_by_key(labels), names)
    pairs = pairs[units[pairs[:, 0]] != units[pairs[:, 1]]]
    gaps, sides = np.zeros(len(names)), np.bincount(pairs.ravel(), minlength=len(names))
    np.add.at(gaps, pairs, distances(sounds, pairs)[:, None])
    gaps = np.where(sides > 0, gaps / np.maximum(sides, 1), np.inf)
    by_unit = members_by_key(units.tolist())
    leaders = np.array([members[gaps[members].argmin()] for members in by_unit])
    means = np.zeros_like(sounds)
    np.add.at(means, units, sounds)
    means = means[units] / np.bincount(units)[units, None]
    # A unit with several labels runs only with its like, so that no class loses its runs.
    keys: list[Hashable | None] = [None] * len(names)
    for alike in members_by_key(frozenset(labels[i] for i in members) for members in by_unit):
        order = _sorted(leaders[alike], names)
        for index, run in zip(order, _cut_into_runs(means[order], count).tolist(), strict=True):
            keys[index] = order[0], run
    return components(len(names), pairs_of(units), pairs_by_key(keys))
