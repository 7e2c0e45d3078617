"""The one rule for which clips are from one recording, whatever the layout of the data.

Groups that the user stated are believed. Folders and file names are a guess, which holds if the
files that it joins are each other's nearest neighbours in sound. Failing that, each class is
clustered by sound, which errs on the safe side.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from ascgpu.data.corpus import Clip, clean
from ascgpu.data.links import components, members_by_key, pairs_by_key, pairs_of
from ascgpu.data.splits.duplicates import originals, spectral_slopes

Keys = list[str | None]  # for each file, the name of its recording, if there is one
_WORD = re.compile(r"\d+|[^\W\d_]+")
_MOST_COUNTERS = 4  # words of a name that may number the cuts, as `_0.5_1.5` does
# Of the way from chance to every file. TUT 2016's recordings pass it, and their halves do not.
_AGREEMENT = 0.7
_DEVIATIONS = 4  # above chance, as many guesses are tried
_FEWEST_JOINED = 0.25  # of the files; in ESC-10, a third share their source with another
_CLUSTERS = 12  # in a class. With fewer, true scores fall; with more, recordings are split
_ALIKE = 0.75  # the cosine from which clusters merge further, as a class may have few recordings
_MOST_PROBES, _MOST_CLUSTERED = 200, 600  # files of a class, which keeps the time linear


@dataclass(frozen=True)
class Grouping:
    """Numbers are equal within a group: each is the index of the group's first clip."""

    names: Keys  # [N] of the recordings, where they were stated or borne out
    recordings: np.ndarray  # [N] joined by those names, by their file, or as duplicates
    groups: np.ndarray  # [N] and, where there is no name, by sound
    duplicates: int  # clips that repeat the sound of another
    source: str | None = None  # in words: the guess that was borne out


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9)


