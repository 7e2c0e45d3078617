"""Prepared clips, made ready to train on: labels, groups, folds, and what to tell the user."""

from dataclasses import dataclass

import numpy as np

from ascgpu.data import groups
from ascgpu.data.corpus import Clip, classes_of
from ascgpu.evaluation.preparation import Prepared
from ascgpu.features.inputs import Tiles
from ascgpu.runtime.session import current, stage
from ascgpu.systems.base import System, Task
from ascgpu.systems.models.tiled import tile_seconds

OPTIMISTIC = "optimistic: tuned on the test folds"
SYNTHETIC = "synthetic data"


@dataclass(frozen=True)
class Dataset:
    clips: list[Clip]  # the training data's, then those of the separate test set
    task: Task  # all of them
    split: groups.Split
    tiles: dict[str, float | None]  # by fold: the seconds of tile that its training clips need
    notes: list[str]
    caveats: list[str]


def labelled(prepared: Prepared, classes: tuple[str, ...], split: groups.Split, seed: int) -> Task:
    places = {name: label for label, name in enumerate(classes)}
    labels = np.array([places[clip.label] for clip in prepared.clips])
    return Task(prepared.values, labels, split.groups, classes, seed, current().device)


def assemble(prepared: Prepared, system: System, seed: int) -> Dataset:
    corpus, classes = prepared.corpus, classes_of(prepared.clips)
    with stage("grouping"):
        split = groups.settle(
            prepared.clips, corpus.grouped_by, prepared.fingerprints, corpus.settings.folds, seed
        )
    task, notes = labelled(prepared, classes, split, seed), [*prepared.notes, *split.notes]
    tiles = {f.name: tile_seconds(task.select(f.train)) for f in (*split.folds, split.final)}
    if lengths := sorted({seconds for seconds in tiles.values() if seconds}):
        inputs = [Tiles(wanted, seconds) for seconds in lengths for wanted in system.inputs]
        task = labelled(prepared.with_inputs(inputs), classes, split, seed)
        notes.append(
            "The classes differ in the length of their clips. So that length cannot stand in for "
            f"the label, clips are cut into tiles of {' or '.join(f'{s:.2g}' for s in lengths)} s, "
            "and a clip scores the mean of its tiles."
        )
    caveats = [*split.caveats, *[OPTIMISTIC] * system.is_optimistic]
    caveats += [SYNTHETIC] * corpus.settings.is_synthetic
    return Dataset(prepared.clips, task, split, tiles, notes, caveats)
