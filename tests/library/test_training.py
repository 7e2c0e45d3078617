"""Training from Python."""

import json
import threading
from dataclasses import dataclass, field

import numpy as np
import pytest
import soundfile
import torch

import ascgpu
from ascgpu.core import kinds
from ascgpu.core.plain import build, describe
from ascgpu.evaluation.comparison import compare
from ascgpu.features import LogMel, Mfcc, Nobtc
from ascgpu.features.base import Feature
from ascgpu.features.views import Pooled
from ascgpu.systems import Auto, Ensemble, Fusion, Gmm, Svm
from ascgpu.systems.base import Model, System
from tests.helpers import ROOT, command, outcome, python, read_csv, save, tone

SMALL = Gmm(components=2)


@pytest.mark.parametrize(
    "system,settings",
    [(None, []), (Gmm(clusters=Auto(k_max=3)), ["+clusters=auto_db", "clusters.k_max=3"])],
)
def test_the_library_and_the_command_give_equal_results(train, scenes, tmp_path, system, settings):
    expected = train("data=folder", f"data.path={scenes}", "seed=3", *settings)
    classifier = ascgpu.fit(
        data := ascgpu.read(str(scenes)), system, seed=np.int64(3), device="cpu"
    )
    classifier.results.save(tmp_path / "library")
    assert outcome(json.loads((tmp_path / "library/results.json").read_bytes())) == outcome(
        expected
    )
    assert read_csv(tmp_path / "library/predictions.csv") == read_csv(train.out / "predictions.csv")
    classifier.save(str(tmp_path / "model.safetensors"))
    paths = sorted(scenes.rglob("1.wav"))
    ours, theirs = (
        ascgpu.load(folder, "cpu").predict_each(paths) for folder in (tmp_path, train.out)
    )
    assert list(ours) == list(theirs)
    results = ascgpu.cross_validate(data, system, seed=3, device="cpu")
    assert results.predictions == classifier.results.predictions
    assert results.config["system"]["kind"] == ("gmm" if system else "ensemble")


def test_three_lines_import_no_hydra_and_write_nothing_but_the_cache(tones, tmp_path):
    (tmp_path / "empty").mkdir()
    program = f"""
import sys, ascgpu
data = ascgpu.read({str(tones)!r})
assert "torch" not in sys.modules
classifier = ascgpu.fit(data)
classifier.evaluate(data)
assert not {{"hydra", "omegaconf"}} & sys.modules.keys()
"""
    finished = python(
        "-c", program, cwd=tmp_path / "empty", XDG_CACHE_HOME=str(tmp_path / "cache")
    ).ok()
    assert (finished.out, list((tmp_path / "empty").iterdir())) == ("", [])
    assert "Fold" not in finished.err
    assert [path.name for path in (tmp_path / "cache").iterdir()] == ["ascgpu"]


