"""File names in natural order: which are neighbours, and which form a series.

Cuts of a recording are nearly always neighbours by name. How alike neighbours sound tells whether
the names have been read the right way.
"""

import re
from itertools import chain, groupby

import numpy as np

from ascgpu.data.links import NO_PAIRS

Word = tuple[int, str]  # (digits, text) for a number and (0, text) for letters, so 9 precedes 10
Name = tuple[Word, ...]

FOLDER = -1  # in place of the digits. Such a word orders files, but starts no series.
_WORD = re.compile(r"(\d+)|([^\W\d_]+)")
_MUCH_CLOSER = 0.75  # a ratio of distances that chance seldom gives
_FEWEST_PAIRS = 8  # to judge by
_SHRINKAGE = 0.1


def words(text: str) -> Name:
    """The numbers and words of a name. Padding zeros, case and punctuation do not count."""
    parts = [(digits.lstrip("0") or "0" * bool(digits), w) for digits, w in _WORD.findall(text)]
    return tuple((len(number), number or letters.casefold()) for number, letters in parts)


def distances(sounds: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    return np.linalg.norm(sounds[pairs[:, 0]] - sounds[pairs[:, 1]], axis=1)


def whitened(sounds: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Sounds scaled so that what varies within `pairs`, such as level, counts for little."""
    steps, scaling = sounds[pairs[:, 0]] - sounds[pairs[:, 1]], np.eye(sounds.shape[1])
    if len(steps) < 2 or not steps.any():
        return sounds
    for _ in range(2):  # The large steps are those between recordings, and must not dominate.
        squares = np.square(steps @ scaling).sum(1) + 1e-12
        spread = (steps.T * np.minimum(1, np.median(squares) / squares)) @ steps / len(steps)
        variances, axes = np.linalg.eigh(spread)
        # Few steps show only some of the ways in which neighbours differ.
        shrinkage = max(_SHRINKAGE, len(variances) / len(steps) / 2)
        scaling = axes / np.sqrt(np.abs(variances) + shrinkage * variances.mean())
    return sounds @ scaling


def much_closer(
    sounds: np.ndarray, pairs: np.ndarray, usual: np.ndarray, beyond_chance: bool = True
) -> bool:
    """Whether the files of `pairs` sound much more alike than those of the `usual` pairs."""
    if min(len(pairs), len(usual)) < (_FEWEST_PAIRS if beyond_chance else 1):
        return False
    near, far = distances(sounds, pairs), distances(sounds, usual)
    error = beyond_chance * np.sqrt(near.var() / len(near) + far.var() / len(far))
    return bool(near.mean() < min(_MUCH_CLOSER * far.mean(), far.mean() - 2.5 * error))


def _successive(orders: list[np.ndarray]) -> np.ndarray:
    pairs = [np.stack([order[:-1], order[1:]], 1) for order in orders]
    return np.concatenate([NO_PAIRS, *pairs])


def in_name_order(members: np.ndarray, names: list[Name]) -> np.ndarray:
    return np.array(sorted(members.tolist(), key=names.__getitem__))


def name_neighbours(sets: list[np.ndarray], names: list[Name]) -> np.ndarray:
    """[pairs, 2]: files that follow each other by name, within each set of indices."""
    return _successive([in_name_order(members, names) for members in sets])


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


def _is_a_collection(branch: np.ndarray, members: np.ndarray, sounds: np.ndarray) -> bool:
    """Whether a class's sorted `branch`, such as `zoom 1…90`, is one recording after another."""
    within = random_pairs([branch])
    return much_closer(sounds, _successive([branch]), within) and not much_closer(
        sounds, within, random_pairs([members]), beyond_chance=False
    )


def series(
    names: list[Name], classes: list[np.ndarray], sounds: np.ndarray, units: np.ndarray
) -> list[Name | None]:
    """The start of its name that each file shares with the rest of its series, such as `rec 7`.

    A start that most of a class has, such as `clip`, tells nothing. `units` [N] numbers the files
    that are already tied together, which count as one.
    """
    starts: list[Name | None] = [None] * len(names)
    shared_starts: set[Name] = set()
    for members in classes:
        total = len(np.unique(units[members]))
        pending = [(in_name_order(members, names).tolist(), 0)]
        while pending:
            files, depth = pending.pop()
            branches = _branches(files, names, depth)
            sizes = [len(set(units[branch].tolist())) for branch in branches]
            # One of `rec 1` and `rec 2` may well be most of a class.
            numbered = sum(
                size > 1 and names[branch[0]][depth][0] > 0
                for branch, size in zip(branches, sizes, strict=True)
            )
            for branch, size in zip(branches, sizes, strict=True):
                start = names[branch[0]][: depth + 1]
                is_too_wide = size > max(1, total / 4) and (
                    size == total
                    or (size > 2 * total / 3 and not (numbered > 1 and start[-1][0] > 0))
                    or _has_parts(branch, names, depth + 1)
                    or _is_a_collection(np.array(branch), members, sounds)
                )
                if is_too_wide or start[-1][0] == FOLDER:
                    pending.append((branch, depth + 1))
                elif len(branch) > 1 or len(names[branch[0]]) > len(start):
                    shared_starts.update([start] * (size > 1))
                    for index in branch:
                        starts[index] = start
    return [start if start in shared_starts else None for start in starts]


def _has_parts(files: list[int], names: list[Name], depth: int) -> bool:
    """Whether these files hold several series, and are not just one with a counter."""
    while len(branches := _branches(files, names, depth)) == 1:
        depth += 1
    parts = [branch for branch in branches if names[branch[0]] != names[branch[-1]]]
    return len(parts) > 1 and 2 * sum(map(len, parts)) > len(files)
