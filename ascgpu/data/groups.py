"""Which clips belong together, and so must never be on both sides of a split."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from ascgpu.core.errors import UserError, listing
from ascgpu.data import copies, splits
from ascgpu.data.corpus import Clip, Corpus, classes_of, clean
from ascgpu.data.evidence import NEARLY_ALL, folders_of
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
    group_names: list[str]  # [N]; they differ between groups of one set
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
        regex = re.compile(unicodedata.normalize("NFC", pattern))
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


def _groups_in_folds(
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
    return unnamed, all(named[label] >= NEARLY_ALL * total for label, total in totals.items())


def _overlap(
    folds: list[Fold], clips: list[Clip], recordings: Recordings
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Each fold's test clips that share a recording with its training, and those recordings."""
    numbers = recordings.likely
    shared = {fold.name: np.isin(numbers[fold.test], numbers[fold.train]) for fold in folds}
    if not len(straddlers := splits.straddlers(folds, numbers)):
        return shared, []
    titles = _group_names(clips, recordings.names, numbers)
    return shared, [titles[group] for group in straddlers]


def _leak(place: str, folds: list[Fold], shared: dict[str, np.ndarray]) -> str:
    count = len(np.unique(np.concatenate([fold.test[shared[fold.name]] for fold in folds])))
    return f"leak: {count} clips of {place} share a recording or a copy with training"


def _split_training(
    clips: list[Clip], grouped_by: tuple[str, ...], prints: np.ndarray, folds: int | None, seed: int
) -> Split:
    classes, count = classes_of(clips), folds or DEFAULT_FOLDS
    places = {name: label for label, name in enumerate(classes)}
    labels = np.array([places[clip.label] for clip in clips])
    originals = copies.originals(prints)
    recordings = infer(clips, prints, originals, count)
    unnamed, is_named = _coverage(clips, recordings.names)
    is_cut = len({clip.path for clip in clips}) < len(clips)
    official = [] if folds else splits.own_folds(clips, labels)
    groups = _groups_in_folds(clips, prints, originals, count) if official else recordings.cautious
    chosen = official or splits.generated_folds(
        clips, labels, groups, count, seed, is_named or is_cut
    )

    sources = [*grouped_by, *recordings.sources] if is_named else [*grouped_by]
    notes, caveats = [], [] if is_named else [NO_GROUPS]
    if not is_named and official:
        notes.append(f"{unnamed} files show no recording to check the folds by. {_HOW_TO_GROUP}")
    elif not is_named:
        sources.append("runs of neighbouring names")
        notes.append(
            f"{unnamed} files show no recording. Files with neighbouring names, or with very "
            f"similar sounds, were kept together, which gave {len(np.unique(groups))} groups. That "
            f"is a guess. {_HOW_TO_GROUP}"
        )
    elif unnamed:
        notes.append(f"{unnamed} files show no group, and were grouped by their names and sounds.")
    if not is_named and any(all(folders_of(clip)) for clip in clips):
        notes.append(
            "The subfolders were not all taken for recordings: they hold only some files, or "
            "seem to cut across recordings. If they are recordings, use data.group_level."
        )
    if is_cut and not all(clip.span for clip in clips):
        sources.append("the files that were cut")
    if copy_count := len(clips) - len(np.unique(originals)):
        sources.append(f"identical audio ({copy_count} copies)")
    if alike := [c for c in classes if sum(c.casefold() == d.casefold() for d in classes) > 1]:
        notes.append(
            f"These labels differ only in case, and are separate classes: {listing(alike)}."
        )
    shared, straddling = _overlap(chosen, clips, recordings)
    if straddling:
        caveats.append(_leak("the folds", chosen, shared))
        notes.append(
            f"The data's own folds are kept, though {len(straddling)} recordings are on both sides "
            f"of one: {listing(straddling)}."
        )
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
    final = Fold("test", np.arange(len(clips)), np.arange(0))
    shared[final.name] = np.zeros(0, bool)
    titles = _group_names(clips, recordings.names, groups)
    return Split(groups, titles, chosen, final, shared, summary, notes, caveats, recordings.names)


def _with_test_set(split: Split, clips: list[Clip], prints: np.ndarray) -> Split:
    """The test set's groups are its own: it is compared with the training data, never joined."""
    size, originals = len(split.groups), copies.originals(prints)
    final = replace(split.final, test=np.arange(size, len(clips)))
    tested = as_test_set(clips[size:], (), prints[size:])
    shared, straddling = _overlap([final], clips, infer(clips, prints, originals, DEFAULT_FOLDS))
    notes, caveats = list(split.notes), list(split.caveats)
    if straddling:
        caveats.append(_leak("the test set", [final], shared))
        notes.append(
            f"{len(straddling)} recordings are in both the training data and the test set, going "
            f"by their names or their sound: {listing(straddling)}."
        )
    return replace(
        split,
        groups=np.concatenate([split.groups, size + tested.groups]),
        group_names=split.group_names + tested.group_names,
        recordings=split.recordings + tested.recordings,
        final=final,
        shared=split.shared | shared,
        notes=notes,
        caveats=caveats,
    )


def settle(
    clips: list[Clip], grouped_by: tuple[str, ...], prints: np.ndarray, folds: int | None, seed: int
) -> Split:
    """Groups and folds for the training clips, which the separate test set's follow.

    `prints` [N, F] are their fingerprints. Without a number of `folds`, the data's own are kept.
    """
    size = sum(not clip.held_out for clip in clips)
    split = _split_training(clips[:size], grouped_by, prints[:size], folds, seed)
    return split if size == len(clips) else _with_test_set(split, clips, prints)


def as_test_set(clips: list[Clip], grouped_by: tuple[str, ...], prints: np.ndarray) -> Split:
    """Groups for clips that are all scored once, by a model that is already trained."""
    recordings = infer(clips, prints, copies.originals(prints), DEFAULT_FOLDS)
    groups, fold = recordings.cautious, Fold("test", np.arange(0), np.arange(len(clips)))
    summary = {
        "folds": "none",
        "grouped_by": [*grouped_by, *recordings.sources],
        "groups": len(np.unique(groups)),
        "straddling_groups": [],
        "untestable_classes": [],
    }
    titles, shared = _group_names(clips, recordings.names, groups), np.zeros(len(clips), bool)
    return Split(groups, titles, [], fold, {fold.name: shared}, summary, [], [], recordings.names)
