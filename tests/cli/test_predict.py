import json
import os
import shutil
import subprocess
import sys
import xml.etree.ElementTree as ET

import numpy as np
import pytest
import safetensors
import safetensors.torch
import soundfile
import torch

import ascgpu
from ascgpu import predict
from ascgpu.cli.guard import guarded
from ascgpu.core.plain import checksum
from ascgpu.features.mfcc import Mfcc
from ascgpu.systems.open_set import Familiarity
from tests.helpers import ROOT, command, python, save, tone


def test_predict_prints_csv_as_a_real_process(model, scenes):
    finished = python("-m", "ascgpu.predict", model / "model.safetensors", scenes / "car").ok()
    assert finished.out.startswith("path,label,probability")
    assert [row["label"] for row in finished.rows] == [
        ascgpu.load(model).predict(row["path"]).label for row in finished.rows
    ]
    assert len(finished.rows) == 6


def test_samples_give_what_their_file_gives(model, scenes):
    classifier, path = ascgpu.load(model), scenes / "park/park-2/1.wav"
    samples, rate = soundfile.read(path)
    assert classifier.predict_samples(samples, rate) == classifier.predict(path)
    assert classifier.predict_samples(
        np.pad(samples, ((999, 30_000), (0, 0))), rate
    ) == classifier.predict(path)
    pcm = soundfile.read(path, dtype="int16")[0]
    for same in samples.T, torch.tensor(samples.T), pcm, pcm.astype("i4") << 16, pcm.tolist():
        assert classifier.predict_samples(same, np.int64(rate)) == classifier.predict(str(path))
    with pytest.raises(ascgpu.UserError, match=r"\[length\] or with channels"):
        classifier.predict_samples(samples[None], rate)


def test_a_clip_that_is_too_short_gets_the_error_of_such_a_file(model, tmp_path):
    classifier, samples = ascgpu.load(model), tone(300, rate=22050)[:500]
    for recording in samples, save(tmp_path / "a.wav", samples, 22050):
        with pytest.raises(
            ascgpu.UserError, match=r"is too short: 0.023 s, and 0.05 s is the least"
        ):
            classifier.predict(recording, 22050)


def test_the_checksum_covers_types_and_shapes(model, tmp_path):
    content = (model / "model.safetensors").read_bytes()
    for old, new in (b'"F32"', b'"I32"'), (b",4,60]", b",60,4]"):
        assert old in content
        (tmp_path / "model.safetensors").write_bytes(content.replace(old, new, 1))
        with pytest.raises(ascgpu.UserError, match="damaged"):
            ascgpu.load(tmp_path)


def test_a_model_loads_from_a_folder_whose_name_is_not_utf_8(model, scenes, tmp_path):
    folder = shutil.copytree(model, tmp_path / os.fsdecode(b"caf\xe9"))
    assert len(command("predict", folder, scenes / "car").ok().rows) == 6


def test_no_control_character_reaches_the_terminal(model, scenes, tmp_path):
    shutil.copy(scenes / "car/car-1/1.wav", tmp_path / "a\x1b[2J\x9b.wav")
    (tmp_path / "b\x1b]0;x\x07.wav").write_text("not audio")
    for options in [], ["--window", 1], ["--format", "dcase"]:
        finished = command("predict", model, tmp_path, *options).fails("b ]0;x .wav")
        assert "a [2J .wav" in finished.out
        assert (finished.out + finished.err).replace("\n", "").replace("\t", "").isprintable()


def test_submissions_always_name_a_class(model, scenes, tmp_path):
    (audio := tmp_path / "audio").mkdir()
    shutil.copy(scenes / "car/car-1/1.wav", audio / "1.wav")
    save(audio / "2.wav", np.zeros((8000, 1)), 48000)
    classes = sorted(path.name for path in scenes.iterdir() if path.is_dir())
    plain, later = (
        [
            row.split("\t")
            for row in command("predict", model, audio, "--format", form).ok().out.splitlines()
        ]
        for form in ("dcase", "dcase2020")
    )
    assert "2.wav is silent" in command("predict", model, audio, "--format", "dcase").ok().err
    label = ascgpu.load(model).predict(audio / "1.wav").label
    assert plain == [["audio/1.wav", label], ["audio/2.wav", classes[0]]]
    assert later[0] == ["filename", "scene_label", *classes]
    assert [row[:2] for row in later[1:]] == plain
    car, silence = np.array([row[2:] for row in later[1:]], float)
    assert classes[car.argmax()] == label
    assert car.sum() == pytest.approx(1, abs=1e-4)
    assert silence == pytest.approx(1 / len(classes), abs=1e-5)


