"""Accuracy and robustness on real recordings, which are not in the repository."""

import numpy as np
import pytest
import soundfile
from scipy.signal import resample_poly

import ascgpu
from tests.helpers import command, onnx_answers, save

pytestmark = pytest.mark.real


def test_tut_baseline(train, tut2016):
    assert 69.5 <= train(*tut2016, "system=gmm", "final=false")["accuracy"] <= 73.5


def test_tut_ch_picks_two(train, tut2016):
    folds = train(*tut2016, "+clusters=auto_ch", "system.iterations=1", "final=false")["folds"]
    assert sum(count == 2 for fold in folds for count in fold["clusters"].values()) >= 57


@pytest.mark.parametrize(
    "settings,least",
    [
        ("+clusters=auto_db", 65.4),
        ("system=svm", 70),
        ("system=mlp", 70),
        ("system=cnn", 81),
        ("system=ensemble", 86),
    ],
)
def test_tut_accuracy(train, tut2016, settings, least):
    results = train(*tut2016, settings, "final=false")
    assert results["accuracy"] >= least
    assert results["calibration_error"] < (0.05 if "ensemble" in settings else 0.1)


def test_tut_hierarchy(train, tut2016):
    results = train(*tut2016, "system=hierarchy", "system@system.inner=svm", "final=false")
    assert results["parts"]["stage 1"]["accuracy"] >= 90


def test_esc10_cnn_and_its_export(train, esc10, real):
    assert train(*esc10, "system=cnn", "data.folds=1")["accuracy"] >= 85
    classifier = ascgpu.load(train.out)
    clips = [soundfile.read(p, dtype="float32")[0] for p in sorted(real.glob("esc10/*/*.ogg"))[::8]]
    lengths = np.geomspace(44100, 30 * 44100, len(clips)).astype(int)
    clips = [np.resize(clip, length) for clip, length in zip(clips, lengths, strict=True)]
    command("export", train.out, train.out / "model.onnx").ok()
    found, _ = onnx_answers(train.out / "model.onnx", clips)
    expected, _ = classifier.assess(clips, 44100, allow_silence=True)
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_esc10_fusion_and_hierarchy(train, esc10):
    results = train(*esc10, "system=fusion", "final=false")
    assert results["accuracy"] >= max(
        77, *(own["accuracy"] - 1 for own in results["parts"].values())
    )
    voices = [name for name in results["classes"] if name[:3] in ("001", "004", "006", "009")]
    others = [name for name in results["classes"] if name not in voices]
    groups = f"system.groups={{voices:{voices},others:{others}}}"
    assert train(*esc10, "system=hierarchy", groups, "final=false")["accuracy"] >= 75


@pytest.mark.parametrize("system,least", [("gmm", 74), ("ensemble", 85)])
def test_esc10_accuracy_and_robustness(train, esc10, real, tmp_path, system, least):
    assert train(*esc10, f"system={system}")["accuracy"] >= least
    classifier = ascgpu.load(train.out)
    for path in sorted((real / "esc10").glob("*/*.ogg"))[::20]:
        x = np.clip(soundfile.read(path)[0], -1, 1) * 0.9
        expected, copies = classifier.predict_samples(x, 44100), []
        assert classifier.predict_samples(np.pad(x, 44100), 44100) == expected
        for rate, samples in (44100, x), (48000, resample_poly(x, 160, 147)):
            for layout in samples, np.c_[samples, samples]:
                for container, subtype in (
                    ("WAV", "PCM_16"),
                    ("WAVEX", "PCM_24"),
                    ("WAV", "FLOAT"),
                    ("FLAC", "PCM_24"),
                ):
                    copies.append(
                        save(
                            tmp_path / f"{len(copies)}.wav",
                            layout,
                            rate,
                            format=container,
                            subtype=subtype,
                        )
                    )
        assert {own.label for own in classifier.predict_each(copies)} == {expected.label}, path
    time = np.arange(5 * 44100) / 44100
    noise = np.random.default_rng(0).standard_normal(len(time))
    for odd in 0.3 * noise, 0.1 * noise, 0.01 * noise, 1e-3 * noise, 0.5 * np.sin(6283 * time):
        assert classifier.predict_samples(odd, 44100).flag == "unfamiliar"
    assert len(command("predict", train.out, real / "binaural").ok().rows) == 2


@pytest.mark.parametrize("system", ["gmm", "svm", "ensemble"])
def test_bandwidth_cannot_stand_in_for_a_random_label(train, real, tmp_path, system):
    paths = sorted((real / "esc10").glob("*/*-A.ogg"))
    for number, index in enumerate(np.random.default_rng(0).permutation(len(paths))[:200]):
        x = 0.5 * soundfile.read(paths[index])[0]
        samples, rate = (resample_poly(x, 160, 441), 16000) if number % 2 else (x, 44100)
        save(tmp_path / f"data/{number % 2}/{paths[index].stem}.wav", samples, rate)
    assert (
        train("data=folder", f"data.path={tmp_path / 'data'}", f"system={system}", "final=false")[
            "accuracy"
        ]
        < 62
    )
