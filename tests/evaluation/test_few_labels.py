"""Runs with too few clips to score, and runs on clips that the labelling page picked."""

import math

import pytest

import ascgpu
from ascgpu import UserError
from tests.helpers import command, read_csv, save, tone, tone_folder
from tests.spans.recordings import RATE, audacity, field


@pytest.fixture
def lone(tmp_path):
    return tone_folder(tmp_path / "lone", ("low", "<b>high"), clips=1)


@pytest.mark.parametrize("folds", [None, 1, 3])
def test_one_clip_a_class_gives_a_model_and_no_score(lone, folds):
    classifier = ascgpu.fit(ascgpu.read(lone), folds=folds)
    for label, pitch in ("low", 300), ("<b>high", 850):
        assert classifier.predict(tone(pitch, 9), 16000).at_least(0.6).label == label
    assert math.isnan(classifier.results.accuracy)
    for told in classifier, classifier.results, repr(classifier.results):
        assert "too few clips to score" in str(told)
    with pytest.raises(UserError, match="No class has two groups"):
        ascgpu.cross_validate(ascgpu.read(lone), folds=folds)


@pytest.mark.parametrize("system", ["ensemble", "gmm", "svm", "mlp", "fusion"])
def test_the_command_writes_a_run_with_no_figure(train, lone, system):
    settings = "data=folder", f"data.path={lone}", f"system={system}"
    results = train(*settings)
    assert (results["accuracy"], results["log_loss"], results["clips"]) == (None, None, 0)
    page = (train.out / "report.html").read_text()
    assert "<b>high" not in page
    for told in train.finished.out, page.partition("<h1>")[2].partition("<h2>The run")[0]:
        assert "oo few clips to score" in told
        assert not any(
            sign.isdigit() for sign in told.replace(str(train.out), "") if sign not in "12"
        )
        assert "nan" not in told
    rows = command("predict", out := train.out, lone).ok().rows
    assert sorted(row["label"] for row in rows) == ["<b>high", "low"]
    assert len(read_csv(out / "labels.csv")) == 2
    assert "already finished" in train.run(*settings, f"output_dir={out}").ok().err
    command("compare", out, out).fails("no score")
    command("summarize", out).fails("has no score")


def test_a_separate_test_set_is_still_scored(train, lone, tmp_path):
    for n in range(3):
        save(tmp_path / f"test/low/{n}.wav", tone(300, 5 + n))
    results = train("data=folder", f"data.path={lone}", f"data.test={tmp_path / 'test'}")
    assert (results["accuracy"], results["test"]["accuracy"]) == (None, 100)
    assert "Test set: 100.0%" in (train.out / "report.html").read_text()
    assert ascgpu.Results.load(train.out).test.clips == 3


@pytest.mark.parametrize("system", ["ensemble", "detector"])
def test_spans_of_one_group_give_a_model_and_no_score(train, tmp_path, system):
    for seed, label in enumerate(("owl", "frog")):
        save(tmp_path / f"spans/site/{seed}.wav", field([(2, 3, label)], 6, seed), RATE)
        (tmp_path / f"spans/site/{seed}.txt").write_text(audacity([(2, 3, label)]))
    settings = "data=spans", f"data.path={tmp_path / 'spans'}", "data.group_level=0"
    steps = ["system.steps=5"] if system == "detector" else []
    results = train(*settings, f"system={system}", *steps)
    assert results["accuracy"] is None
    assert "survey" not in results
    assert ascgpu.load(train.out).events(tmp_path / "spans/site/0.wav") is not None


@pytest.mark.parametrize("system", ["ensemble", "svm"])
def test_a_class_of_one_clip_beside_a_larger_one_is_learned(tmp_path, system):
    root = tone_folder(tmp_path / "data", ("low",), clips=6)
    save(root / "high/0.wav", tone(850))
    classifier = ascgpu.fit(ascgpu.read(root), system)
    assert classifier.predict(tone(850, 1), 16000).label == "high"
    assert "only 1 of 2 classes could be scored" in classifier.caveats


def test_picked_clips_are_named_in_every_score_and_stay_marked(train, tones):
    paths = sorted(tones.glob("*/*.wav"))

    def trained(picked):
        rows = [f"{p},{p.parent.name},{'search' * (n < picked)}" for n, p in enumerate(paths)]
        (table := tones / "table.csv").write_text("\n".join(["path,label,picked_by", *rows]))
        return train("data=table", f"data.path={table}", "system=svm")

    assert "picked" not in " ".join(trained(0)["caveats"])
    assert "picked_by" not in read_csv(train.out / "labels.csv")[0]
    results, table = trained(3), train.out / "labels.csv"
    assert {row["path"] for row in read_csv(table) if row["picked_by"]} == {*map(str, paths[:3])}
    evaluated = ascgpu.load(train.out).evaluate(ascgpu.read(table)).to_json()
    for told in results, evaluated, train("data=table", f"data.path={table}", "system=svm"):
        assert "picked clips: no random sample of their folder" in told["caveats"]
        assert "picked 3 of the 10 clips" in " ".join(told["notes"])
        assert "no estimate for their folder" in " ".join(told["notes"])
