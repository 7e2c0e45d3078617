"""Prepared clips, made ready to train on: labels, groups, folds, and what to tell the user."""

from dataclasses import dataclass, replace

import numpy as np

from ascgpu.data import groups
from ascgpu.data.corpus import Clip, classes_of
from ascgpu.data.span_clips import in_stretches
from ascgpu.evaluation.overlap import TrainingSet
from ascgpu.evaluation.preparation import Prepared
from ascgpu.features.inputs import Tiles
from ascgpu.runtime.session import current, stage
from ascgpu.systems.base import System, Task
from ascgpu.systems.models.tiled import tile_seconds

OPTIMISTIC = "optimistic: tuned on the test folds"
SYNTHETIC = "synthetic data"
ONE_RECORDING = "one recording: folds are stretches of its time"


@dataclass(frozen=True)
class Dataset:
    clips: list[Clip]  # the training data's, then those of the separate test set
    task: Task  # all of them
    split: groups.Split
    tiles: dict[str, float | None]  # by fold: the seconds of tile that its training clips need
    notes: list[str]
    caveats: list[str]
    training_set: TrainingSet | None = None


def labelled(prepared: Prepared, classes: tuple[str, ...], split: groups.Split, seed: int) -> Task:
    places = {name: label for label, name in enumerate(classes)}
    labels = np.array([places[clip.label] for clip in prepared.clips])
    return Task(prepared.values, labels, split.groups, classes, seed, current().device)


def _in_stretches(prepared: Prepared) -> Prepared | None:
    """If all training clips are spans of one file, and have no folds of their own."""
    training, folds = [c for c in prepared.clips if not c.held_out], prepared.corpus.settings.folds
    if not all(c.span and c.path == training[0].path and (folds or not c.tests) for c in training):
        return None
    clips = in_stretches(training, folds or groups.DEFAULT_FOLDS) + prepared.clips[len(training) :]
    note = (
        "There is only one recording, so the folds are separate stretches of its time. They share "
        "a place and a microphone: expect lower accuracy on other recordings."
    )
    corpus = replace(prepared.corpus, grouped_by=("stretches of time",))
    return replace(prepared, corpus=corpus, clips=clips, notes=[*prepared.notes, note])


def assemble(prepared: Prepared, system: System, seed: int) -> Dataset:
    stretched = _in_stretches(prepared)
    prepared = stretched or prepared
    corpus, classes = prepared.corpus, classes_of(prepared.clips)
    with stage("grouping"):
        prints, size = prepared.fingerprints, sum(not clip.held_out for clip in prepared.clips)
        split = groups.split_for_training(
            prepared.clips[:size], corpus.grouped_by, prints[:size], corpus.settings.folds, seed
        )
        training_set = TrainingSet.of(prints[:size], split.recordings)
        if tested := prepared.clips[size:]:
            shared = training_set.shares(tested, prints[size:])
            split = groups.with_test_set(
                split, groups.split_for_testing(tested, (), prints[size:], shared)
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
    caveats += [SYNTHETIC] * corpus.is_synthetic + [ONE_RECORDING] * bool(stretched)
    return Dataset(prepared.clips, task, split, tiles, notes, caveats, training_set)