def test_a_closed_output_is_survived(model, scenes, monkeypatch, warm_python):
    line = f'"{warm_python}" -m ascgpu.predict "{model}" "{scenes}" --window 0.1 | head -1'
    piped = subprocess.run(line, shell=True, capture_output=True, text=True, cwd=ROOT)
    assert (piped.stdout.count("\n"), "Traceback" in piped.stderr) == (1, False)
    monkeypatch.setattr(sys, "stdout", None)
    monkeypatch.setattr(sys, "argv", ["predict", str(model), str(scenes / "car")])
    with pytest.raises(SystemExit) as ended:
        guarded(predict.main)
    assert ended.value.code == 0


@pytest.fixture
def timeline(train, tones, tmp_path):
    train.on_folder(tones)
    noise = np.random.default_rng(0).uniform(-1, 1, (8000, 1))
    parts = [tone(300, 0), tone(300, 1), tone(848, 2), tone(300, 3), tone(300, 4), 0 * noise, noise]
    path = save(tmp_path / "long.flac", np.concatenate([*parts, tone(848, 1)[:4000]]))
    return lambda *options: command("predict", train.out, path, "--window", 0.5, *options).ok()


def test_a_timeline_flags_silent_and_unfamiliar_windows(timeline, tmp_path):
    rows = timeline("--plot", tmp_path / "plot.svg").rows
    assert [row["flag"] or row["label"] for row in rows] == [
        "low",
        "low",
        "high",
        "low",
        "low",
        "silent",
        "unfamiliar",
        "high",
    ]
    assert [(row["label"], row["probability"]) for row in rows[5:6]] == [("", "0.000")]
    assert rows[6]["probability"] == "0.500"
    assert (rows[-1]["start"], rows[-1]["end"]) == ("3.500", "3.750")
    assert {"low", "high", "silent", "unfamiliar"} < set(
        ET.parse(tmp_path / "plot.svg").getroot().itertext()
    )


def test_hops_smoothing_and_audacity_labels(timeline):
    plain = timeline().rows
    assert timeline("--hop", 0.25).rows[:13:2] == plain[:7]
    assert timeline("--hop", 1).rows == plain[::2]
    lines = timeline("--smooth", 3, "--format", "audacity").out.splitlines()
    assert (lines[2], lines[5], len(lines)) == ("1.000\t1.500\tlow", "2.500\t3.000\t(silent)", 8)


def rewrite(source, target, change):
    tensors = safetensors.torch.load_file(source)
    with safetensors.safe_open(source, "pt") as file:
        metadata = change(file.metadata())
    safetensors.torch.save_file(
        tensors, target, metadata | {"checksum": checksum(metadata["ascgpu"], tensors)}
    )


def test_a_damaged_or_newer_model_is_explained(model, scenes, tmp_path):
    path, content = tmp_path / "model.safetensors", (model / "model.safetensors").read_bytes()
    command("predict", path, scenes).fails("no model")
    for damaged in (
        b"",
        content[:999],
        content[:-1] + bytes([content[-1] ^ 1]),
        safetensors.torch.save({}),
    ):
        path.write_bytes(damaged)
        command("predict", path, scenes).fails("damaged")
    rewrite(model / "model.safetensors", path, lambda own: own | {"format_version": "99"})
    command("predict", path, scenes).fails("Upgrade")


@pytest.mark.parametrize(
    "replacement", ['"kind": "this.s"', '"kind": "mfcc", "_target_": "this.s"', '"kind": "mlp"']
)
def test_loading_imports_nothing_that_the_file_names(model, scenes, tmp_path, replacement):
    def change(own):
        return own | {"ascgpu": own["ascgpu"].replace('"kind": "mfcc"', replacement)}

    rewrite(model / "model.safetensors", tmp_path / "model.safetensors", change)
    command("predict", tmp_path, scenes).fails()
    assert "this" not in sys.modules


FIXTURES = ROOT / "tests/fixtures/format1"


