"""Adding up the evidence of which clips are from one recording."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from ascgpu.data import evidence, neighbours, twins
from ascgpu.data.copies import timbres
from ascgpu.data.corpus import Clip
from ascgpu.data.links import NO_PAIRS, components, members_by_key, pairs_by_key, pairs_of
from ascgpu.data.runs import runs

_PARTED_TWINS = 0.4  # a share of the files


@dataclass(frozen=True)
class Recordings:
    """Each field but `sources` has one value a clip. Numbers are those of `components`."""

    names: list[str | None]  # stated, or shown by a folder or a well-known form of name
    sources: list[str]  # what showed them, in words
    known: np.ndarray  # joined by those names, by their file, or as copies
    likely: np.ndarray  # and by a series of names, if the sound bears that out
    cautious: np.ndarray  # and by any series, and into runs of neighbours


def _repeated(
    files: list[Clip], texts: list[str], recordings: list[str | None], among: list[str | None]
) -> set[str | None]:
    """The recordings with a file name that comes twice in a class, where `among` has a value."""
    keys = [(file.label, text, file.held_out) for file, text in zip(files, texts, strict=True)]
    places = Counter(key for key, _ in {pair for pair in zip(keys, among, strict=True) if pair[1]})
    return {recording for recording, key in zip(recordings, keys, strict=True) if places[key] > 1}


def _shown(
    files: list[Clip], sounds: np.ndarray, ties: np.ndarray
) -> tuple[list[str | None], list[str], np.ndarray]:
    """What names and folders show: each file's recording, the sources in words, and the links."""
    texts = [evidence.stem_of(file) for file in files]
    in_name, forms = evidence.recording_in_name(texts)
    claims = [(file.label, name) for file, name in zip(files, in_name, strict=True) if name]
    if 2 * len(claims) < 3 * len(set(claims)):
        # Nearly every file claims a recording of its own, which neighbours that sound alike belie.
        classes = members_by_key(file.label for file in files)
        pairs = neighbours.name_neighbours(classes, evidence.stem_words(files))
        pairs = pairs[np.array([in_name[a] != in_name[b] for a, b in pairs.tolist()], bool)]
        if neighbours.much_closer(sounds, pairs, neighbours.random_pairs(classes)):
            in_name = [None] * len(files)

    def name_links(folders: list[str | None]) -> np.ndarray:
        """Each folder may have its own `take_0_30.wav`. Such names do not tie folders together."""
        local = _repeated(files, texts, in_name, folders)
        return pairs_by_key(None if recording in local else recording for recording in in_name)

    units = components(len(files), ties, name_links([file.name for file in files]))
    folders = evidence.recording_folders(files, sounds, units)
    names: list[str | None] = []
    sources: dict[str, None] = {}
    for file, folder, recording, form in zip(files, folders, in_name, forms, strict=True):
        names.append(file.group or folder or recording)
        if names[-1] and not file.group:
            sources[evidence.FOLDERS if folder else form] = None
    return names, list(sources), np.concatenate([pairs_by_key(names), name_links(folders)])


