"""Cutting each class into runs of neighbouring files, where names and sounds change most."""

import math
from collections.abc import Hashable
from itertools import pairwise

import numpy as np

from ascgpu.data.links import components, members_by_key, pairs_by_key, pairs_of
from ascgpu.data.neighbours import (
    Name,
    distances,
    in_name_order,
    much_closer,
    name_neighbours,
    whitened,
)

# A run ends at a change this many times the usual one between neighbours. Lower, recordings are cut
# in two and scores rise; higher, several are joined and honest scores fall.
_CHANGE = 5.5
_JUMP = 10  # times the usual step between the numbers in names
_AT_JUMP = 5
_SAME = (1, "0"), (1, "1")  # equal names count as one step apart


def _step(one: Name, other: Name) -> float:
    """By how much the first number that differs rises; infinite if a word differs first."""
    before, after = next(
        (pair for pair in zip(one, other, strict=False) if len({*pair}) > 1), _SAME
    )
    return abs(float(after[1]) - float(before[1])) if min(before[0], after[0]) > 0 else math.inf


def _emphases(names: list[Name], sounds: np.ndarray) -> np.ndarray:
    """[N - 1]: how much a change of sound counts after each of these sorted units.

    If the numbering jumps, as clock times do between recordings, and the sound changes with it, a
    change counts for more at a jump.
    """
    steps = np.array([_step(one, other) for one, other in pairwise(names)])
    jumps = steps >= _JUMP * np.median(steps) if len(steps) else steps > 0
    pairs = np.arange(len(steps))[:, None] + [0, 1]
    if jumps.sum() < 2 or not much_closer(sounds, pairs[~jumps], pairs[jumps], beyond_chance=False):
        return np.ones(len(steps))
    return np.where(jumps, _AT_JUMP, 1)


def _cut(
    sums: np.ndarray, sizes: np.ndarray, emphases: np.ndarray, change: float, fewest: int
) -> np.ndarray:
    """[N] run numbers for units in order, from the sums [N, values] and counts of their sounds."""
    count = len(sizes)
    starts = np.arange(count)
    while len(starts) > fewest:
        # Ward's criterion, which joins the likest neighbours first, and small runs before large.
        costs = np.square(np.diff(sums / sizes[:, None], axis=0)).sum(1)
        costs *= emphases[starts[1:] - 1] * sizes[1:] * sizes[:-1] / (sizes[1:] + sizes[:-1])
        costs[1::2] += 1e-12  # so that equal costs are joined in few rounds
        beside = np.pad(costs, 1, constant_values=np.inf)
        joins = np.flatnonzero((costs < beside[:-2]) & (costs <= beside[2:]) & (costs <= change))
        if not len(joins):
            break
        joins = joins[costs[joins].argsort(kind="stable")[: max(1, (len(starts) - fewest) // 4)]]
        kept = np.delete(np.arange(len(starts)), joins + 1)
        starts, sizes, sums = starts[kept], *(np.add.reduceat(v, kept) for v in (sizes, sums))
    return np.searchsorted(starts, np.arange(count), side="right")


def _leaders(
    by_unit: list[np.ndarray], sounds: np.ndarray, pairs: np.ndarray, units: np.ndarray
) -> np.ndarray:
    """For each unit, the file that gives it its place: the one that is most like its neighbours."""
    pairs = pairs[units[pairs[:, 0]] != units[pairs[:, 1]]]
    gaps, sides = np.zeros(len(units)), np.bincount(pairs.ravel(), minlength=len(units))
    np.add.at(gaps, pairs, distances(sounds, pairs)[:, None])
    gaps = np.where(sides > 0, gaps / np.maximum(sides, 1), np.inf)
    return np.array([members[gaps[members].argmin()] for members in by_unit])


def runs(
    names: list[Name],
    labels: list[str],
    sounds: np.ndarray,
    known: np.ndarray,
    units: np.ndarray,
    fewest: int,
) -> np.ndarray:
    """[N] numbers that join the `units` of each class into runs, but into no less than `fewest`.

    `known` numbers copies alike, and `units` also the files of a series; both are [N].
    """
    pairs = name_neighbours(members_by_key(labels), names)
    pairs = pairs[known[pairs[:, 0]] != known[pairs[:, 1]]]
    sounds = whitened(sounds, pairs)
    halved_squares = np.square(distances(sounds, pairs)) / 2
    usual = {
        labels[pairs[steps[0], 0]]: float(np.median(halved_squares[steps]))
        for steps in members_by_key(labels[index] for index in pairs[:, 0])
    }
    by_unit = members_by_key(units.tolist())
    leaders = _leaders(by_unit, sounds, pairs, units)
    shares = 1 / np.bincount(known)[known]  # a sound counts once, however many copies it has
    sums, sizes = np.zeros_like(sounds), np.bincount(units, shares)
    np.add.at(sums, units, shares[:, None] * sounds)
    keys: list[Hashable | None] = [None] * len(names)
    # A unit with several labels runs only with its like, so that no class loses its runs.
    for alike in members_by_key(frozenset(labels[i] for i in members) for members in by_unit):
        order = in_name_order(leaders[alike], names)
        emphases = _emphases([names[index] for index in order], sounds[order])
        change = _CHANGE * usual.get(labels[order[0]], 0)
        numbers = _cut(sums[units[order]], sizes[units[order]], emphases, change, fewest)
        for index, run in zip(order, numbers.tolist(), strict=True):
            keys[index] = order[0], run
    return components(len(names), pairs_of(units), pairs_by_key(keys))