@pytest.mark.parametrize("name", ["gmm", "hierarchy", "mlp", "ensemble"])
def test_format_version_1_still_opens(name, tmp_path, monkeypatch):
    """Never remake these files: they stand for what users have stored."""
    # The tone is unfamiliar to them, and a flagged prediction would show no probabilities.
    monkeypatch.setattr(
        Familiarity, "is_unfamiliar", lambda _, clips, __: torch.zeros(len(clips), dtype=bool)
    )
    expected = json.loads((FIXTURES / name / "expected.json").read_bytes())
    found = ascgpu.load(FIXTURES / name, "cpu").predict_samples(tone(440, 0, 1, 22050, 2), 22050)
    assert found.probabilities == pytest.approx(expected, rel=0.02)
    results = ascgpu.Results.load(FIXTURES / name)
    results.save(tmp_path)
    stored, again = (
        json.loads((f / "results.json").read_bytes()) for f in (FIXTURES / name, tmp_path)
    )
    assert again.pop("f1").keys() == again.pop("precision").keys() == set(results.classes)
    assert again == stored
    assert (tmp_path / "predictions.csv").read_text() == (
        FIXTURES / name / "predictions.csv"
    ).read_text()
    assert f"{results.accuracy:.1f}" in command("summarize", FIXTURES / name).ok().out
    assert "B - A" in command("compare", FIXTURES / name, FIXTURES / "gmm").ok().out


@pytest.mark.parametrize("name", ["gmm", "svm", "ensemble"])
def test_format_version_2_still_opens(name, tmp_path):
    """Release 0.2.0 wrote these. Never remake them."""
    folder = FIXTURES.with_name("format2") / name
    classifier, expected = ascgpu.load(folder), json.loads((folder / "expected.json").read_bytes())
    noise = np.random.default_rng(0).normal(0, 0.1, 22050)
    clips = tone(480, 0, 1, 22050, 2), tone(640 * 1.1, 3, 1, 22050, 2), noise
    probabilities, flags = classifier.assess(clips, 22050)
    np.testing.assert_allclose(probabilities, expected["probabilities"], rtol=0.02)
    assert (flags.tolist(), classifier.clip_seconds) == (expected["flags"], 1)
    trained_on = [tone(pitch, pitch, 1) for pitch in (300, 440, 640)]
    again = classifier.evaluate(ascgpu.read(trained_on, ["low", "middle", "high"], rate=16000))
    assert "leak: 3 clips" in " ".join(again.caveats)
    ascgpu.Results.load(folder).save(tmp_path)
    for file in "results.json", "predictions.csv":
        assert (tmp_path / file).read_text() == (folder / file).read_text()


def test_extract_mirrors_folders_and_loses_nothing(tmp_path):
    for name in "a/x.wav", "a/x.flac", "b/c d/x.y.WAV":
        save(tmp_path / "in" / name, tone(300, len(name)), subtype="PCM_16")
    out = tmp_path / "out"
    settings = f"input={tmp_path / 'in'}", f"output_dir={out}", "device=cpu"
    command("extract", "features=mfcc", *settings).ok()
    assert sorted(p.relative_to(out).as_posix() for p in out.rglob("*.*")) == [
        "a/x.flac.npy",
        "a/x.wav.npy",
        "b/c d/x.y.npy",
    ]
    expected = Mfcc()(torch.from_numpy(soundfile.read(tmp_path / "in/a/x.wav")[0]), 16000)
    command("extract", *settings).ok()
    command("extract", "features=cqcc", *settings).fails("overwrite=true")
    np.testing.assert_array_equal(np.load(out / "a/x.wav.npy"), expected)
    (tmp_path / "in/bad.wav").write_text("not audio")
    command("extract", "features=cqcc", "overwrite=true", *settings).fails("bad.wav")
    assert np.load(out / "a/x.wav.npy").shape[1] == 20


@pytest.mark.cuda
def test_a_survey_too_small_for_the_gpu_gets_the_cpus_workers(model, scenes, threads, monkeypatch):
    asked = []
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    monkeypatch.setattr("ascgpu.survey.events._GROUP_BYTES", 1000)
    monkeypatch.setattr(
        "ascgpu.survey.field_survey._survey_each", lambda *given: asked.append(given[-1]) or ()
    )
    threads(2)
    for device in "auto", "cuda":
        command("predict", model, scenes / "car", "--events", "--device", device).ok()
    assert asked == [2, 1]


@pytest.mark.parametrize("name", ["cnn", "ensemble"])
def test_format_version_3_still_opens(name):
    """Release 0.3.0 wrote these. Never remake them."""
    folder = FIXTURES.with_name("format3") / name
    clips = [tone(pitch, 3, 1) for pitch in (330, 480, 700)]
    expected = json.loads((folder / "expected.json").read_bytes())
    np.testing.assert_allclose(ascgpu.load(folder).assess(clips, 16000)[0], expected, atol=0.01)
