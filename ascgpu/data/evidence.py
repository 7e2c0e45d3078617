"""What folders and well-known forms of file name say about the recording that a file is from."""

import re
from collections import Counter, defaultdict
from pathlib import PurePosixPath

import numpy as np

from ascgpu.data import neighbours
from ascgpu.data.corpus import Clip, clean
from ascgpu.data.links import members_by_key

NEARLY_ALL = 0.9
SPANS, TAKES = "recording_start_end names", "fold-source-take names"
FOLDERS = "subfolders below the class"
_SPAN = re.compile(r"(.+)_(\d+(?:\.\d+)?)_(\d+(?:\.\d+)?)")
_TAKE = re.compile(r"\d-(\d+)-[A-Z](-\d+)?")  # ESC's fold-source-take
_ROLE = re.compile(r"(train|test)(ing)?|val(id|idation)?|dev(elopment)?|eval(uation)?", re.I)


def recording_in_name(stems: list[str]) -> tuple[list[str | None], list[str]]:
    """The recording that each name gives, if any, and the form of name that gave it."""
    spans: dict[str, set[tuple[float, float]]] = defaultdict(set)
    matches = [_SPAN.fullmatch(stem) for stem in stems]
    for match in filter(None, matches):
        spans[match[1]].add((float(match[2]), float(match[3])))
    # In `rec_07_003` the numbers are no times, which shows in the names beside it.
    timed = {
        recording
        for recording, times in spans.items()
        if all(start < end for start, end in times)
        and all(2 * len(set(edges)) > len(times) + 0.5 for edges in zip(*times, strict=True))
    }
    recordings: list[str | None] = []
    for stem, span in zip(stems, matches, strict=True):
        take = _TAKE.fullmatch(stem)
        recordings.append(span[1] if span and span[1] in timed else take[1] if take else None)
    return recordings, [SPANS if match else TAKES for match in matches]


def folders_of(clip: Clip) -> tuple[list[str], bool]:
    """The folders below the class's own and True; or, if the class has none, all and False."""
    folders = [clean(part) for part in clip.name.split("/")[:-1]]
    if clip.label in folders:
        return folders[folders.index(clip.label) + 1 :], True
    return folders, False


def stem_of(clip: Clip) -> str:
    return clean(PurePosixPath(clip.name.partition("#t=")[0]).stem)


def _crossed(
    tops: list[str | None],
    labels: list[str],
    stems: list[neighbours.Name],
    sounds: np.ndarray,
    units: np.ndarray,
) -> set[str | None]:
    """The folders that cut across recordings, as those for devices or formats do."""
    places = np.unique([top or "" for top in tops], return_inverse=True)[1]
    spread = np.zeros(len(tops), bool)
    for members in members_by_key(units.tolist()):
        spread[members] = len(members) > 1 and np.ptp(places[members]) > 0
    pairs = neighbours.name_neighbours(members_by_key(labels), stems)
    pairs = pairs[places[pairs[:, 0]] != places[pairs[:, 1]]]
    pairs = np.concatenate([pairs, pairs[:, ::-1]])
    outward = {places[pairs[m[0], 0]]: pairs[m] for m in members_by_key(places[pairs[:, 0]])}
    crossed = set()
    for members in members_by_key(tops):
        by_label = [members[same] for same in members_by_key(labels[i] for i in members)]
        if spread[members].mean() > 0.25 or neighbours.much_closer(
            sounds, outward.get(places[members[0]], pairs[:0]), neighbours.random_pairs(by_label)
        ):
            crossed.add(tops[members[0]])
    return crossed


def recording_folders(
    files: list[Clip], stems: list[neighbours.Name], sounds: np.ndarray, units: np.ndarray
) -> list[str | None]:
    """For each file, the highest folder below its class that may be a recording or a place.

    `units` [N] numbers the files that other evidence ties together.
    """
    below = [folders if inside else [] for folders, inside in map(folders_of, files)]
    labels = [file.label for file in files]
    while True:
        tops = [folders[0] if folders else None for folders in below]
        sizes = Counter(filter(None, tops))
        if not sizes:
            return tops
        passed = {top for top in sizes if _ROLE.fullmatch(top)}
        passed = passed or {*sizes} & _crossed(tops, labels, stems, sounds, units)
        # One folder around everything, such as audio/ in each class, tells nothing apart.
        passed |= {top for top, size in sizes.items() if size >= NEARLY_ALL * len(files)}
        if len(rest := sizes.keys() - passed) == 1 and 2 * sizes[min(rest)] > len(files):
            passed |= rest
        if not passed:  # nor does a folder for every file
            return tops if 2 * sizes.total() > 3 * len(sizes) else [None] * len(files)
        below = [f[1:] if top in passed else f for f, top in zip(below, tops, strict=True)]
