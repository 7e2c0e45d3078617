import numpy as np
import pytest
import soundfile
import torch
from scipy.special import logsumexp
from scipy.stats import norm

import ascgpu
from ascgpu.core.frames import Frames
from ascgpu.systems.calibration import Calibration
from ascgpu.systems.scaling import Scaling
from tests.helpers import SMALL_DEMO, clips_with, command, save, tone, tone_folder


def test_one_cluster_is_the_baseline(train):
    baseline, one = (
        train(*SMALL_DEMO, "system=gmm"),
        train(*SMALL_DEMO, "+clusters=fixed", "clusters.k=1"),
    )
    assert baseline["folds"] == one["folds"]
    assert set(baseline["folds"][0]["clusters"].values()) == {1}


def test_manual_counts_and_components_are_by_class(train, tmp_path):
    root = tone_folder(tmp_path / "data", ["café", "b c", "007"])
    results = train.on_folder(root, "+clusters=manual", 'clusters.counts=[["café",3],["007",2,5]]')
    assert results["folds"][0]["clusters"] == {"007": 2, "b c": 1, "café": 3}
    assert (ascgpu.load(train.out).model.mixtures.weights > 0).sum(1).tolist() == [5, 5, 2, 2, 2, 2]
    train.folder_run(root, "+clusters=manual", "clusters.counts=[[cafe,3]]").fails("cafe", "café")


def test_the_decisions_equal_plain_formulas(train, tones):
    scores, models = {}, {}
    for decision in "best", "mixture":
        results = train.on_folder(tones, "+clusters=fixed", f"clusters.decision={decision}")
        model = models[decision] = ascgpu.load(train.out, "cpu").model
        frames = model.features(torch.from_numpy(tone(330, 9)[:, 0]), 16000)
        scores[decision] = model.score(clips_with({model.features: Frames.of(frames)}))[0]
    own, scaling = models["best"].mixtures, models["best"].scaling
    densities = norm.logpdf(scaling(frames)[:, None, None], own.means, own.variances.sqrt()).sum(3)
    logs = logsumexp(densities, 2, own.weights.numpy()).reshape(
        -1, 2, 2
    )  # frames, classes, subclasses
    logs -= scaling.deviation.log().sum().item()
    sizes = np.array([[s["frames"] for s in c] for c in results["final"]["subclasses"].values()])
    np.testing.assert_allclose(scores["best"], logs.mean(0).max(1), 1e-4)
    np.testing.assert_allclose(
        scores["mixture"], logsumexp(logs, 2, sizes / sizes.sum(1)[:, None]).mean(0), 1e-4
    )


def test_clustering_clips_finds_the_kinds_of_clip(train, tmp_path):
    for label, pitches in {"two": [300, 3000], "three": [500, 1500, 6000]}.items():
        for number, pitch in enumerate(pitches * 5):
            save(tmp_path / "data" / label / f"{pitch} {number}.wav", tone(pitch, number))
    final = train.on_folder(
        tmp_path / "data", "+clusters=auto_ch", "clusters.unit=clip", "clusters.k_max=4"
    )["final"]
    assert final["clusters"] == {"three": 3, "two": 2}
    assert {s["typical_clip"].split()[0] for s in final["subclasses"]["two"]} == {
        "two/300",
        "two/3000",
    }


def test_scaling_survives_a_large_mean_and_a_constant_column():
    x = torch.tensor(
        np.random.default_rng(0).standard_normal((30_000, 3)) * [1, 0.05, 0] + [0, 1e4, 0.1]
    ).float()
    scaling = Scaling.of(x.split(7000), x.device)
    np.testing.assert_allclose(scaling.deviation, [*x.double().std(0)[:2], 1], 1e-3)
    torch.testing.assert_close(scaling.packed(Frames.of(x.split(7000))).values, scaling(x))


def test_calibration_recovers_true_probabilities():
    rng = np.random.default_rng(0)
    logits = 2 * rng.standard_normal((5000, 4))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    found = Calibration.of(30 * logits - 500, labels)(30 * logits)
    np.testing.assert_allclose(found, torch.from_numpy(logits).softmax(1), atol=0.03)


def test_probabilities_hold_at_another_clip_length(model, scenes):
    classifier = ascgpu.load(model)
    clips = [soundfile.read(path)[0] for path in sorted(scenes.rglob("*-1/1.wav"))]
    once, often = (
        [classifier.predict_samples(np.tile(x, (n, 1)), 22050).probability for x in clips]
        for n in (1, 8)
    )
    assert max(often) < 0.9995
    assert np.mean(often) == pytest.approx(np.mean(once), abs=0.1)


