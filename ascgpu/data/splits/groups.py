"""Which clips belong together, and so must never be on both sides of a split."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from ascgpu.core.errors import UserError, listing
from ascgpu.data.corpus import Clip, Corpus, classes_of, clean
from ascgpu.data.links import members_by_key
from ascgpu.data.readers.table import fold_name
from ascgpu.data.splits.folds import Fold, generated_folds, hold_out, own_folds
from ascgpu.data.splits.grouping import Evidence, Grouping

DEFAULT_FOLDS = 5
_ROLES = "group", "fold"
_NEARLY_ALL = 0.9
NO_GROUPS = "no groups: clips of one recording may be on both sides of a split"
PICKED = "picked clips: no random sample of their folder"
UNSCORED = "too few clips to score: no accuracy is known, and probabilities are not calibrated"
NOTHING_TO_TEST = (
    "No class has two groups (recordings or locations, with their duplicates), so nothing can be "
    "tested honestly. Add recordings, or say what a group is with data.pattern or data.group_level."
)
_HOW_TO_GROUP = (
    "To say which files share a recording or a place, use data.group_level, data.pattern or a "
    "table's group column."
)


@dataclass(frozen=True)
class Split:
    groups: np.ndarray  # [N] numbers: what must stay together. Each is its first clip's index.
    group_names: list[str]  # [N]; they differ between groups of one set
    folds: list[Fold]
    final: Fold  # all training data, or a single fold's; and the separate test set
    shared: dict[str, np.ndarray]  # by fold: which test clips share a recording with its training
    summary: dict[str, Any]  # how, for the results
    notes: list[str]
    caveats: list[str]
    recordings: list[str | None]  # [N] the names of the recordings, where something shows them


def _regrouped(corpus: Corpus, clips: list[Clip], misses: list[Clip], fault: str) -> Corpus:
    """A test set may be named in its own way; the training data must fit throughout."""
    message = f"{fault}: {listing(clip.name for clip in misses)}."
    if not all(clip.held_out for clip in misses):
        raise UserError(message)
    notes = [f"In data.test, {message}"] if misses else []
    return replace(corpus, clips=clips, notes=(*corpus.notes, *notes))


def _by_pattern(corpus: Corpus, pattern: str) -> Corpus:
    """Search each file name for `group`, `fold` and tags; a lone unnamed capture is the group."""
    try:
        regex = re.compile(unicodedata.normalize("NFC", pattern))
    except re.error as error:
        raise UserError(f"data.pattern is not a regular expression: {error}.") from error
    if not (regex.groupindex or regex.groups == 1):
        raise UserError(r"data.pattern needs (?P<group>…) or (?P<fold>…), as in (?P<group>\d+)_.")
    clips, misses = [], []
    for clip in corpus.clips:
        match = regex.search(clean(clip.path.name))
        captures = (match.groupdict() or {"group": match[1]}) if match else {}
        if not captures or not all(captures.values()):
            misses.append(clip)
            captures = {}
        if "group" in captures:
            clip = replace(clip, group=clean(captures["group"]))
        if "fold" in captures and not clip.held_out:
            clip = replace(clip, trains=None, tests=(fold_name(captures["fold"]),))
        if tags := {tag: clean(text) for tag, text in captures.items() if tag not in _ROLES}:
            clip = replace(clip, tags=clip.tags | tags)
        clips.append(clip)
    if "group" in regex.groupindex or not regex.groupindex:
        corpus = replace(corpus, grouped_by=("the pattern in file names",))
    return _regrouped(corpus, clips, misses, "data.pattern does not match the names of")


def _by_level(corpus: Corpus, level: int) -> Corpus:
    """The folder at this depth of each name, counted from 0."""
    clips, misses = [], []
    for clip in corpus.clips:
        if len(folders := PurePosixPath(clip.name).parent.parts) > level:
            clip = replace(clip, group=clean(folders[level]))
        else:
            misses.append(clip)
        clips.append(clip)
    corpus = replace(corpus, grouped_by=(f"folder level {level}",))
    return _regrouped(corpus, clips, misses, f"data.group_level={level}, but these lie less deep")


def stated(corpus: Corpus, pattern: str | None, group_level: int | None) -> Corpus:
    """The corpus with the groups and folds that the settings give."""
    if pattern:
        corpus = _by_pattern(corpus, pattern)
    return corpus if group_level is None else _by_level(corpus, group_level)


def _group_names(clips: list[Clip], names: list[str | None], groups: np.ndarray) -> list[str]:
    """A group goes by the name of its recording, or else by that of its first file."""
    titles: dict[int, str] = {}
    uses: Counter[str] = Counter()
    for members in members_by_key(groups.tolist()):
        first = clips[members[0]]
        title = next(filter(None, (names[i] for i in members)), first.name.partition("#t=")[0])
        uses[title] += 1
        repeat = uses[title]
        titles[groups[members[0]]] = title if repeat == 1 else f"{title} ({repeat})"
    return [titles[group] for group in groups.tolist()]


def _coverage(clips: list[Clip], names: list[str | None]) -> tuple[int, bool]:
    """How many files show no recording, and whether nearly all files of every class show one."""
    files = {(clip.label, clip.path): name for clip, name in zip(clips, names, strict=True)}
    totals = Counter(label for label, _ in files)
    named = Counter(label for (label, _), name in files.items() if name)
    unnamed = len({path for (_, path), name in files.items() if not name})
    return unnamed, all(named[label] >= _NEARLY_ALL * total for label, total in totals.items())


def _sources(clips: list[Clip], stated_by: tuple[str, ...], grouping: Grouping) -> list[str]:
    """Where the groups came from, in words."""
    sources = [*stated_by]
    if grouping.source:
        sources.append(f"{grouping.source} that the sound bears out")
    if not all(grouping.names):
        sources.append("similar sound")
    if len({clip.path for clip in clips}) < len(clips):
        sources.append("the files that were cut")
    if grouping.duplicates:
        sources.append(f"identical audio ({grouping.duplicates} duplicates)")
    return sources


def _summary(folds: str, sources: list[str], grouping: Grouping) -> dict[str, Any]:
    return {
        "folds": folds,
        "grouped_by": sources,
        "groups": len(np.unique(grouping.groups)),
        "straddling_groups": [],
        "untestable_classes": [],
    }


def parts_for(folds: int | None) -> int:
    """How many parts the clips are divided into. A single fold holds out one of the usual."""
    return folds if folds and folds > 1 else DEFAULT_FOLDS


def split_for_training(
    clips: list[Clip], stated_by: tuple[str, ...], prints: np.ndarray, folds: int | None, seed: int
) -> Split:
    """`prints` [N, F] are the clips' fingerprints. Without a number of `folds`, the data's own are
    kept."""
    classes, count = classes_of(clips), parts_for(folds)
    places = {name: label for label, name in enumerate(classes)}
    labels, everything = np.array([places[clip.label] for clip in clips]), np.arange(len(clips))
    evidence = Evidence(clips, prints)
    grouping = evidence.grouping(everything, count)
    official = [] if folds else own_folds(clips, labels)
    chosen = official or generated_folds(labels, grouping.groups, count, seed)
    if folds == 1 and chosen:
        chosen = [hold_out(chosen, labels)]
    chosen = [
        # Models learn from their clips' groups, which the test clips must therefore not shape.
        replace(fold, groups=evidence.grouping(fold.train, count).groups)
        for fold in chosen
    ]
    summary = _summary(
        "own" if official else "generated", _sources(clips, stated_by, grouping), grouping
    )

    unnamed, is_named = _coverage(clips, grouping.names)
    notes, caveats = [], [] if is_named else [NO_GROUPS]
    if not chosen:
        notes, caveats = [f"{NOTHING_TO_TEST} The model flags no clip as unfamiliar."], [UNSCORED]
    elif unnamed:
        guess = "Files that sound alike were kept together, which is a guess and tends to lower "
        notes.append(
            f"For {unnamed} files, no folder or name shows a recording that the sound bears out. "
            + ("The folds cannot be checked for them." if official else f"{guess}the score.")
            + f" {_HOW_TO_GROUP}"
        )
    if alike := [c for c in classes if sum(c.casefold() == d.casefold() for d in classes) > 1]:
        notes.append(
            f"These labels differ only in case, and are separate classes: {listing(alike)}."
        )

    recordings = grouping.recordings
    shared = {f.name: np.isin(recordings[f.test], recordings[f.train]) for f in chosen}
    leaking = np.unique([clip for fold in chosen for clip in fold.test[shared[fold.name]]])
    if len(leaking):
        titles = _group_names(clips, grouping.names, recordings)
        straddling = summary["straddling_groups"] = [
            titles[n] for n in np.unique(recordings[leaking])
        ]
        caveats.append(leak_caveat(len(leaking), " of the folds"))
        notes.append(
            f"The data's own folds are kept, though {len(straddling)} recordings are on both sides "
            f"of one: {listing(straddling)}."
        )

    def classes_in(indices: np.ndarray) -> set[str]:
        return {label for index in indices.tolist() for label in clips[index].labels}

    scored = {label for fold in chosen for label in classes_in(fold.test) & classes_in(fold.train)}
    untestable = [name for name in classes if name not in scored]
    summary["untestable_classes"] = untestable
    if untestable and scored:
        notes.append(
            f"Untestable, as all their clips are in one group or fold: {listing(untestable, 50)}."
        )
        if len(untestable) >= len(scored):
            caveats.append(f"only {len(scored)} of {len(classes)} classes could be scored")
    final = Fold("test", everything, np.arange(0))
    if len(chosen) == 1:
        final = replace(chosen[0], name=final.name, test=final.test)
        notes.append(
            f"There is one training, on {len(final.train)} clips: the model that was scored is the "
            f"final one, and it did not train on the {len(chosen[0].test)} clips of the hold-out."
        )
    titles = _group_names(clips, grouping.names, grouping.groups)
    return Split(
        grouping.groups, titles, chosen, final, shared, summary, notes, caveats, grouping.names
    )


def with_picked(split: Split, clips: list[Clip]) -> Split:
    """With a caveat, if the labelling page chose any of the clips."""
    if not (picked := sum(clip.is_picked for clip in clips)):
        return split
    note = (
        f"The labelling page picked {picked} of the {len(clips)} clips, so they are no random "
        "sample. A score on them, cross-validated or not, is no estimate for their folder: for "
        "that, label a random sample and evaluate the model on it."
    )
    return replace(split, notes=[*split.notes, note], caveats=[*split.caveats, PICKED])


def leak_caveat(clips: int, place: str = "") -> str:
    return f"leak: {clips} clips{place} share a recording or a duplicate with training"


def split_for_testing(
    clips: list[Clip], stated_by: tuple[str, ...], prints: np.ndarray, shared: np.ndarray
) -> Split:
    """For clips that a trained model scores once. `shared` [N] overlap with its training audio."""
    fold = Fold("test", np.arange(0), np.arange(len(clips)))
    grouping = Evidence(clips, prints).grouping(fold.test, DEFAULT_FOLDS)
    summary = _summary("none", _sources(clips, stated_by, grouping), grouping)
    titles = _group_names(clips, grouping.names, grouping.groups)
    notes, caveats = [], []
    if shared.any():
        names = listing(clips[index].name for index in np.flatnonzero(shared))
        notes.append(f"These test clips overlap with the training audio: {names}.")
        caveats.append(leak_caveat(shared.sum(), " of the test set"))
    return Split(
        grouping.groups, titles, [], fold, {fold.name: shared}, summary, notes, caveats, []
    )


def with_test_set(split: Split, tested: Split) -> Split:
    """The test set's groups are its own: it is compared with the training data, never joined."""
    size = len(split.groups)
    return replace(
        split,
        groups=np.concatenate([split.groups, size + tested.groups]),
        group_names=split.group_names + tested.group_names,
        final=replace(split.final, test=size + tested.final.test),
        shared=split.shared | tested.shared,
        notes=split.notes + tested.notes,
        caveats=split.caveats + tested.caveats,
    )
