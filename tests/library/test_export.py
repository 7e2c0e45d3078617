"""An exported model gives what ours does."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest

import ascgpu
from ascgpu.features import Mfcc
from ascgpu.systems import Cnn, Mlp
from ascgpu.systems.calibration import Calibration
from ascgpu.systems.tiled import TiledModel
from tests.helpers import ROOT, command, onnx_answers, tone

RATE = 16000


def assert_same(classifier, path, clips, rate=None):
    found, metadata = onnx_answers(path, clips)
    expected, _ = classifier.assess(clips, rate, allow_silence=True)
    assert np.ptp(expected[:, 0]) > 0.1  # the clips do differ
    np.testing.assert_allclose(found, expected, atol=2e-5)
    return metadata


def test_a_cnn_from_samples_at_any_length_and_with_digital_silence(tmp_path, capfd):
    clips = [tone(300 + 900 * (n % 2), n, 1)[:, 0] for n in range(10)]
    data = ascgpu.read(clips, ["low", "höch"] * 5, groups=range(10), rate=RATE)
    classifier = ascgpu.fit(data, Cnn(steps=25, batch=8), folds=1)
    classifier = replace(classifier, calibration=Calibration(0.9, 0.75))
    classifier.save(tmp_path / "model.safetensors")
    path = tmp_path / "model.onnx"
    arguments = "export", tmp_path, path
    command(*arguments).ok()
    command(*arguments).fails("exists")

    low, high, gap = clips[0], clips[1], np.zeros(160, "f4")
    sounds = [
        *(low, high[:801], np.r_[low, high, low[:777]], 1e-6 * high),
        np.r_[gap[:9], low[:5000], gap, high[:3000], gap[:159], low[:2000], gap[:1]],
        np.r_[low[:900], gap, high[:90]],  # all of its frames are near the join
        np.r_[gap, low[:70], gap, high[:200], np.zeros(900, "f4")],  # too little is left
        0 * low,
    ]
    metadata = assert_same(classifier, path, sounds, RATE)
    assert (json.loads(metadata["classes"]), metadata["rate"]) == (["höch", "low"], "16000")
    assert "onnxruntime" not in capfd.readouterr().err  # its warnings
    assert str(ROOT).encode() not in path.read_bytes()
    tensors = [*map(onnx.numpy_helper.to_array, onnx.load(path).graph.initializer)]
    front_end = (513, 60), (640,)  # the mel bands and the window
    weights = sum(t.nbytes for t in tensors if t.dtype.kind == "f" and t.shape not in front_end)
    # The exporter adds biases of zero, and the scales of a batch norm that has none.
    assert 0 <= weights - classifier.results.final["network"]["bytes"] < 2000


def test_a_tiled_mlp_from_arrays(tmp_path):
    rng = np.random.default_rng(0)

    def frames(length, level):
        return (rng.standard_normal((length, 6)) + 0.4 * level).astype("f4")

    clips = [frames(20 + 40 * (n % 2), n % 2) for n in range(30)]
    data = ascgpu.read(clips, [0, 1] * 15, groups=range(30), input="logmel")
    classifier = ascgpu.fit(data, Mlp(steps=20), folds=1)
    assert isinstance(classifier.model, TiledModel)
    classifier.export(tmp_path / "model.onnx")
    others = [frames(length, length % 2) for length in (3, 18, 41, 900)]
    others[2][5:9] = -9  # silence
    assert assert_same(classifier, tmp_path / "model.onnx", others)["input"] == "logmel"

    with pytest.raises(ascgpu.UserError, match="mfcc cannot be exported"):
        ascgpu.fit(data, Mlp(features=Mfcc(coefficients=3), steps=1), folds=1).export(
            tmp_path / "other.onnx"
        )


def test_a_system_that_cannot_be_exported_says_which_can(tmp_path):
    model = ROOT / "tests/fixtures/format2/gmm"
    command("export", model, tmp_path / "model.onnx").fails("Gmm", "system=cnn", "Network")
    assert not [*tmp_path.iterdir()]
