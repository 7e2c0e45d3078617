"""What folders and well-known forms of file name say about the recording that a file is from."""

import re
from collections import Counter, defaultdict

import numpy as np

from ascgpu.data import neighbours
from ascgpu.data.corpus import Clip, clean
from ascgpu.data.links import members_by_key

NEARLY_ALL = 0.9
SPANS, TAKES = "recording_start_end names", "fold-source-take names"
FOLDERS = "subfolders below the class"
SPAN = re.compile(r"(.+)_(\d+(?:\.\d+)?)_(\d+(?:\.\d+)?)")
_TAKE = re.compile(r"\d-(\d+)-[A-Z](-\d+)?")  # ESC's fold-source-take
_ROLE = re.compile(r"(train|test)(ing)?|val(id|idation)?|dev(elopment)?|eval(uation)?", re.I)


def recording_in_name(stems: list[str]) -> tuple[list[str | None], list[str]]:
    """The recording that each name gives, if any, and the form of name that gave it."""
    spans: dict[str, set[tuple[float, float]]] = defaultdict(set)
    matches = [SPAN.fullmatch(stem) for stem in stems]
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
    name = clip.name.partition("#t=")[0].rpartition("/")[2]
    return clean(name.rpartition(".")[0] or name)


def stem_words(files: list[Clip]) -> list[neighbours.Name]:
    return [neighbours.words(stem_of(file)) for file in files]


def _tied_to_others(tops: list[str | None], units: np.ndarray) -> set[str]:
    """The folders whose files most often have a copy, or a cut of their recording, in another."""
    reached: dict[int, set[str]] = defaultdict(set)
    filed = [(top, unit) for top, unit in zip(tops, units.tolist(), strict=True) if top]
    for top, unit in filed:
        reached[unit].add(top)
    tied = Counter(top for top, unit in filed if len(reached[unit]) > 1)
    sizes = Counter(top for top, _ in filed)
    shares = {top: count / sizes[top] for top, count in tied.items()}
    # Only the worst go at first: a folder of copies must not take the true folders with it.
    least = max(0.25, NEARLY_ALL * max(shares.values(), default=0))
    return {top for top, share in shares.items() if share > least}


def _like_outsiders(
    tops: list[str | None],
    labels: list[str],
    neighbouring: np.ndarray,
    sounds: np.ndarray,
    units: np.ndarray,
) -> set[str]:
    """Folders whose files sound more like `neighbouring` names outside than like each other."""
    homes = {unit: top for unit, top in zip(units.tolist(), tops, strict=True) if top}
    places = [top or homes.get(unit) for unit, top in zip(units.tolist(), tops, strict=True)]
    outward: dict[str | None, list[tuple[int, int]]] = defaultdict(list)
    for one, other in neighbouring.tolist():
        if places[one] != places[other]:  # a loose copy of a folder's file is no outsider
            outward[tops[one]].append((one, other))
            outward[tops[other]].append((one, other))
    # Where folders are the rule, it takes more to doubt one than where a few lie about.
    are_the_rule, doubted = 2 * tops.count(None) < len(tops), set()
    for members in members_by_key(tops):
        if (top := tops[members[0]]) and 2 * len(outward[top]) > len(members) > 1:
            by_label = [members[same] for same in members_by_key(labels[i] for i in members)]
            inward = neighbours.random_pairs(by_label)
            if neighbours.much_closer(sounds, np.array(outward[top]), inward, are_the_rule):
                doubted.add(top)
    return doubted


def recording_folders(files: list[Clip], sounds: np.ndarray, units: np.ndarray) -> list[str | None]:
    """For each file, the highest folder below its class that may be a recording or a place.

    Folders that cut across recordings, as those for devices or formats do, are looked through.
    `units` [N] numbers the files that other evidence ties together.
    """
    below = [folders if inside else [] for folders, inside in map(folders_of, files)]
    if not any(below):
        return [None] * len(files)
    labels = [file.label for file in files]
    neighbouring = neighbours.name_neighbours(members_by_key(labels), stem_words(files))
    while True:
        tops = [folders[0] if folders else None for folders in below]
        sizes = Counter(filter(None, tops))
        passed = (
            {top for top in sizes if _ROLE.fullmatch(top)}
            # One folder around everything, such as audio/ in each class, tells nothing apart.
            or {top for top, size in sizes.items() if size >= NEARLY_ALL * len(files)}
            or _tied_to_others(tops, units)
            or _like_outsiders(tops, labels, neighbouring, sounds, units)
        )
        if not passed:  # nor does a folder for every file
            return tops if 2 * sizes.total() > 3 * len(sizes) else [None] * len(files)
        if len(sizes.keys() - passed) == 1:  # what is left of wav/ and mp3/ is no recording either
            passed = {*sizes}
        below = [f[1:] if top in passed else f for f, top in zip(below, tops, strict=True)]