def _means(values: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """[N, D] gives [owners, D]."""
    sums = np.stack([np.bincount(owners, column) for column in values.T], 1)
    return (sums / np.bincount(owners)[:, None]).astype(np.float32)


def _path_of(clip: Clip, first: int) -> list[str]:
    """The file's folders from the `first` on, without its class's, and its stem."""
    folders = map(clean, clip.path.parts[first:-1])
    return [*(folder for folder in folders if folder != clip.label), clean(clip.path.stem)]


def _guesses(paths: list[list[str]]) -> list[tuple[str, Keys]]:
    """Each way to read a recording's name from a path, the highest folder first."""
    guesses: list[tuple[str, Keys]] = []
    for depth in range(max(map(len, paths)) - 1):
        guesses.append(("folders", [p[depth] if depth < len(p) - 1 else None for p in paths]))
        if depth:  # each site may have its own day1/
            within = ["/".join(p[: depth + 1]) if depth < len(p) - 1 else None for p in paths]
            guesses.append(("folders", within))
    stems = [(path[-1], [word.span() for word in _WORD.finditer(path[-1])]) for path in paths]
    guesses.append(("file names", [stem for stem, _ in stems]))
    for count in range(1, min(_MOST_COUNTERS + 1, max(len(words) for _, words in stems))):
        starts = [s[: words[-1 - count][1]] if count < len(words) else None for s, words in stems]
        ends = [s[words[count][0] :] if count < len(words) else None for s, words in stems]
        guesses += [("file names", starts), ("file names", ends)]
    return guesses


def possible_names(clips: Sequence[Clip]) -> list[set[str]]:
    """For each clip, all that its path might call its recording."""
    by_guess = [keys for _, keys in _guesses([_path_of(clip, -4) for clip in clips])]
    return [{*filter(None, keys)} for keys in zip(*by_guess, strict=True)]


def nearest(queries: np.ndarray, sounds: np.ndarray) -> np.ndarray:
    """For each of [Q, D], the row of [N, D] at the least angle."""
    sounds, step = _unit(sounds), max(1, (1 << 22) // len(sounds))
    blocks = (queries[first : first + step] @ sounds.T for first in range(0, len(queries), step))
    return np.concatenate([block.argmax(1) for block in blocks])


def _is_borne_out(hits: np.ndarray, chances: np.ndarray) -> bool:
    """Whether `hits` [N] get most of the way from their `chances` [N] to all, and not by luck."""
    excess, deviation = hits.sum() - chances.sum(), np.sqrt((chances * (1 - chances)).sum())
    return excess > _DEVIATIONS * deviation + 1e-9 and excess >= _AGREEMENT * (1 - chances).sum()


def _ward(sounds: np.ndarray, sizes: np.ndarray, count: int, in_order: bool) -> np.ndarray:
    """[N] numbers for `count` clusters of [N, D]. `in_order` joins only neighbouring rows."""
    total, centres, sizes = len(sounds), sounds.astype(np.float64), sizes.astype(np.float64)
    leaders, heights = np.arange(total), np.zeros(total)
    merges, merge_heights, likenesses = [], [], []
    while len(leaders) > 1:  # all mutual nearest neighbours merge at once
        rows, squares = np.arange(len(leaders)), np.square(centres).sum(1)
        costs = squares[:, None] + squares - 2 * np.einsum("id,jd->ij", centres, centres)
        costs *= sizes[:, None] * sizes / (sizes[:, None] + sizes)
        gaps = np.abs(rows[:, None] - rows)
        costs[gaps != 1 if in_order else gaps == 0] = np.inf
        partners = np.minimum(costs, costs.T).argmin(1)
        first = np.flatnonzero((partners[partners] == rows) & (rows < partners))
        second = partners[first]
        heights[first] = np.maximum.reduce([costs[first, second], heights[first], heights[second]])
        merges.append(np.stack([leaders[first], leaders[second]], 1))
        merge_heights.append(heights[first])
        likenesses.append(np.vecdot(_unit(centres[first]), _unit(centres[second])))
        shares = sizes[second] / (sizes[first] + sizes[second])
        centres[first] += shares[:, None] * (centres[second] - centres[first])
        sizes[first] += sizes[second]
        leaders, heights, centres, sizes = (
            np.delete(values, second, 0) for values in (leaders, heights, centres, sizes)
        )
    if not merges:
        return np.zeros(1, int)
    order = np.concatenate(merge_heights).argsort(kind="stable")
    is_made = (np.arange(total - 1) < total - count) | (np.concatenate(likenesses)[order] > _ALIKE)
    return components(total, np.concatenate(merges)[order[is_made]])


def _clusters(sounds: np.ndarray, count: int, in_order: bool) -> np.ndarray:
    """As `_ward`, for any number of rows."""
    if len(sounds) <= _MOST_CLUSTERED:
        return _ward(sounds, np.ones(len(sounds)), count, in_order)
    cells = np.arange(len(sounds)) * _MOST_CLUSTERED // len(sounds)
    if not in_order:
        seeds = np.unique(cells, return_index=True)[1]
        cells = np.unique(nearest(sounds, sounds[seeds]), return_inverse=True)[1]
    return _ward(_means(sounds, cells), np.bincount(cells), count, in_order)[cells]


def _natural_order(path: list[str]) -> list[tuple[int, str]]:
    """A key under which 9 precedes 10, in file names first."""
    words = (word.lstrip("0") for word in _WORD.findall("/".join(path[::-1]).casefold()))
    return [(len(word) if word.isdigit() else 0, word) for word in words]


class Evidence:
    """What tells the recordings of some clips apart. A file counts once for each of its labels."""

    def __init__(self, clips: Sequence[Clip], fingerprints: np.ndarray) -> None:
        self._stated = [clip.group for clip in clips]
        self._ties = np.stack(
            [
                components(len(clips), pairs_by_key((clip.path, clip.part) for clip in clips)),
                components(len(clips), pairs_by_key(self._stated)),
                originals(fingerprints),
            ]
        )  # [3, N], equal for the clips of a file, of a stated group, and of one sound
        if all(self._stated):
            return
        firsts, self._file_of = np.unique(
            components(len(clips), pairs_by_key((clip.path, clip.label) for clip in clips)),
            return_inverse=True,
        )
        files = [clips[first] for first in firsts]
        self._is_background = np.array([bool(f.span and f.span.is_background) for f in files])
        self._sounds = spectral_slopes(fingerprints)
        self._labels = np.unique([file.label for file in files], return_inverse=True)[1]
        levels = zip(*{file.path.parts[:-1] for file in files}, strict=False)
        shared = len([*takewhile(lambda folders: len({*folders}) == 1, levels)])
        paths = [_path_of(file, shared) for file in files]
        self._guesses = [
            (source, keys, components(len(files), pairs_by_key(keys)))
            for source, keys in _guesses(paths)
        ]
        self._shapes = np.unique(
            [_WORD.sub(lambda word: "a0"[word[0].isdigit()], path[-1]) for path in paths],
            return_inverse=True,
        )[1]
        self._ranks = np.argsort(sorted(range(len(files)), key=lambda i: _natural_order(paths[i])))

    def grouping(self, indices: np.ndarray, folds: int) -> Grouping:
        """Of these clips, as if there were no others."""
        tied = components(len(indices), *(_pairs(numbers[indices]) for numbers in self._ties))
        stated = [self._stated[index] for index in indices.tolist()]
        duplicates = len(indices) - len(np.unique(self._ties[2, indices]))
        if all(stated):
            return Grouping(stated, tied, tied, duplicates)
        files, firsts, file_of = np.unique(
            self._file_of[indices], return_index=True, return_inverse=True
        )
        units = components(len(files), file_of[pairs_of(tied)])
        sounds, classes = (
            _means(self._sounds[indices], file_of),
            members_by_key(self._labels[files]),
        )
        for members in classes:
            sounds[members] = _unit(sounds[members] - sounds[members].mean(0))
        neighbours = _Neighbours(sounds, classes, units)

        source, keys = self._best_guess(files, units, neighbours)
        keys = [stated[first] or key for first, key in zip(firsts.tolist(), keys, strict=True)]
        recordings = components(len(files), pairs_of(units), pairs_by_key(keys))
        titles = {number: key for number, key in zip(recordings.tolist(), keys, strict=True) if key}
        names = [titles.get(number) for number in recordings.tolist()]
        # Background that sounds alike is the other animals of a habitat, which a survey has met.
        unnamed = np.flatnonzero([name is None for name in names] & ~self._is_background[files])
        links = _links_by_sound(
            unnamed, sounds, recordings, self._labels[files], self._ranks[files], neighbours, folds
        )
        groups = components(len(files), pairs_of(recordings), *links)
        return Grouping(
            [names[file] for file in file_of.tolist()],
            components(len(indices), _pairs(recordings[file_of])),
            components(len(indices), _pairs(groups[file_of])),
            duplicates,
            source,
        )

    def _best_guess(
        self, files: np.ndarray, units: np.ndarray, neighbours: _Neighbours
    ) -> tuple[str | None, Keys]:
        """The highest folder that the sound bears out, or else the best part of the file names."""
        best: tuple[float, str | None, Keys] = 0.0, None, [None] * len(files)
        for source, keys, numbers in self._guesses:
            groups = components(len(files), pairs_of(units), _pairs(numbers[files]))
            if (score := neighbours.score_of(groups)) <= best[0]:
                continue
            keys = [keys[file] for file in files.tolist()]
            if source == "folders":
                return source, keys
            # A name of another form than those that join neighbours, such as a hash, says nothing.
            shapes = self._shapes[files]
            fitting = np.isin(shapes, shapes[neighbours.joined_by(numbers[files])]).tolist()
            best = (
                score,
                source,
                [k if fits else None for k, fits in zip(keys, fitting, strict=True)],
            )
        return best[1:]


def _pairs(numbers: np.ndarray) -> np.ndarray:
    """[N, 2] links between the places that have equal numbers."""
    _, firsts, inverse = np.unique(numbers, return_index=True, return_inverse=True)
    return pairs_of(firsts[inverse])


class _Neighbours:
    """For a sample of the files, the nearest in its class that is not already tied to it."""

    def __init__(self, sounds: np.ndarray, classes: list[np.ndarray], units: np.ndarray) -> None:
        self._labels, pairs = np.empty(len(sounds), int), [np.empty((0, 2), int)]
        for label, members in enumerate(classes):
            self._labels[members] = label
            if np.ptp(units[members]):
                probes = members[:: -(-len(members) // _MOST_PROBES)]
                likeness = np.einsum("id,jd->ij", sounds[probes], sounds[members])
                likeness[units[probes, None] == units[members]] = -np.inf
                pairs.append(np.stack([probes, members[likeness.argmax(1)]], 1))
        self._probes, self._nearest = np.concatenate(pairs).T
        self._tied = self._sizes(units)
        self._others = self._sizes(np.zeros_like(units)) - self._tied

    def _sizes(self, groups: np.ndarray) -> np.ndarray:
        """For each probe, the files of its class and group."""
        cells = groups * (self._labels.max() + 1) + self._labels
        _, inverse, counts = np.unique(cells, return_inverse=True, return_counts=True)
        return counts[inverse[self._probes]]

    def score_of(self, groups: np.ndarray) -> float:
        """How much likelier than chance a neighbour is in its file's group; 0 unless borne out."""
        chances = (self._sizes(groups) - self._tied) / self._others
        hits, joined = groups[self._probes] == groups[self._nearest], chances > 0
        is_common = joined.sum() >= _FEWEST_JOINED * len(joined)
        if not (is_common and _is_borne_out(hits[joined], chances[joined])):
            return 0.0
        return float((hits - chances).mean())

    def joined_by(self, groups: np.ndarray) -> np.ndarray:
        """The files whose neighbour is in their group."""
        return self._probes[groups[self._probes] == groups[self._nearest]]

    def follow(self, ranks: np.ndarray) -> bool:
        """Whether neighbours in sound are near by name too, as numbered cuts are."""
        places = np.empty_like(ranks)
        for members in members_by_key(self._labels.tolist()):
            places[members] = ranks[members].argsort().argsort()
        reach = np.maximum(2, self._others // _CLUSTERS)
        hits = np.abs(places[self._probes] - places[self._nearest]) <= reach
        return _is_borne_out(hits, np.minimum(1, 2 * reach / self._others))


def _links_by_sound(
    files: np.ndarray,
    sounds: np.ndarray,
    recordings: np.ndarray,
    labels: np.ndarray,
    ranks: np.ndarray,
    neighbours: _Neighbours,
    folds: int,
) -> list[np.ndarray]:
    """A recording is clustered within its rarest class alone, or all would end in one group."""
    if not len(files):
        return []
    in_order, sizes = neighbours.follow(ranks), Counter(labels.tolist())
    home: dict[int, int] = {}
    for file in sorted(files.tolist(), key=lambda file: (sizes[labels[file]], labels[file])):
        home.setdefault(recordings[file], labels[file])
    files = files[[home[recordings[file]] == labels[file] for file in files.tolist()]]
    files, links = files[ranks[files].argsort()], []
    for places in members_by_key(labels[files].tolist()):
        members = files[places]
        firsts, owners = np.unique(_pairs(recordings[members])[:, 0], return_inverse=True)
        clusters = _clusters(_means(sounds[members], owners), max(_CLUSTERS, folds), in_order)
        links.append(members[firsts][_pairs(clusters)])
    return links
