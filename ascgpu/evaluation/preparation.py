"""From a corpus to a task: its files opened and cut, their features, their groups and folds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ascgpu.audio.formats import Source
from ascgpu.core.errors import Silent, UserError, bad_files, listing
from ascgpu.data.corpus import Clip, Corpus, classes_of
from ascgpu.data.cutting import cut, in_stretches, within_recordings
from ascgpu.data.headers import all_stereo, opened
from ascgpu.data.spans.checks import SKIP_ADVICE
from ascgpu.data.spans.marks import calls_of, in_windows, usual_seconds
from ascgpu.data.splits import groups
from ascgpu.data.splits.groups import Split
from ascgpu.evaluation.training_set import TrainingSet
from ascgpu.features.base import Input
from ascgpu.features.fingerprint import Fingerprint
from ascgpu.pipeline.clips import Clips
from ascgpu.pipeline.extraction import features_of, require_computable
from ascgpu.pipeline.loading import load
from ascgpu.runtime import devices
from ascgpu.runtime.console import log
from ascgpu.runtime.session import current, stage
from ascgpu.systems.base import DataFacts, System, Task
from ascgpu.systems.detector import Detector
from ascgpu.systems.open_set import BAND_PROFILE
from ascgpu.systems.tiled import tile_seconds, tiled_inputs

FINGERPRINT = Fingerprint(BAND_PROFILE.of)
OPTIMISTIC = "optimistic: tuned on the test folds"
SYNTHETIC = "synthetic data"
ONE_RECORDING = "one recording: folds are stretches of its time"


def fingerprints_of(clips: Clips) -> np.ndarray:
    """[clips, values]"""
    return clips[FINGERPRINT].gather().cpu().numpy()


def opened_corpus(corpus: Corpus, source: Source | None = None) -> Corpus:
    """`source` is a trained model's."""
    with stage("reading"):
        return within_recordings(opened(corpus, current().store, source))


def _failures(clips: Clips) -> dict[str, str]:
    """By file, or by the line that states a span. A span may be silent in parts."""
    sounding = {clip.span.place for clip in clips.items if clip.span}
    failures = {}
    for clip, cause in clips.failures.values():
        if not clip.span:
            failures[clip.name] = str(cause)
        elif not isinstance(cause, Silent) or not (
            clip.span.is_background or clip.span.place in sounding
        ):
            failures[clip.span.place] = str(cause)
    return failures


def with_features(corpus: Corpus, inputs: Sequence[Input]) -> tuple[Corpus, Clips]:
    """The usable clips of a planned corpus. Bad ones are all reported together, or skipped."""
    with stage("features"):
        clips = load(corpus.clips, [*inputs, FINGERPRINT], corpus.source)
    failures, notes = corpus.failures | _failures(clips), list(corpus.notes)
    if failures:
        is_kept = [not (clip.span and clip.span.place in failures) for clip in clips.items]
        clips = clips.select(np.flatnonzero(is_kept))  # a span goes as a whole
        things = "file(s) or span(s)" if any(c.span for c in corpus.clips) else "file(s)"
        if corpus.settings.on_error == "stop" or not len(clips):
            raise UserError(f"{bad_files(failures, things)}\n{SKIP_ADVICE}")
        notes.append(f"{len(failures)} {things} were skipped; the results list them.")
    if remarks := corpus.remarks | clips.remarks:
        names = {clip.path: clip.name.partition("#t=")[0] for clip in corpus.clips}
        named = sorted(f"{names.get(path, path)} {remark}" for path, remark in remarks.items())
        notes.append(
            f"Some files are not whole. The audio that is there was used: {listing(named, 50)}."
        )
    return replace(corpus, clips=[*clips.items], failures=failures, notes=tuple(notes)), clips


def _suited(corpus: Corpus, system: System) -> tuple[Corpus, System]:
    """The corpus as opened and cut, and the system as suited to what its headers tell."""
    classes, corpus = classes_of(corpus.clips), opened_corpus(corpus)
    calls = calls_of(corpus) if system.detects_events else []
    if calls and corpus.settings.clip_seconds:
        raise UserError("The detector trains on whole recordings. Leave out data.clip_seconds.")
    corpus = corpus if calls else cut(corpus)
    has_channels = any(feature.channel != "mono" for feature in features_of(system.inputs))
    training, source = [clip for clip in corpus.clips if not clip.held_out], corpus.source
    with stage("reading"):
        stereo = has_channels and all_stereo(training, source)
    facts = DataFacts(source.input, stereo, classes, len(training), source.rate, source.width)
    if calls:
        facts = replace(facts, call_seconds=usual_seconds(calls), bandwidth=source.bandwidth)
    system = system.suited_to(facts)
    if isinstance(system, Detector):
        corpus = in_windows(corpus, system.window_seconds)
    require_computable(system.inputs, source.input)
    if source.input == "audio" and system.lowest_rate:  # the training files have been checked
        lowest = min(system.lowest_rate, source.lowest_rate or source.rate)
        corpus = replace(corpus, source=replace(source, lowest_rate=lowest))
    return corpus, system


