import shutil

import numpy as np
import pytest
import soundfile

import ascgpu
from ascgpu.data.splits.folds import grouped_folds
from tests.helpers import command, read_csv, save, tone, tone_folder


@pytest.mark.parametrize("seed", range(30))
def test_generated_folds_keep_groups_whole_and_score_a_clip_at_most_once(seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(rng.integers(6, 40), size=200)
    labels = np.where(rng.random(200) < 0.1 * (seed % 2), rng.integers(3, size=200), groups % 3)
    folds = grouped_folds(labels, groups, 4, seed)
    for fold in folds:
        assert not set(groups[fold.train]) & set(groups[fold.test])
        assert set(labels[fold.train]) == {0, 1, 2}
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(200))


def test_folds_are_stratified_and_seeded():
    labels, groups = np.repeat([0, 1, 2], [40, 20, 4]), np.arange(64)
    first, again, other = (
        [f.test.tolist() for f in grouped_folds(labels, groups, 4, s)] for s in (0, 0, 1)
    )
    assert [np.bincount(labels[test]).tolist() for test in first] == [[10, 5, 1]] * 4
    assert first == again != other


def recordings(root, name):
    for label, recording, cut in np.ndindex(2, 3, 2):
        save(
            root / "ab"[label] / name.format(r=recording, c=cut, e=cut + 1),
            tone(400 + 900 * label, 2 * recording + cut)
            + tone(2500 + 1500 * recording, cut + 9 * label),
        )
    return root


@pytest.mark.parametrize(
    "name,settings,evidence",
    [
        ("site{r}/{c}.wav", [], "folders that the sound bears out"),
        ("site{r}_{c}0_{e}0.wav", [], "file names that the sound bears out"),
        ("day{c}/site{r}/x.wav", ["data.group_level=2"], "folder level 2"),
        ("{c} at site{r}.wav", [r"data.pattern=site(\d)"], "pattern"),
        ("{c} at site{r}.wav", [r"data.pattern=(?P<group>site(?P<fold>\d))"], "pattern"),
    ],
)
def test_groups_stay_whole_across_classes(train, tmp_path, name, settings, evidence):
    results = train.on_folder(recordings(tmp_path / "data", name), *settings)
    assert results["caveats"] == []
    assert evidence in train.finished.out
    assert (
        len(
            {
                (row["path"].split("site")[1][0], row["fold"])
                for row in read_csv(train.out / "predictions.csv")
            }
        )
        == 3
    )
    assert len(results["folds"]) == 3


def test_a_score_without_groups_is_marked_in_every_output(train, tones):
    train.on_folder(tones)
    for name in "results.json", "predictions.csv", "report.html", "figures/confusion.svg":
        assert "no groups" in (train.out / name).read_text()
    assert "no groups" in train.finished.out
    assert "no groups" in command("predict", train.out, tones / "low").ok().err
    assert "no groups" in command("summarize", train.out).ok().out
    assert "no groups" in command("compare", train.out, train.out).ok().out


def test_identical_audio_stays_together_in_any_container(train, tones):
    for number in range(5):
        save(
            tones / f"low/copy{number}.flac",
            soundfile.read(tones / f"low/{number}.wav", dtype="int16")[0],
        )
    assert "identical audio (5 duplicates)" in train.on_folder(tones)["split"]["grouped_by"]
    folds = {row["path"]: row["fold"] for row in read_csv(train.out / "predictions.csv")}
    assert all(folds[f"low/{n}.wav"] == folds[f"low/copy{n}.flac"] for n in range(5))


@pytest.mark.parametrize("system", ["gmm", "fusion", "ensemble", "mlp"])
def test_a_class_with_one_group_is_untestable_and_recall_is_pooled(train, tmp_path, system):
    root = recordings(tmp_path / "data", "site{r}/{c}.wav")
    for clip in range(3):
        save(root / f"lone/site0/{clip}.wav", tone(3000, clip))
        save(root / f"two/site1/{clip}.wav", tone(5000, clip))
        save(root / f"two/site2/{clip}.wav", tone(5000, clip + 3))
    results = train("data=folder", f"data.path={root}", f"system={system}", "data.group_level=1")
    assert results["split"]["untestable_classes"] == ["lone"]
    assert results["recall_pooled"]
    assert list(results["recall"]) == ["a", "b", "two"]
    assert ascgpu.load(train.out).predict(root / "lone/site0/0.wav").label == "lone"


def test_rare_classes_lower_the_folds_in_the_command_as_in_the_library(train, tmp_path):
    results = train.on_folder(root := tone_folder(tmp_path / "few", clips=3))
    assert (len(results["folds"]), results["accuracy"]) == (3, 100)
    assert len(ascgpu.fit(ascgpu.read(root), "svm").results.folds) == 3
    train.folder_run(root, "data.group_level=0", "final=false").fails("No class has two groups")


def test_long_files_are_cut_into_clips_that_stay_with_their_file(train, tmp_path):
    results = train.on_folder(
        tone_folder(tmp_path / "data", clips=3, seconds=2.1), "data.clip_seconds=0.5"
    )
    rows = read_csv(train.out / "predictions.csv")
    assert results["clips"] == 24
    assert "low/0.wav#t=1.5,2.1" in {row["path"] for row in rows}
    assert len({(row["path"].split("#")[0], row["fold"]) for row in rows}) == 6


def test_a_test_set_with_the_training_recordings_is_marked(train, tmp_path):
    save(tmp_path / "test/a/site1_90_99.wav", tone(400, 77) + tone(4000, 78))
    results = train.on_folder(
        recordings(tmp_path / "data", "site{r}_{c}0_{e}0.wav"), f"data.test={tmp_path / 'test'}"
    )
    assert results["caveats"] == [
        "leak: 1 clips of the test set share a recording or a duplicate with training"
    ]
    assert "overlap with the training audio: a/site1_90_99.wav" in train.finished.out
    assert "every clip shares a recording" in train.finished.out


def test_a_separate_test_set_is_scored_and_changes_no_model(train, tones, tmp_path):
    train.on_folder(tones)
    alone = ascgpu.load(train.out).predict(tones / "low/0.wav")
    save(tmp_path / "test/low/1.wav", tone(300, 50, rate=15000), 15000)
    save(tmp_path / "test/high/1.wav", tone(300, 51))
    results = train.on_folder(tones, f"data.test={tmp_path / 'test'}")
    assert results["test"]["recall"] == {"high": 0, "low": 100}
    assert ascgpu.load(train.out).predict(tones / "low/0.wav") == alone
    shutil.copy(tones / "low/2.wav", tmp_path / "test/low")
    assert "leak: 1 clips" in train.on_folder(tones, f"data.test={tmp_path / 'test'}")["caveats"][1]
