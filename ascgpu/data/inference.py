"""Adding up the evidence of which clips are from one recording."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from ascgpu.data import evidence, neighbours
from ascgpu.data.copies import timbres
from ascgpu.data.corpus import Clip
from ascgpu.data.links import components, members_by_key, pairs_by_key, pairs_of


@dataclass(frozen=True)
class Recordings:
    """Each field but `sources` has one value a clip. Numbers are those of `components`."""

    names: list[str | None]  # stated, or shown by a folder or a well-known form of name
    sources: list[str]  # what showed them, in words
    known: np.ndarray  # joined by those names, by their file, or as copies
    likely: np.ndarray  # and by a series of names, if the sound bears that out
    cautious: np.ndarray  # and by any series, and into runs of neighbours


def _shown(
    files: list[Clip], stems: list[neighbours.Name], sounds: np.ndarray, copies: np.ndarray
) -> tuple[list[str | None], list[str], np.ndarray]:
    """What names and folders show: each file's recording, the sources in words, and the links."""
    texts = [evidence.stem_of(file) for file in files]
    in_name, forms = evidence.recording_in_name(texts)
    # Names that come again in another folder count only within their folder, as each may have its
    # own `take_0_30.wav`. Where the folders turn out to be no recordings, they count throughout.
    uses = Counter(
        (file.label, text, file.held_out) for file, text in zip(files, texts, strict=True)
    )
    local = {
        recording
        for recording, file, text in zip(in_name, files, texts, strict=True)
        if uses[file.label, text, file.held_out] > 1
    }
    unique = pairs_by_key(None if recording in local else recording for recording in in_name)
    folders = evidence.recording_folders(
        files, stems, sounds, components(len(files), copies, unique)
    )
    names: list[str | None] = []
    sources: dict[str, None] = {}
    for file, folder, recording, form in zip(files, folders, in_name, forms, strict=True):
        names.append(file.group or folder or recording)
        if names[-1] and not file.group:
            sources[evidence.FOLDERS if folder else form] = None
    in_name_links = pairs_by_key(
        None if folder and recording in local else recording
        for folder, recording in zip(folders, in_name, strict=True)
    )
    return names, list(sources), np.concatenate([pairs_by_key(names), in_name_links])


def infer(clips: list[Clip], prints: np.ndarray, originals: np.ndarray, runs: int) -> Recordings:
    """`originals` [N] is equal for copies. Groups that were stated for all clips are believed."""
    same_file = pairs_by_key(clip.path for clip in clips)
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
    stems = [neighbours.words(evidence.stem_of(file)) for file in files]
    ties = file_of[np.concatenate([same_file, copies, stated])]
    names, sources, links = _shown(files, stems, sounds, ties)
    known = likely = cautious = components(len(files), ties, links)

    # A class is guessed at as a whole, so that a few named files cannot part from their neighbours.
    unnamed = np.array([name is None for name in names])
    for members in members_by_key(file.label for file in files):
        unnamed[members] |= unnamed[members].mean() > 1 - evidence.NEARLY_ALL
    if len(guessed := np.flatnonzero(unnamed)):
        series, borne_out, joined = _guess(
            [files[i] for i in guessed],
            [stems[i] for i in guessed],
            sounds[guessed],
            known[guessed],
            runs,
        )
        likely = components(len(files), pairs_of(known), guessed[series]) if borne_out else known
        cautious = components(len(files), pairs_of(known), guessed[joined])
    return Recordings(
        [names[file] for file in file_of],
        sources,
        *(firsts[numbers][file_of] for numbers in (known, likely, cautious)),
    )


def _guess(
    files: list[Clip],
    stems: list[neighbours.Name],
    sounds: np.ndarray,
    known: np.ndarray,
    runs: int,
) -> tuple[np.ndarray, bool, np.ndarray]:
    """The links of series, whether a series' files sound alike, and the links of runs."""
    labels = [file.label for file in files]
    classes = members_by_key(labels)
    paths = [
        tuple((0, folder) for folder in evidence.folders_of(file)[0]) + stem
        for file, stem in zip(files, stems, strict=True)
    ]
    names = neighbours.best_reading(stems, paths, classes, sounds)
    units = components(len(files), pairs_by_key(known.tolist()))
    starts = neighbours.series(names, classes, units)
    series = pairs_by_key(starts)
    within = pairs_by_key(
        start and (start, label) for start, label in zip(starts, labels, strict=True)
    )
    borne_out = neighbours.much_closer(sounds, within, neighbours.random_pairs(classes))
    units = components(len(files), pairs_of(units), series)
    return series, borne_out, pairs_of(neighbours.runs(names, labels, sounds, units, runs))