def infer(clips: list[Clip], prints: np.ndarray, originals: np.ndarray, folds: int) -> Recordings:
    """`originals` [N] is equal for copies. Groups that were stated for all clips are believed."""
    same_file = pairs_by_key((clip.path, clip.part) for clip in clips)
    copies = pairs_by_key(originals.tolist())
    stated = pairs_by_key(clip.group for clip in clips)
    if all(clip.group for clip in clips):
        known = components(len(clips), same_file, copies, stated)
        return Recordings([clip.group for clip in clips], [], known, known, known)

    # From here on a file counts once for each of its labels, however many clips were cut from it.
    firsts, file_of = np.unique(
        components(len(clips), pairs_by_key((clip.path, clip.label) for clip in clips)),
        return_inverse=True,
    )
    files = [clips[first] for first in firsts]
    sounds = np.zeros((len(files), timbres(prints).shape[1]))
    np.add.at(sounds, file_of, timbres(prints))
    sounds /= np.bincount(file_of)[:, None]
    ties = file_of[np.concatenate([same_file, copies, stated])]
    names, sources, links = _shown(files, sounds, ties)
    known = likely = cautious = components(len(files), ties, links)

    titles = {group: name for group, name in zip(known.tolist(), names, strict=True) if name}
    names = [name or titles.get(group) for group, name in zip(known.tolist(), names, strict=True)]

    # A class is guessed at as a whole, so that a few named files cannot part from their neighbours.
    unnamed = np.array([name is None for name in names])
    for members in members_by_key(file.label for file in files):
        unnamed[members] |= unnamed[members].mean() > 1 - evidence.NEARLY_ALL
    if len(guessed := np.flatnonzero(unnamed)):
        guesses = _guess([files[i] for i in guessed], sounds[guessed], known[guessed], folds)
        likely, cautious = (components(len(files), pairs_of(known), guessed[g]) for g in guesses)
    return Recordings(
        [names[file] for file in file_of],
        sources,
        *(firsts[numbers][file_of] for numbers in (known, likely, cautious)),
    )


def _twin_links(
    classes: list[np.ndarray],
    sounds: np.ndarray,
    units: np.ndarray,
    run_numbers: np.ndarray,
    folds: int,
) -> list[np.ndarray]:
    """Links between twins if the runs part many of them, as then names are a poor guide."""
    large = [members for members in classes if len(members) >= 2 * folds]
    pairs = np.concatenate([NO_PAIRS, *(twins.close_pairs(members, sounds) for members in large)])
    parted = np.unique(pairs[run_numbers[pairs[:, 0]] != run_numbers[pairs[:, 1]], 0])
    if len(parted) <= _PARTED_TWINS * len(sounds):
        return []
    # The first twins show what varies within a recording, by which more of them are found.
    sounds = neighbours.whitened(sounds, pairs)
    return [twins.fitting(twins.close_pairs(m, sounds), m, units, folds) for m in large]


def _guess(
    files: list[Clip], sounds: np.ndarray, known: np.ndarray, folds: int
) -> tuple[np.ndarray, np.ndarray]:
    """Links for files that show no recording: the likely ones, and the cautious ones."""
    labels, stems = [file.label for file in files], evidence.stem_words(files)
    classes = members_by_key(labels)
    paths = [
        tuple((neighbours.FOLDER, folder) for folder in evidence.folders_of(file)[0]) + stem
        for file, stem in zip(files, stems, strict=True)
    ]
    names = neighbours.best_reading(stems, paths, classes, sounds)
    known = components(len(files), pairs_by_key(known.tolist()))
    by_chance = neighbours.random_pairs(classes)

    def sound_alike(pairs: np.ndarray) -> bool:
        unknown = pairs[known[pairs[:, 0]] != known[pairs[:, 1]]]
        return neighbours.much_closer(sounds, unknown, by_chance)

    starts = neighbours.series(names, classes, sounds, known)
    series = pairs_by_key(s and (s, label) for s, label in zip(starts, labels, strict=True))
    is_borne_out = sound_alike(series)
    # Random names, such as hashes, start alike by chance, and go on in all sorts of ways.
    shapes = [[digits > 0 for digits, _ in name] for name in names]
    are_random = 2 * sum(shapes[one] == shapes[other] for one, other in series) < len(series)
    in_series = pairs_by_key(starts) if is_borne_out or not are_random else NO_PAIRS
    units = components(len(files), pairs_of(known), in_series)
    # Where the order of names shows in the sound, so do the ends of recordings, however few. Where
    # it does not, a cut costs little, and more runs give steadier folds.
    fewest = min(3, folds) if sound_alike(neighbours.name_neighbours(classes, names)) else 2 * folds
    run_numbers = runs(names, labels, sounds, known, units, fewest)
    if links := _twin_links(classes, sounds, units, run_numbers, folds):
        units = components(len(files), pairs_of(units), *links)
        run_numbers = runs(names, labels, sounds, known, units, 2 * folds)
    return series if is_borne_out else NO_PAIRS, pairs_of(run_numbers)
