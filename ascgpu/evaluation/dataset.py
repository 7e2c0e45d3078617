"""A surveyed corpus, made ready to train on: features, groups, folds, and what to tell the user."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ascgpu.core.errors import UserError, listing
from ascgpu.data import groups, splits
from ascgpu.data.corpus import Clip, classes_of
from ascgpu.data.survey import Survey
from ascgpu.features.loading import Loaded
from ascgpu.systems.base import Clips, Task

DEFAULT_FOLDS = 5
NO_GROUPS = "no groups: clips of one recording may be on both sides of a split"
OPTIMISTIC = "optimistic: tuned on the test folds"


@dataclass(frozen=True)
class Dataset:
    clips: list[Clip]  # the training data's, then those of the separate test set
    task: Task  # all of them
    folds: list[splits.Fold]
    final: splits.Fold  # all training data, and the separate test set
    split: dict[str, Any]  # how, for the results
    notes: list[str]
    caveats: list[str]


def _generated_folds(task: Task, count: int, grouped: bool) -> list[splits.Fold]:
    sizes = Counter(task.labels.tolist())
    lone = {c for c in sizes if grouped and len(np.unique(task.groups[task.labels == c])) == 1}
    if small := [
        f"{task.classes[c]} ({n})" for c, n in sizes.items() if n < count and c not in lone
    ]:
        raise UserError(
            f"Too few clips for {count} folds in: {listing(small, 20)}. Add recordings, lower "
            "data.folds (2 at least), or cut long files with data.clip_seconds."
        )
    if not (folds := splits.grouped_folds(task.labels, task.groups, count, task.seed)):
        raise UserError(
            "No class has two groups (recordings or locations), so nothing can be tested honestly. "
            "Add recordings, or say what a group is with data.pattern or data.group_level."
        )
    return folds


def assemble(
    loaded: Loaded, survey: Survey, grouped_by: tuple[str, ...], count: int | None, base: Task
) -> Dataset:
    """`base` gives the seed, device, store and stopwatch."""
    clips, classes = loaded.clips, classes_of(loaded.clips)
    index = {name: label for label, name in enumerate(classes)}
    task = replace(
        base,
        clips=Clips(loaded.inputs, np.array([c.name for c in clips]), np.array(loaded.sounds)),
        labels=np.array([index[clip.label] for clip in clips]),
        groups=groups.number(clips, loaded.sounds),
        classes=classes,
    )
    held = np.array([clip.held_out for clip in clips])
    final = splits.Fold("test", np.flatnonzero(~held), np.flatnonzero(held))
    own = clips[: len(final.train)]
    # The test set must not shape the training data's groups, even through a shared sound.
    training = replace(
        task.select(final.train), groups=groups.number(own, loaded.sounds[: len(own)])
    )
    leaks = int(np.isin(task.groups[held], task.groups[~held]).sum())
    task = replace(task, groups=np.concatenate([training.groups, task.groups[held]]))

    evidence = [*grouped_by, *(["the files that were cut"] if any(c.end for c in own) else [])]
    caveats = [] if evidence else [NO_GROUPS]
    notes = list(survey.notes)
    if loaded.failures:
        notes.append(f"{len(loaded.failures)} file(s) were skipped; results.json lists them.")
    if copies := len(own) - len(set(loaded.sounds[: len(own)])):
        evidence.append(f"identical audio ({copies} copies)")
    if grouped_by and (loose := len({clip.path for clip in own if not clip.group})):
        notes.append(f"{loose} files show no group, and each counts as a recording of its own.")
    if alike := [c for c in classes if sum(c.casefold() == d.casefold() for d in classes) > 1]:
        notes.append(
            f"These labels differ only in case, and are separate classes: {listing(alike)}."
        )

    folds = [] if count else splits.own_folds(own, training.labels)
    official = bool(folds)
    folds = folds or _generated_folds(training, count or DEFAULT_FOLDS, not caveats)
    straddling = [own[g].group or own[g].name for g in splits.straddlers(folds, task.groups)]
    if straddling:
        notes.append(
            f"The data's own folds are kept, though {len(straddling)} recordings are on both sides "
            f"of one: {listing(straddling)}."
        )
    scored = {label for fold in folds for label in task.labels[fold.test].tolist()}
    untestable = [name for label, name in enumerate(classes) if label not in scored]
    if untestable:
        notes.append(
            f"Untestable, as all their clips are in one group or fold: {listing(untestable, 50)}."
        )
    if shared := {c.group for c in own} & {c.group for c in clips[len(own) :] if c.group}:
        names = listing(sorted(map(str, shared)), 3)
        caveats.append(f"possible leak: the test set has the training groups {names}")
    if leaks:
        caveats.append(f"leak: {leaks} clips of the test set share audio with the training data")
    split = {
        "folds": "own" if official else "generated",
        "grouped_by": evidence,
        "groups": len(np.unique(training.groups)),
        "straddling_groups": straddling,
        "untestable_classes": untestable,
    }
    return Dataset(clips, task, folds, final, split, notes, caveats)