def prepare(listed: Corpus, asked: System) -> tuple[Corpus, Clips, System]:
    """The usable clips, their features, and the system as suited to them."""
    corpus, system = _suited(listed, asked)
    paths = {clip.path for clip in corpus.clips}
    log.info(f"{len(paths)} files, on {devices.name_of(current().device)}")
    usable, clips = with_features(corpus, [*system.inputs, BAND_PROFILE])
    good = {clip.path for clip in usable.clips}
    if len(good) < len(paths):  # a skipped file must not have set the rate or the channels
        kept = [clip for clip in listed.clips if clip.path in good]
        again, resuited = _suited(replace(listed, clips=kept, failures=usable.failures), asked)
        if (again.source, resuited) != (corpus.source, system):
            return *with_features(again, [*resuited.inputs, BAND_PROFILE]), resuited
    return usable, clips, system


def labelled(clips: Clips, classes: tuple[str, ...], split: Split, seed: int) -> Task:
    places = {name: label for label, name in enumerate(classes)}
    labels = np.array([places[clip.label] for clip in clips.items])
    return Task(clips, labels, split.groups, classes, seed, current().device)


def _split_of_training(corpus: Corpus, clips: list[Clip], prints: np.ndarray, seed: int) -> Split:
    folds = corpus.settings.folds
    if not all(c.span and c.path == clips[0].path and (folds or not c.tests) for c in clips):
        return groups.split_for_training(clips, corpus.grouped_by, prints, folds, seed)
    clips = in_stretches(clips, groups.parts_for(folds))
    split = groups.split_for_training(clips, ("stretches of time",), prints, folds, seed)
    note = (
        "There is only one recording, so the folds are separate stretches of its time. They share "
        "a place and a microphone: expect lower accuracy on other recordings."
    )
    return replace(split, notes=[note, *split.notes], caveats=[*split.caveats, ONE_RECORDING])


def _with_tiles(corpus: Corpus, task: Task, split: Split, system: System) -> tuple[Task, Split]:
    """If a fold's classes differ in length: with its tiles, for which the files are read again."""
    *folds, final = (
        replace(fold, tile=tile_seconds(task.select(fold.train)))
        for fold in (*split.folds, split.final)
    )
    if not (lengths := sorted({fold.tile for fold in (*folds, final) if fold.tile})):
        return task, split
    needed = dict.fromkeys(wanted for length in lengths for wanted in tiled_inputs(system, length))
    inputs = [wanted for wanted in needed if wanted not in task.clips.inputs]
    with stage("features"):
        tiles = load(corpus.clips, inputs, corpus.source)
    if tiles.failures or (tiles.contents != task.clips.contents).any():
        raise UserError("Some recordings changed during the run. Start it again.")
    note = (
        "The classes differ in the length of their clips. So that length cannot stand in for "
        f"the label, clips are cut into tiles of {' or '.join(f'{s:.2g}' for s in lengths)} s, "
        "and a clip scores the mean of its tiles."
    )
    return (
        replace(task, clips=replace(task.clips, inputs=tiles.inputs | task.clips.inputs)),
        replace(split, folds=folds, final=final, notes=[*split.notes, note]),
    )


def task_and_split(corpus: Corpus, clips: Clips, system: System, seed: int) -> tuple[Task, Split]:
    """Of the training clips, which those of a separate test set follow."""
    classes, size = classes_of(corpus.clips), sum(not clip.held_out for clip in corpus.clips)
    with stage("grouping"):
        prints = fingerprints_of(clips)
        split = _split_of_training(corpus, corpus.clips[:size], prints[:size], seed)
        if tested := corpus.clips[size:]:
            shared = TrainingSet.of(prints[:size], split.recordings).shares(tested, prints[size:])
            split = groups.with_test_set(
                split, groups.split_for_testing(tested, (), prints[size:], shared)
            )
    split = groups.with_picked(split, corpus.clips)
    caveats = [*split.caveats, *[OPTIMISTIC] * system.is_optimistic]
    split = replace(split, caveats=caveats + [SYNTHETIC] * corpus.is_synthetic)
    task, background = labelled(clips, classes, split, seed), corpus.settings.background_class
    if system.detects_events:
        return replace(
            task, background=classes.index(background) if background in classes else None
        ), split
    return _with_tiles(corpus, task, split, system)