def test_fusion_shows_eight_branches_two_channels_and_their_weights(train):
    results = train(*SMALL_DEMO, "+experiment=report_fusion")
    assert len(results["parts"]) == 10
    assert {"left/cqcc", "right/short_term", "left", "right"} < results["parts"].keys()
    by_fold = [fold["members"]["left"]["weights"]["scfc"] for fold in results["folds"]]
    assert results["final"]["members"]["left"]["weights"]["scfc"] == pytest.approx(np.mean(by_fold))


@pytest.mark.parametrize(
    "odd_one", [lambda x: x[:, :1], lambda x: x[:, [0, 0]]], ids=["mono", "dual mono"]
)
def test_fusion_has_four_branches_unless_every_file_is_stereo(train, tmp_path, odd_one):
    root = tone_folder(tmp_path / "data", channels=2)
    save(root / "low/4.wav", odd_one(tone(300, 4, channels=2)))
    results = train("data=folder", f"data.path={root}", "system=fusion", "final=false")
    assert list(results["parts"]) == ["nobtc", "scfc", "cqcc", "short_term"]


def test_a_model_that_needs_the_side_channel_refuses_mono(train, tmp_path):
    root = tone_folder(tmp_path / "data", channels=2)
    train("data=folder", f"data.path={root}", "system=fusion", "system.channels=[mid,side]")
    command("predict", train.out, save(tmp_path / "mono.wav", tone(300))).fails("mono.wav", "side")
    assert ascgpu.load(train.out).predict(root / "low/0.wav").label == "low"


def test_the_hierarchy_picks_a_group_and_then_a_class_of_it(train, scenes):
    groups = "system.groups={kind:[bus],others:[beach,cafe,car,library,office,park,street,train]}"
    results = train(*SMALL_DEMO, "system=hierarchy", "system@system.inner=svm", groups)
    assert results["parts"]["stage 2"]["accuracy"] == pytest.approx(results["accuracy"])
    classifier = ascgpu.load(train.out, "cpu")
    x = torch.from_numpy(soundfile.read(scenes / "bus/bus-1/1.wav")[0].mean(1))
    pooled = classifier.inputs[0]
    rows = pooled.summarise(pooled.of(x, 22050)) + torch.randn(
        200, 120, generator=torch.manual_seed(0)
    )
    clips = clips_with({pooled: Frames.of(rows.split(1))})
    groups_chosen = torch.tensor(classifier.model.group_of)[classifier.model.score(clips).argmax(1)]
    assert torch.equal(groups_chosen, classifier.model.first.score(clips).argmax(1))


def test_a_class_without_a_group_is_named(train, tones):
    settings = "data=folder", f"data.path={tones}", "system=hierarchy"
    train.run(*settings).fails("high, low", "system.groups")
    train.run(*settings, "system.groups={a:[low],b:[other]}").fails("no group: high")


@pytest.mark.parametrize("kind,width", [("logmel", 24), ("features", 3), ("features", 1)])
@pytest.mark.parametrize("system", ["gmm", "svm", "mlp", "ensemble"])
def test_arrays_are_input_and_the_model_remembers_it(train, tmp_path, kind, width, system):
    rng = np.random.default_rng(0)
    for label, clip in np.ndindex(2, 6):
        (tmp_path / "data" / str(label)).mkdir(parents=True, exist_ok=True)
        frames = rng.standard_normal((rng.integers(1, 60), width)) * (1 + label) + 9 * label
        np.save(tmp_path / "data" / str(label) / f"{clip}.npy", frames)
    results = train(
        "data=folder", f"data.path={tmp_path / 'data'}", f"data.input={kind}", f"system={system}"
    )
    assert results["accuracy"] >= 75
    assert {
        row["label"] for row in command("predict", train.out, tmp_path / "data/1").ok().rows
    } == {"1"}
    np.save(tmp_path / "wide.npy", np.ones((9, width + 1)))
    command("predict", train.out, tmp_path / "wide.npy").fails(f"(frames, {width})")
    command("predict", train.out, save(tmp_path / "a.wav", tone(300))).fails(f"data.input={kind}")


def test_features_that_need_audio_refuse_arrays(train, tmp_path):
    for label in "ab":
        (tmp_path / "data" / label).mkdir(parents=True)
        np.save(tmp_path / "data" / label / "1.npy", np.eye(40))
    train.run(
        "data=folder", f"data.path={tmp_path / 'data'}", "data.input=logmel", "system=fusion"
    ).fails("needs audio")


def test_too_many_clips_for_an_svm_are_refused_before_any_feature(
    train, tones, tmp_path, monkeypatch
):
    monkeypatch.setattr("ascgpu.systems.svm.MOST_CLIPS", 9)
    train.cache = tmp_path / "cache"
    train.run("data=folder", f"data.path={tones}", "system=fusion").fails("up to 9 clips")
    assert not train.cache.exists()