def test_paths_and_arrays_give_what_their_folder_gives(scenes):
    paths = sorted(scenes.rglob("*.wav"))
    labels, sites = [p.parts[-3] for p in paths], np.array([p.parts[-2] for p in paths])
    expected = ascgpu.cross_validate(ascgpu.read(scenes), SMALL).predictions
    assert {clip.group for clip in expected} == set(sites)
    listed = ascgpu.read(map(str, paths[::-1]), labels[::-1], groups=sites[::-1])
    assert ascgpu.cross_validate(listed, SMALL).predictions == expected
    pcm = torch.tensor(np.array([soundfile.read(path, dtype="int16")[0].T for path in paths]))
    names = [path.relative_to(scenes) for path in paths]
    arrays = ascgpu.read(pcm, np.array(labels), groups=sites, rate=np.int32(22050), names=names)
    assert ascgpu.cross_validate(arrays, SMALL).predictions == expected
    numbered = ascgpu.read(pcm, torch.arange(54) // 6, folds=np.arange(54) % 6 // 2, rate=22050)
    assert ascgpu.cross_validate(numbered, "svm").split["folds"] == "own"


@pytest.mark.parametrize(
    "call,cause",
    [
        (lambda x: ascgpu.read([x, x], ["a", "b"]), "rate=44100"),
        (lambda x: ascgpu.read([x, x], ["a"], rate=16000), "2 recordings but 1 labels"),
        (lambda x: ascgpu.read([x, x], ["a", np.nan], rate=16000), r"labels\[1\]"),
        (lambda x: ascgpu.read([x, x]), "needs its labels"),
        (lambda x: ascgpu.read("nowhere"), "does not exist"),
        (lambda x: ascgpu.read(ROOT / "docs", clip_second=3), "no setting 'clip_second'"),
        (lambda x: ascgpu.fit("recordings"), "ascgpu.read"),
        (lambda x: ascgpu.fit(ascgpu.read([x, x], "ab", rate=16000)), "not one text"),
        (lambda x: ascgpu.fit(ascgpu.read([x, x], [0, 1], rate=16000), Gmm), "such as Gmm()"),
        (lambda x: ascgpu.fit(ascgpu.read([x, x], [0, 1], rate=16000), devise=1), "no setting"),
        (lambda x: ascgpu.fit(ascgpu.read([x, x[:80]], [0, 1], rate=16000)), "1 is too short"),
        (lambda x: Gmm(components=2.5), "components must be a whole number"),
        (lambda x: Gmm(features="mfcc"), "features must be a feature"),
        (lambda x: Fusion(branches={"a": Svm(features=Nobtc(channel="side"))}), "system.channels"),
    ],
)
def test_a_mistake_says_what_to_do(call, cause):
    with pytest.raises(ascgpu.UserError, match=cause):
        call(tone(300))


def test_every_system_and_feature_is_built_without_arguments():
    places = {name: place for name, place in kinds.SETTINGS.items() if "layouts" not in place}
    for name in places:
        assert build(describe(built := kinds.find(name)())) == built


def test_an_added_view_and_a_branchs_inner_folds_take_effect(train, scenes):
    data = "data=folder", f"data.path={scenes}", "final=false"
    parts = train(
        *data, "+system.views.x={kind:pooled,of:{kind:nobtc}}", "+system.views.patterns.zones=4"
    )["parts"]
    assert {"x", "robust", "matched"} == parts.keys()
    assert [*Ensemble(views={"x": Pooled()}).used_views] == ["x"]

    def chosen(folds):
        fusion = Fusion(branches={"a": Svm(inner_folds=folds)}, channels=["left"])
        return ascgpu.fit(ascgpu.read(scenes), fusion).results.final["members"]["a"]

    for folds in 2, 3:
        alone = Svm(features=Mfcc(channel="left"), inner_folds=folds)
        assert chosen(folds) == ascgpu.fit(ascgpu.read(scenes), alone).results.final


def test_results_are_short_in_a_console_and_a_table_in_a_notebook(tmp_path):
    data = ascgpu.read(
        [tone(300 + 900 * (n % 2), n) for n in range(6)], ["<b>", "=x"] * 3, rate=16000
    )
    classifier = ascgpu.fit(data, SMALL)
    results = classifier.results
    assert repr(classifier) == "Classifier(Gmm(components=2), 2 classes: <b>, =x)"
    assert repr(data) == "Corpus(6 clips, 2 classes: <b>, =x)"
    assert repr(results).startswith("Results(accuracy 100.0% (")
    assert len(repr(results)) < 150
    assert "<td>&lt;b&gt;</td><td>100.0</td>" in results._repr_html_()
    assert results.precision == results.f1 == results.recall == {"<b>": 100, "=x": 100}
    for _ in range(2):
        results.save(tmp_path)
    assert ascgpu.Results.load(tmp_path).predictions == results.predictions
    with pytest.raises(ascgpu.UserError, match="overwrite=True"):
        ascgpu.cross_validate(data, "svm", folds=2).save(tmp_path)


def test_evaluate_takes_other_classes_and_tells_of_overlap(tones, tmp_path, train):
    train.on_folder(tones)
    for clip in range(3):
        save(tmp_path / f"new/low/{clip}.wav", tone(300, 50 + clip))
    classifier = ascgpu.load(train.out)
    results = classifier.evaluate(ascgpu.read(tmp_path / "new"))
    assert (results.recall, results.caveats, results.unshared) == ({"low": 100}, [], None)
    expected = classifier.predict(tmp_path / "new/low/0.wav").probability
    assert results.predictions[0].probability == pytest.approx(expected, abs=1e-4)

    save(tmp_path / "new/shrill/0.wav", tone(5000))
    save(tmp_path / "new/high/quieter.flac", 0.5 * soundfile.read(tones / "high/2.wav")[0])
    arguments = "evaluate", train.out, tmp_path / "new", "--output", tmp_path / "out"
    finished = command(*arguments).ok()
    assert "overlap with the training audio: high/quieter.flac" in finished.err
    results = ascgpu.Results.load(tmp_path / "out")
    assert results.recall == {"high": 100, "low": 100, "shrill": 0}
    assert (results.unshared.clips, results.unshared.accuracy) == (4, 50)
    for shown in finished.out, (tmp_path / "out/report.html").read_text():
        assert "leak: 1 clips" in shown.lower()
        assert "50.0% on the 4 clips that share nothing" in shown
    command(*arguments).fails("--overwrite")
    command(*arguments[:-1], train.out, "--overwrite").fails("training run")


def test_a_version_1_model_is_evaluated_and_embeds(scenes):
    classifier = ascgpu.load(ROOT / "tests/fixtures/format1/ensemble")
    assert "overlap is not checked" in " ".join(classifier.evaluate(ascgpu.read(scenes)).notes)
    assert len(classifier.embed(sorted(scenes.rglob("*.wav")))) == 54


@pytest.mark.parametrize("system", ["ensemble", SMALL, "svm"])
def test_embeddings_put_a_class_together(tones, system):
    classifier = ascgpu.fit(ascgpu.read(tones), system)
    clips = [tone(pitch, seed) for pitch in (300, 848) for seed in (70, 71)]
    vectors = classifier.embed(clips, rate=16000)
    distances = np.linalg.norm(vectors[:, None] - vectors, axis=2) + 1e9 * np.eye(4)
    assert distances.argmin(1).tolist() == [1, 0, 3, 2]
    with pytest.raises(ascgpu.UserError, match="Clip 1 holds nothing but digital silence"):
        classifier.embed([clips[0], 0 * clips[0]], rate=16000)


def test_a_run_on_audio_is_paired_with_one_on_its_arrays(scenes, tmp_path):
    command("extract", "features=logmel", f"input={scenes}", f"output_dir={tmp_path}").ok()
    audio = ascgpu.cross_validate(ascgpu.read(scenes), SMALL)
    arrays = ascgpu.cross_validate(ascgpu.read(tmp_path, input="logmel"), "svm")
    assert compare(audio, arrays).difference == pytest.approx(arrays.accuracy - audio.accuracy)


def test_threads_that_predict_leave_the_thread_settings_alone(model, scenes, threads, monkeypatch):
    classifier, paths, answers = ascgpu.load(model), sorted(scenes.rglob("*.wav")), []
    threads(3)
    expected = list(classifier.predict_each(paths))
    for name in "set_num_threads", "set_flush_denormal":
        monkeypatch.setattr(torch, name, None)
    callers = [
        threading.Thread(target=lambda: answers.append(list(classifier.predict_each(paths))))
        for _ in range(3)
    ]
    for step in threading.Thread.start, threading.Thread.join:
        list(map(step, callers))
    assert answers == [expected] * 3
    monkeypatch.undo()
    assert torch.get_num_threads() == 3


class Head(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gain, self.recurrent = 2.0, torch.nn.GRU(width, 4, batch_first=True)
        self.attention = torch.nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
        self.out = torch.nn.Sequential(
            torch.nn.BatchNorm1d(4), torch.nn.Dropout(), torch.nn.Linear(4, 2)
        )

    def forward(self, x):
        return self.gain * self.out(self.attention(self.recurrent(x[:, None])[0])[:, 0])


@ascgpu.register("network_model")
@dataclass(frozen=True)
class NetworkModel(Model):
    network: object

    def score(self, clips):
        return self.network(clips[Pooled(LogMel())].gather())


@ascgpu.register("network")
@dataclass(frozen=True, kw_only=True)
class Network(System):
    start: torch.nn.Module = field(default_factory=lambda: Head(80))
    inputs = (Pooled(LogMel()),)

    def fit(self, task):
        scores = self.start(task.clips[self.inputs[0]].gather())
        torch.nn.functional.cross_entropy(scores, torch.from_numpy(task.labels)).backward()
        torch.optim.SGD(self.start.parameters(), 0.1).step()
        return NetworkModel(self.start)


def test_a_torch_module_is_saved_as_tensors_and_carries_nothing_between_folds(tones, tmp_path):
    system, data = Network(), ascgpu.read(tones)
    before = describe(system)
    classifier = ascgpu.fit(data, system)
    assert describe(system) == before
    assert ascgpu.cross_validate(data, system).predictions == classifier.results.predictions
    classifier.save(tmp_path / "model.safetensors")
    paths = sorted(tones.rglob("*.wav"))
    assert list(ascgpu.load(tmp_path).predict_each(paths)) == list(classifier.predict_each(paths))


def test_a_model_that_cannot_be_saved_stops_the_command_after_one_fold(train, tones, monkeypatch):
    monkeypatch.setattr(Svm, "fit", lambda self, task: NetworkModel(lambda x: x[:, :2]))
    finished = train.run("data=folder", f"data.path={tones}", "system=svm").fails(
        "Cannot save a function"
    )
    assert "Fold" not in finished.err


def test_a_feature_from_a_notebook_is_never_taken_from_the_cache(tones):
    def accuracy(gain):
        @dataclass(frozen=True, kw_only=True)
        class Crossings(Feature):
            __module__ = "a_notebook"

            def compute(self, samples, rate):  # written for one clip
                return gain * samples.unfold(0, 800, 800).sign().diff().abs().mean(1, keepdim=True)

        return ascgpu.cross_validate(
            ascgpu.read(tones, pattern=r"(\d)"), Svm(features=Crossings())
        ).accuracy

    assert (accuracy(1), accuracy(0)) == (100, 50)


def test_lists_and_tables_take_times_and_tags_alike(tmp_path):
    paths = [save(tmp_path / f"{n}.wav", np.r_[tone(300, n), tone(1500, n)]) for n in range(6)] * 2
    labels, start = ["low"] * 6 + ["high"] * 6, np.repeat([0, 0.5], 6)
    weather = ["rain", "sun", "sun"] * 4
    rows = zip(paths, labels, start, start + 0.5, weather, strict=True)
    lines = ["path,label,start,end,Weather", *(",".join(map(str, row)) for row in rows)]
    (tmp_path / "spans.csv").write_text("\n".join(lines))
    listed, table = (
        ascgpu.cross_validate(data, "svm")
        for data in (
            ascgpu.read(paths, labels, start=start, end=start + 0.5, tags={"weather": weather}),
            ascgpu.read(tmp_path / "spans.csv", tag_columns=["weather"]),
        )
    )
    assert listed.by == table.by
    by_weather = {
        name: (own["clips"], own["accuracy"]) for name, own in listed.by["weather"].items()
    }
    assert by_weather == {"rain": (4, 100), "sun": (8, 100)}
    assert "rain" in str(listed)
    with pytest.raises(ascgpu.UserError, match="entry 1 ends at 1, before"):
        ascgpu.read(paths[:2], ["a", "b"], start=[0, 2], end=[1, 1])
    with pytest.raises(ascgpu.UserError, match="no column 'wind'"):
        ascgpu.read(tmp_path / "spans.csv", tag_columns=["wind"])


def test_a_patterns_other_captures_are_tags(tones):
    results = ascgpu.cross_validate(ascgpu.read(tones, pattern=r"(?P<take>\d)"), "svm")
    assert {
        name: own["clips"] for name, own in results.by["take"].items() if name.isdigit()
    } == dict.fromkeys("01234", 2)


def test_the_command_finds_the_run_that_the_library_finished(train, tones, tmp_path, cache):
    ascgpu.train_into(tmp_path / "run", ascgpu.read(tones), "svm", device="cpu", cache_dir=cache)
    there = "data=folder", f"data.path={tones}", "system=svm", f"output_dir={tmp_path / 'run'}"
    assert "already finished" in train.run(*there).ok().err
