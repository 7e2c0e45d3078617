"""Each command gives on CUDA what it gives on the CPU. The contract tests train each system."""

import json

import numpy as np
import pytest
import torch

from tests.helpers import command, read_csv, save, tone

pytestmark = pytest.mark.cuda


@pytest.fixture
def low_then_high(tmp_path):
    samples = np.concatenate([tone(300, seconds=1.5), tone(850, seconds=1.5)])
    return save(tmp_path / "20240501_063000.flac", samples)


def assert_same_rows(expected, found):
    assert [row["label"] for row in found] == [row["label"] for row in expected]
    assert {"low", "high"} <= {row["label"] for row in found}
    for one, other in zip(expected, found, strict=True):
        assert float(other["probability"]) == pytest.approx(float(one["probability"]), abs=0.02)


def test_predict_files(saved, recordings, on_both):
    def predict(device):
        return command("predict", saved, recordings, "--device", device).ok().rows

    assert_same_rows(*on_both(predict))


@pytest.mark.parametrize(
    "options", [("--window", 0.5, "--hop", 0.25, "--smooth", 3), ("--events",)], ids=lambda o: o[0]
)
def test_predict_over_time(saved, low_then_high, on_both, tmp_path, options):
    def predict(device):
        places = "--device", device, "--cache-dir", tmp_path / device
        return command("predict", saved, low_then_high, *options, *places).ok().rows

    assert_same_rows(*on_both(predict))


def test_predict_a_report(saved, low_then_high, on_both, tmp_path):
    def report(device):
        out = tmp_path / device
        places = "--report", out, "--cache-dir", tmp_path / f"{device}-cache"
        command("predict", saved, low_then_high, "--device", device, *places).ok()
        assert "<audio" in (out / "survey.html").read_text()
        return read_csv(out / "events.csv")

    assert_same_rows(*on_both(report))


def test_evaluate(saved, recordings, on_both, tmp_path):
    def evaluate(device):
        out = tmp_path / device
        command("evaluate", saved, recordings, "--device", device, "--output", out).ok()
        return read_csv(out / "predictions.csv")

    assert_same_rows(*on_both(evaluate))


def test_extract(recordings, on_both, tmp_path):
    def extract(device):
        out = tmp_path / device
        command("extract", f"input={recordings}", f"output_dir={out}", f"device={device}").ok()
        return np.stack([np.load(path) for path in sorted(out.rglob("*.npy"))])

    expected, found = on_both(extract)
    assert len(found) == 8
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_a_sweep(train, recordings, real_gpu):
    plugins = [] if real_gpu else ["plugins=[tests.cuda_stand_in]"]  # for the jobs' process
    data = "data=folder", f"data.path={recordings}", "data.folds=2"
    gmm = "system=gmm", "system.components=1,2", "system.iterations=2"
    train.run("-m", *data, *gmm, "device=cuda", "final=false", *plugins).ok()
    jobs = [json.loads(path.read_bytes()) for path in train.out.glob("*/results.json")]
    assert [(job["device"], job["accuracy"]) for job in jobs] == [
        (torch.cuda.get_device_name(), 100)
    ] * 2
