"""Folds: the data's own, or seeded and stratified ones that keep groups whole."""

from dataclasses import dataclass, replace

import numpy as np

from ascgpu.core.errors import UserError, listing
from ascgpu.data.corpus import Clip


@dataclass(frozen=True)
class Fold:
    name: str
    train: np.ndarray  # clip indices
    test: np.ndarray
    groups: np.ndarray | None = None  # [train] as the training clips alone show them
    tile: float | None = None  # seconds, if its classes differ in the length of their clips


def _fold(name: str, train: np.ndarray, test: np.ndarray, labels: np.ndarray) -> Fold:
    """From two masks. A clip whose class is not trained on says nothing, and is not scored."""
    return Fold(name, np.flatnonzero(train), np.flatnonzero(test & np.isin(labels, labels[train])))


def grouped_folds(labels: np.ndarray, groups: np.ndarray, count: int, seed: int) -> list[Fold]:
    """Up to `count` folds. A group that is its classes' only one always trains."""
    _, groups = np.unique(groups, return_inverse=True)
    table = np.zeros((groups.max() + 1, labels.max() + 1), np.int32)  # [groups, classes]
    np.add.at(table, (groups, labels), 1)
    testable = (table > 0).sum(0) > 1
    totals = np.maximum(table.sum(0), 1)
    order = np.random.default_rng(seed).permutation(len(table))
    order = order[np.argsort(-table[order].sum(1), kind="stable")]
    held = np.zeros((count, table.shape[1]))  # each fold's share of each class
    place = np.full(len(table), -1)
    for group in order[table[order][:, testable].any(1)]:
        share = table[group] / totals
        # To the fold that has least of this group's classes; of equals, to the smallest.
        place[group] = np.lexsort((held.sum(1).round(9), (held @ share).round(12)))[0]
        held[place[group]] += share
    folds = [_fold("", place[groups] != f, place[groups] == f, labels) for f in range(count)]
    scored = [fold for fold in folds if len(fold.test)]
    return [Fold(str(index + 1), fold.train, fold.test) for index, fold in enumerate(scored)]


def generated_folds(labels: np.ndarray, groups: np.ndarray, count: int, seed: int) -> list[Fold]:
    """Up to `count` folds, but no more than some class has groups. None if each has but one."""
    groups_by_class = np.bincount(np.unique(np.stack([labels, groups]), axis=1)[0])
    return grouped_folds(labels, groups, min(count, int(groups_by_class.max())), seed)


def hold_out(folds: list[Fold], labels: np.ndarray) -> Fold:
    """The first of these folds that scores most classes."""
    return replace(max(folds, key=lambda fold: len(np.unique(labels[fold.test]))), name="1")


def own_folds(clips: list[Clip], labels: np.ndarray) -> list[Fold]:
    """The folds that came with the data, as they are; empty if none did."""
    folds = []
    for name in sorted({name for clip in clips for name in clip.tests}, key=lambda n: (len(n), n)):
        test = np.array([name in clip.tests for clip in clips])
        train = np.array(
            [name in c.trains if c.trains is not None else name not in c.tests for c in clips]
        )
        if both := [clips[index].name for index in np.flatnonzero(train & test)]:
            raise UserError(f"Fold {name} both trains on and scores: {listing(both)}.")
        # "test" is the name of the separate test set, in results and predictions.
        folds.append(_fold("test fold" if name == "test" else name, train, test, labels))
        if not len(folds[-1].test):
            raise UserError(
                f"Fold {name} scores no class that it trains on. Give two or more folds that share "
                "their classes, or leave the folds out to have them made."
            )
    return folds
