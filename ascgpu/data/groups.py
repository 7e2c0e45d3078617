"""Which clips belong together, and so must never be on both sides of a split."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from ascgpu.core.errors import UserError, listing
from ascgpu.data import copies, splits
from ascgpu.data.corpus import Clip, Corpus, classes_of, clean
from ascgpu.data.evidence import NEARLY_ALL
from ascgpu.data.inference import Recordings, infer
from ascgpu.data.links import components, members_by_key, pairs_by_key, pairs_of
from ascgpu.data.splits import Fold
from ascgpu.data.table import fold_name

DEFAULT_FOLDS = 5
NO_GROUPS = "no groups: clips of one recording may be on both sides of a split"
_HOW_TO_GROUP = (
    "To say which files share a recording or a place, give each its own subfolder below the class, "
    "or use data.pattern, data.group_level or a table's group column."
)


@dataclass(frozen=True)
class Split:
    groups: np.ndarray  # [N] numbers: what must stay together. Each is its first clip's index.
    group_names: list[str]  # [N], different for different groups
    folds: list[Fold]
    final: Fold  # all training data, and the separate test set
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
    """Search each file name for `group` and `fold`; a lone unnamed capture is the group."""
    try:
        regex = re.compile(clean(pattern) if pattern == pattern.strip() else pattern)
    except re.error as error:
        raise UserError(f"data.pattern is not a regular expression: {error}.") from error
    if not (
        {*regex.groupindex} & {"group", "fold"} or (regex.groups == 1 and not regex.groupindex)
    ):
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


def _groups_within_folds(
    clips: list[Clip], prints: np.ndarray, originals: np.ndarray, count: int
) -> np.ndarray:
    """Groups under the data's own folds, where no fold's test clips may shape its training groups.

    So clips that have the same roles in all folds are grouped on their own, and only stated groups
    and files reach across. Those that do are joined to nothing else, or they would form a bridge.
    """
    parts = members_by_key((clip.trains, clip.tests) for clip in clips)
    given = components(
        len(clips),
        pairs_by_key(clip.group for clip in clips),
        pairs_by_key(clip.path for clip in clips),
    )
    parts_reached = np.bincount(np.concatenate([np.unique(given[part]) for part in parts]))
    links = [pairs_of(given)]
    for part in parts:
        if len(inside := part[parts_reached[given[part]] == 1]):
            recordings = infer([clips[i] for i in inside], prints[inside], originals[inside], count)
            links.append(inside[pairs_of(recordings.cautious)])
    return components(len(clips), *links)


def _group_names(clips: list[Clip], names: list[str | None], groups: np.ndarray) -> list[str]:
    """A group goes by the name of its recording, or else by that of its first file."""
    titles: dict[int, str] = {}
    uses: Counter[tuple[str, bool]] = Counter()
    for members in members_by_key(groups.tolist()):
        first = clips[members[0]]
        title = next(filter(None, (names[i] for i in members)), first.name.partition("#t=")[0])
        uses[title, first.held_out] += 1
        repeat = uses[title, first.held_out]
        titles[groups[members[0]]] = title if repeat == 1 else f"{title} ({repeat})"
    return [titles[group] for group in groups.tolist()]


def _coverage(clips: list[Clip], names: list[str | None]) -> tuple[int, bool]:
    """How many files show no recording, and whether nearly all files of every class show one."""
    files = {(clip.label, clip.path): name for clip, name in zip(clips, names, strict=True)}
    totals = Counter(label for label, _ in files)
    named = Counter(label for (label, _), name in files.items() if name)
    unnamed = len({path for (_, path), name in files.items() if not name})
    return unnamed, all(named[label] >= NEARLY_ALL * total for label, total in totals.items())


def _leak(
    place: str, folds: list[Fold], clips: list[Clip], recordings: Recordings
) -> tuple[dict[str, np.ndarray], list[str], list[str]]:
    """Each fold's test clips that share a recording with its training, their names, the caveat."""
    numbers = recordings.likely
    shared = {fold.name: np.isin(numbers[fold.test], numbers[fold.train]) for fold in folds}
    titles = _group_names(clips, recordings.names, numbers)
    names = [titles[group] for group in splits.straddlers(folds, numbers)]
    count = len(np.unique(np.concatenate([fold.test[shared[fold.name]] for fold in folds])))
    caveat = f"leak: {count} clips of {place} share a recording or a copy with training"
    return shared, names, [caveat] if count else []


