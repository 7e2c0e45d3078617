"""Which clips belong together, and so must never be on both sides of a split."""

import re
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np

from ascgpu.core.errors import UserError, listing
from ascgpu.data.corpus import Clip, Corpus, clean
from ascgpu.data.table import fold_name

_CUT = re.compile(r"(.+)_(\d+(?:\.\d+)?)_(\d+(?:\.\d+)?)")
_TAKE = re.compile(r"\d-(\d+)-[A-Z](-\d+)?")  # ESC's fold-source-take


def by_pattern(corpus: Corpus, pattern: str) -> Corpus:
    """Search each file name for `group` and `fold`; a lone unnamed capture is the group."""
    try:
        regex = re.compile(pattern)
    except re.error as error:
        raise UserError(f"data.pattern is not a regular expression: {error}.") from error
    if not (
        {*regex.groupindex} & {"group", "fold"} or (regex.groups == 1 and not regex.groupindex)
    ):
        raise UserError(r"data.pattern needs (?P<group>…) or (?P<fold>…), as in (?P<group>\d+)_.")
    clips, misses = [], []
    for clip in corpus.clips:
        match = regex.search(clip.path.name)
        found = (match.groupdict() or {"group": match[1]}) if match else {}
        if not found or not all(found.values()):
            misses.append(clip.name)
            continue
        clip = replace(clip, group=clean(found["group"])) if "group" in found else clip
        if "fold" in found:
            clip = replace(clip, trains=None, tests=(fold_name(found["fold"]),))
        clips.append(clip)
    if misses:
        raise UserError(f"data.pattern does not match the names of: {listing(misses)}.")
    gives_group = "group" in regex.groupindex or not regex.groupindex
    return Corpus(clips, ("the pattern in file names",) if gives_group else corpus.grouped_by)


def by_level(corpus: Corpus, level: int) -> Corpus:
    """The folder at this depth of each name, counted from 0."""
    folders = [PurePosixPath(clip.name).parent.parts for clip in corpus.clips]
    if shallow := [c.name for c, f in zip(corpus.clips, folders, strict=True) if len(f) <= level]:
        raise UserError(f"data.group_level={level}, but these lie less deep: {listing(shallow)}.")
    clips = [replace(c, group=clean(f[level])) for c, f in zip(corpus.clips, folders, strict=True)]
    return Corpus(clips, (f"folder level {level}",))


def _below_class(clip: Clip) -> list[str]:
    folders = [clean(part) for part in PurePosixPath(clip.name).parent.parts]
    return folders[folders.index(clip.label) + 1 :] if clip.label in folders else []


def by_evidence(corpus: Corpus) -> Corpus:
    """For clips that have no group yet: subfolders below the class, or else their names."""
    below = [_below_class(clip) for clip in corpus.clips]
    while all(below) and len({folders[0] for folders in below}) == 1:  # such as audio/ in each
        below = [folders[1:] for folders in below]
    clips, used = [], dict.fromkeys(corpus.grouped_by)
    for clip, folders in zip(corpus.clips, below, strict=True):
        cut, take = _CUT.fullmatch(clip.path.stem), _TAKE.fullmatch(clip.path.stem)
        if clip.group:
            group = clip.group
        elif folders:
            group, used["subfolders below the class"] = folders[0], None
        elif cut and float(cut[2]) < float(cut[3]):
            group, used["recording_start_end names"] = clean(cut[1]), None
        elif take:
            group, used["fold-source-take names"] = take[1], None
        else:
            group = ""
        clips.append(replace(clip, group=group or None))
    return Corpus(clips, tuple(used))


def number(clips: list[Clip], sounds: list[str]) -> np.ndarray:
    """A number for each clip, shared by those of one group, of one file or with identical audio."""
    parents = list(range(len(clips)))

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = index = parents[parents[index]]
        return index

    firsts: dict[object, int] = {}
    for index, (clip, sound) in enumerate(zip(clips, sounds, strict=True)):
        # Group names in a separate test set are its own: both may count from 1.
        for link in (("group", clip.group or clip.path, clip.held_out), ("sound", sound)):
            one, other = sorted((root(firsts.setdefault(link, index)), root(index)))
            parents[other] = one
    return np.array([root(index) for index in range(len(clips))])
