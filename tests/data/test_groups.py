"""The rule's mechanics, on synthetic fingerprints. `test_real_groups.py` has real clips."""

from dataclasses import replace
from pathlib import Path
from zlib import crc32

import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage

from ascgpu.core.errors import UserError
from ascgpu.data.corpus import Clip, Corpus
from ascgpu.data.splits import grouping
from ascgpu.data.splits.groups import NO_GROUPS, split_for_training, stated
from ascgpu.evaluation.training_set import TrainingSet
from tests.helpers import fingerprints_of

# 24 recordings of two classes, in three to six cuts each.
CUTS = [(recording, cut) for recording in range(24) for cut in range(3 + recording // 2 % 4)]
RECORDINGS = np.array([recording for recording, _ in CUTS])


def prints_of(cuts):
    """A recording has its own spectrum, and a cut its own noise."""
    frames = [
        2 * np.random.default_rng(recording).standard_normal(40)
        + np.random.default_rng([recording, cut, 1]).standard_normal((30, 40))
        for recording, cut in cuts
    ]
    return fingerprints_of(np.concatenate(frames), np.full(len(cuts), 30))


PRINTS = prints_of(CUTS)


def clip(name, **facts):
    return Clip(Path("test" if facts.get("held_out") else "data", name), name, name[0], **facts)


def clips_named(naming):
    """`naming` takes the recording, the cut, and a running number within the class."""
    counts = [iter(range(999)), iter(range(999))]
    return [clip(f"{'ab'[r % 2]}/{naming(r, c, next(counts[r % 2]))}") for r, c in CUTS]


def split_of(clips, prints=PRINTS, folds=None):
    return split_for_training(clips, (), prints, folds, 0)


def parted(split, recordings=RECORDINGS):
    """The recordings that are on both sides of a fold."""
    return {r for f in split.folds for r in {*recordings[f.test]} & {*recordings[f.train]}}


def shares(training, prints, tested, tested_prints):
    return TrainingSet.of(prints, split_of(training, prints).recordings).shares(
        tested, tested_prints
    )


def scrambled(*values):
    return crc32(repr(values).encode())


GUESSED = {
    "running numbers": lambda r, c, n: f"{n}.wav",
    "running numbers with times": lambda r, c, n: f"clip{n}_0_10.wav",
    "stray folders": lambda r, c, n: f"{['old/', 'new/', *[''] * 8][n % 10]}{n}.wav",
    "train and test": lambda r, c, n: f"{'train' if c else 'test'}/{n}.wav",
    "numbers that restart": lambda r, c, n: f"{'train' if c % 2 else 'test'}/{r * 3 + c // 2}.wav",
    "two prefixes": lambda r, c, n: f"{'zoom' if c % 2 else 'phone'}_{r * 3 + c // 2}.wav",
    "hashes": lambda r, c, n: f"{scrambled(r, c):x}{scrambled(c, r):x}.wav",
    "batches of hashes": lambda r, c, n: f"batch{c}/{scrambled(r, c):x}.wav",
    "folders of half a recording": lambda r, c, n: f"{scrambled(r, c % 2)}/{scrambled(r, c)}.wav",
    "one class named": lambda r, c, n: f"{scrambled(r, c):x}.wav" if r % 2 else f"rec{r}_{c}.wav",
}
SHOWN = {
    "times": lambda r, c, n: f"rec{r}_{c}0_{c + 1}0.wav",
    "times in train and test": lambda r, c, n: f"{'train' if c else 'test'}/rec{r}_{c}_{c + 1}.wav",
    "times with a stray": lambda r, c, n: f"{'' if r or c else 'old/'}rec{r}_{c}_{c + 1}.wav",
    "counter": lambda r, c, n: f"rec{r}_{c:03}.wav",
    "counter first": lambda r, c, n: f"part{c}-rec{r}.wav",
    "letters": lambda r, c, n: f"{r}{'abcdef'[c]}.wav",
    "batches": lambda r, c, n: f"batch{n % 3}/rec{r}_{c}.wav",
    "devices": lambda r, c, n: f"microphone{c}/rec{r}.wav",
    "takes": lambda r, c, n: f"1-{r}-{'ABCDEF'[c]}.wav",
    "folders": lambda r, c, n: f"audio/rec{r}/{c}.wav",
    "folders with the same names": lambda r, c, n: f"rec{r}/take_{c}_{c + 1}.wav",
    "folders in train and test": lambda r, c, n: f"{'train' if c else 'test'}/rec{r}/{c}.wav",
}


@pytest.mark.parametrize("layout", GUESSED)
def test_without_groups_recordings_stay_whole_and_the_run_says_how(layout):
    split = split_of(clips_named(GUESSED[layout]))
    assert parted(split) == set()
    assert len(split.folds) == 5
    assert split.caveats == [NO_GROUPS]
    assert "data.pattern" in split.notes[0]


@pytest.mark.parametrize("layout", SHOWN)
def test_names_and_folders_give_the_recordings(layout):
    split = split_of(clips_named(SHOWN[layout]))
    assert split.groups.tolist() == np.searchsorted(RECORDINGS, RECORDINGS).tolist()
    assert "23" in split.group_names[-1]
    assert split.caveats == []


def test_cuts_of_a_recording_stay_together_under_several_labels():
    split = split_of([clip(f"{'ab'[c > 1]}/rec{r}_{c}.wav") for r, c in CUTS])
    assert parted(split) == set()
    assert len(split.folds) == 5


@pytest.mark.parametrize("copied", [20, len(CUTS)])
@pytest.mark.parametrize("name", ["mp3/{}.mp3", "wav/normalised {}.wav"])
def test_duplicates_stay_with_the_recording_whatever_their_folder(name, copied):
    clips = clips_named(lambda r, c, n: f"wav/rec{r}_{c}.wav")
    clips += [clip(f"{c.label}/{name.format(scrambled(c.name))}") for c in clips[:copied]]
    split = split_of(clips, np.r_[PRINTS, PRINTS[:copied]])
    assert parted(split, np.r_[RECORDINGS, RECORDINGS[:copied]]) == set()
    assert len(split.folds) == 5
    assert f"identical audio ({copied} duplicates)" in split.summary["grouped_by"]


@pytest.mark.parametrize("seed", range(5))
def test_clusters_are_scipys_ward(seed, monkeypatch):
    monkeypatch.setattr(grouping, "_ALIKE", 2)
    points = np.random.default_rng(seed).standard_normal((80, 6))
    found = grouping._clusters(points, 7, in_order=False)
    expected = fcluster(linkage(points, "ward"), 7, "maxclust")
    assert ((found[:, None] == found) == (expected[:, None] == expected)).all()


@pytest.mark.parametrize("layout", ["hashes", "running numbers"])
def test_a_class_too_large_to_cluster_whole_keeps_its_recordings(layout, monkeypatch):
    monkeypatch.setattr(grouping, "_MOST_CLUSTERED", 50)
    monkeypatch.setattr(grouping, "_MOST_PROBES", 30)
    assert len(parted(split_of(clips_named(GUESSED[layout])))) <= 1


def test_one_long_file_stays_whole_and_removes_no_caveat():
    cuts = [(99, cut) for cut in range(200)]
    pieces = [replace(clip("a/long.wav"), name=f"a/long.wav#t={c}", start=c) for _, c in cuts]
    split = split_of(clips_named(GUESSED["hashes"]) + pieces, np.r_[PRINTS, prints_of(cuts)])
    assert parted(split, np.r_[RECORDINGS, [99] * 200]) == set()
    assert split.caveats == [NO_GROUPS]


def test_the_smallest_sets_give_a_fold_for_each_clip_or_a_reason():
    clips = [Clip(Path(str(n)), str(n), "ab"[n // 3]) for n in range(6)]
    prints = prints_of([(n, 0) for n in range(6)])
    assert [len(fold.test) for fold in split_of(clips, prints).folds] == [2] * 3
    lone = split_of([replace(c, group=c.label) for c in clips], prints)
    assert not lone.folds
    assert "No class has two groups" in lone.notes[0]


def test_stated_groups_are_believed():
    clips = [replace(c, group=f"g{i // 2}") for i, c in enumerate(clips_named(SHOWN["times"]))]
    split = split_of(clips)
    assert split.group_names == [c.group for c in clips]
    assert split.caveats == []


@pytest.mark.parametrize(
    "naming,pattern,level",
    [
        (lambda r, c, n: f"{n} at rec{r}.wav", r"(rec\d+)", None),
        (lambda r, c, n: f"day{c}/rec{r}/{n}.wav", None, 2),
        (SHOWN["times"], None, None),
        (SHOWN["folders"], None, None),
        (SHOWN["counter"], None, None),
    ],
)
def test_test_clips_of_a_training_recording_are_marked(naming, pattern, level):
    held = [r >= 20 or (r < 6 and c == 0) for r, c in CUTS]
    order = np.argsort(held, kind="stable")
    named = clips_named(naming)
    clips = stated(Corpus([clip(named[i].name, held_out=held[i]) for i in order]), pattern, level)
    size = held.count(False)
    shared = shares(
        clips.clips[:size], PRINTS[order[:size]], clips.clips[size:], PRINTS[order[size:]]
    )
    assert shared.tolist() == (RECORDINGS[order[size:]] < 6).tolist()


@pytest.mark.parametrize("naming", [GUESSED["running numbers"], SHOWN["counter"], SHOWN["folders"]])
def test_new_recordings_with_the_trainings_names_share_only_their_duplicates(naming):
    clips, prints = clips_named(naming), prints_of([(50 + r, c) for r, c in CUTS])
    prints[3] = PRINTS[40]
    assert np.flatnonzero(shares(clips, PRINTS, clips, prints)).tolist() == [3]


def test_only_a_test_set_may_miss_the_pattern():
    clips = [clip("a/site1.wav"), clip("a/1.wav", held_out=True)]
    corpus = stated(Corpus(clips), r"site(\d)", None)
    assert [c.group for c in corpus.clips] == ["1", None]
    assert "a/1.wav" in corpus.notes[0]
    with pytest.raises(UserError, match="does not match the names of: a/1"):
        stated(Corpus([clip("a/1.wav")]), r"site(\d)", None)


def in_folds(clips):
    return [replace(c, tests=(str(r // 8 + 1),)) for c, r in zip(clips, RECORDINGS, strict=True)]


def test_own_folds_are_kept_and_what_they_share_is_marked():
    clips, prints = in_folds(clips_named(SHOWN["times"])), PRINTS.copy()
    assert split_of(clips).caveats == []
    clips[0], prints[-1] = replace(clips[0], tests=("2",)), PRINTS[RECORDINGS == 8][0]
    split = split_of(clips, prints)
    marked = {f.name: RECORDINGS[f.test[split.shared[f.name]]].tolist() for f in split.folds}
    assert marked == {"1": [0, 0], "2": [0, 8, 8, 8], "3": [23] * 6}
    assert split.caveats == [
        "leak: 12 clips of the folds share a recording or a duplicate with training"
    ]
    assert split.summary["straddling_groups"] == ["rec0", "rec23"]


@pytest.mark.parametrize("naming", [GUESSED["running numbers"], SHOWN["times"]])
def test_a_folds_test_clips_do_not_shape_its_training_groups(naming):
    clips, prints, tested = in_folds(clips_named(naming)), PRINTS.copy(), RECORDINGS < 8
    before = split_of(clips).folds[0].groups
    prints[tested] = PRINTS[~tested][::2][: tested.sum()]  # duplicates, which would form bridges
    spoiled = [replace(c, label="ab"[i % 2]) if tested[i] else c for i, c in enumerate(clips)]
    assert split_of(spoiled, prints).folds[0].groups.tolist() == before.tolist()