def settle(
    clips: list[Clip], grouped_by: tuple[str, ...], prints: np.ndarray, folds: int | None, seed: int
) -> Split:
    """Groups and folds for the training clips, which the separate test set's follow.

    `prints` [N, F] are their fingerprints. Without a number of `folds`, the data's own are kept.
    """
    classes, size = classes_of(clips), sum(not clip.held_out for clip in clips)
    training, count = clips[:size], folds or DEFAULT_FOLDS
    places = {name: label for label, name in enumerate(classes)}
    labels = np.array([places[clip.label] for clip in training])
    originals = copies.originals(prints[:size])
    recordings = infer(training, prints[:size], originals, count)
    unnamed, is_named = _coverage(training, recordings.names)
    sources = [*grouped_by, *recordings.sources] if is_named else [*grouped_by]
    notes, caveats = [], [] if is_named else [NO_GROUPS]

    official = [] if folds else splits.own_folds(training, labels)
    if official:
        groups = _groups_within_folds(training, prints, originals, count)
        chosen = official
    else:
        groups = recordings.cautious
        is_cut = len({clip.path for clip in training}) < size
        chosen = splits.generated_folds(training, labels, groups, count, seed, is_named or is_cut)
    shared, straddling, leaks = _leak("the folds", chosen, training, recordings)
    caveats += leaks
    if straddling:
        notes.append(
            f"The data's own folds are kept, though {len(straddling)} recordings are on both sides "
            f"of one: {listing(straddling)}."
        )
    if not is_named and official:
        notes.append(f"{unnamed} files show no recording, to check the folds by. {_HOW_TO_GROUP}")
    elif not is_named:
        sources.append("runs of neighbouring names")
        notes.append(
            f"{unnamed} files show no recording, so files with neighbouring names were kept "
            f"together, in {len(np.unique(groups))} runs that end where names and sounds change "
            f"most. That is a guess. {_HOW_TO_GROUP}"
        )
    elif unnamed:
        notes.append(f"{unnamed} files show no group, and were grouped by their names and sounds.")
    if len({clip.path for clip in training}) < size:
        sources.append("the files that were cut")
    if copy_count := size - len(np.unique(originals)):
        sources.append(f"identical audio ({copy_count} copies)")
    scored = {label for fold in chosen for label in labels[fold.test].tolist()}
    if untestable := [name for label, name in enumerate(classes) if label not in scored]:
        notes.append(
            f"Untestable, as all their clips are in one group or fold: {listing(untestable, 50)}."
        )
    summary = {
        "folds": "own" if official else "generated",
        "grouped_by": sources,
        "groups": len(np.unique(groups)),
        "straddling_groups": straddling,
        "untestable_classes": untestable,
    }

    final, names = Fold("test", np.arange(size), np.arange(size, len(clips))), recordings.names
    shared.setdefault(final.name, np.zeros(0, bool))
    if len(final.test):
        originals = copies.originals(prints)
        tested = infer(clips[size:], prints[size:], originals[size:], count)
        groups, names = np.concatenate([groups, size + tested.cautious]), names + tested.names
        together = infer(clips, prints, originals, count)
        overlap, on_both_sides, leaks = _leak("the test set", [final], clips, together)
        shared, caveats = shared | overlap, caveats + leaks
        if on_both_sides:
            notes.append(
                f"{len(on_both_sides)} recordings are in both the training data and the test set, "
                f"going by their names or their sound: {listing(on_both_sides)}."
            )
    titles = _group_names(clips, names, groups)
    return Split(groups, titles, chosen, final, shared, summary, notes, caveats, names)


def as_test_set(clips: list[Clip], grouped_by: tuple[str, ...], prints: np.ndarray) -> Split:
    """Groups for clips that are all scored once, by a model that is already trained."""
    recordings = infer(clips, prints, copies.originals(prints), DEFAULT_FOLDS)
    groups, fold = recordings.likely, Fold("test", np.arange(0), np.arange(len(clips)))
    summary = {
        "folds": "none",
        "grouped_by": [*grouped_by, *recordings.sources],
        "groups": len(np.unique(groups)),
        "straddling_groups": [],
        "untestable_classes": [],
    }
    titles, shared = _group_names(clips, recordings.names, groups), np.zeros(len(clips), bool)
    return Split(groups, titles, [], fold, {fold.name: shared}, summary, [], [], recordings.names)
